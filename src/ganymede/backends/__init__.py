"""The kinds of kernel. Each fills the seams in actors/seams.py."""
