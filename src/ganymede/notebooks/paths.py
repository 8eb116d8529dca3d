"""Paths as the API has them: relative to root_dir, with forward slashes, and none at either end."""

from ganymede.errors import BadInput


def api_path(text: str) -> str:
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise BadInput(f"A path may not contain '..': {text!r}")
    if "\0" in text or text != text.encode("utf-8", "replace").decode():
        raise BadInput(f"No file can have this name: {text!r}")
    return "/".join(parts)


def is_under(path: str, ancestor: str) -> bool:
    return path == ancestor or path.startswith(ancestor + "/")


def moved(path: str, old: str, new: str) -> str:
    """Where a path under `old` is, once that has been renamed."""
    return new + path[len(old) :]


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")
