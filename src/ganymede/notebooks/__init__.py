"""Files, notebooks and their shared documents. Actors call these, on a thread where they block."""
