"""Turns at the disk, for changes whose paths overlap."""
