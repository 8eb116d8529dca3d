"""One kernel's actor, its lifecycle and its runs."""
