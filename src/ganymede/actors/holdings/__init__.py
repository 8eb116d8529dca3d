"""What a living server holds that the next must take over if it is killed."""
