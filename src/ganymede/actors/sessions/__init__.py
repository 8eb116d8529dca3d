"""Which notebook uses which kernel."""
