"""Routes, sockets and auth. They hold no state of a kernel's, and only send messages to actors."""
