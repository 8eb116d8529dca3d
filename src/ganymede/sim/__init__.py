"""The production actors under a virtual clock, against scripted hosts and clients."""
