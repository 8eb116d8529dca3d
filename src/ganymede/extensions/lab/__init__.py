"""JupyterLab, served from its assets-only wheel, with Ganymede's own plugin."""
