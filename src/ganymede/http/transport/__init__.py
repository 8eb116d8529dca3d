"""Sockets: accepting them, and speaking websocket on them."""
