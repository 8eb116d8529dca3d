"""Everything that touches the disk. All of it blocks, so actors call it on threads."""
