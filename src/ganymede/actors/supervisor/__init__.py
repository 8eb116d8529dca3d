"""Starts kernels, and decides what follows when a run ends."""
