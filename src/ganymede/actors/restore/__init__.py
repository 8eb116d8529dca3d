"""What would rebuild a kernel's state."""
