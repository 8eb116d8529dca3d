"""Cells that the server runs itself, writing their outputs into a notebook whether or not anyone watches."""
