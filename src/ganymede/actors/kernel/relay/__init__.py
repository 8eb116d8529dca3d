"""Carries messages between a kernel and its clients."""
