"""Managed kernels: the host answers the requests that it names, and the server speaks the protocol for it."""
