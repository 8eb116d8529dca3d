"""Notebooks and open documents as data. Nothing here touches a disk, a clock or a socket."""
