"""Optional parts of the server."""
