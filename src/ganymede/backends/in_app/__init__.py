"""Kernels that the app runs itself."""
