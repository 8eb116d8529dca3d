"""Open documents, each tied to its file."""
