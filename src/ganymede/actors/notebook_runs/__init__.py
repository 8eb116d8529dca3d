"""Whole notebooks, run as programs."""
