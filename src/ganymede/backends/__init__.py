"""The kinds of kernel. Each fills the seams in seams.py."""
