"""Operations on the files under the root."""
