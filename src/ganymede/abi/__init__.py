"""The ways in for an app: the Python API, and the C library that is a thin layer over it."""
