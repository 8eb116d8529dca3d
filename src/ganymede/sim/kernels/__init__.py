"""Kernels, sessions, the execute queue and Restore, against a scripted app and its clients."""
