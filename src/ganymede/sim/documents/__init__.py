"""Files, rooms and the store, against a faulty disk, other programs, and clients that come and go."""
