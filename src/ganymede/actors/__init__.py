"""The actors, the rules that they follow, and the seams through which they reach kernels."""
