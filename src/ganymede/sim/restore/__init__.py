"""The part of the simulation in which a kernel with a state is lost and restored, and its server killed."""
