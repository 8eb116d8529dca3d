"""Jupyter's messages, framings and kernelspecs, as plain data. No I/O."""
