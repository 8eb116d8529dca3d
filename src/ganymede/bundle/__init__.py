"""Writes the folder that an app ships, from the Python and the packages that are installed here."""
