"""Kernels that run as subprocesses."""
