"""The contents API's operations on files. All of them block."""

import base64
import fnmatch
import hashlib
import itertools
import mimetypes
import os
import posixpath
import re
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from ganymede.errors import BadInput, Conflict, Refusal
from ganymede.notebooks import ipynb, marks
from ganymede.notebooks.paths import api_path
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import timestamp
from ganymede.storage import checkpoints, disk, trust
from ganymede.storage.disk import Root, explained

_UNLISTED = re.compile("|".join(map(fnmatch.translate, (".*", "__pycache__", "*.py[co]", "*~"))))
_UNTITLED = {"directory": ("Untitled Folder", " "), "notebook": ("Untitled", ""), "file": ("untitled", "")}


@frozen
class Wanted:
    content: bool = False
    type: str | None = None
    format: str | None = None
    hash: bool = False


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def get(root: Root, path: str, wanted: Wanted, unsaved: bytes | None = None) -> Json:
    """`unsaved` stands in for the file's bytes."""
    location = root.locate(path)
    with explained(f"read {path}"):
        model = describe(path, location)
        if wanted.type and (wanted.type == "directory") != (model["type"] == "directory"):
            raise BadInput(f"{path} is not a {wanted.type}.")
        model["type"] = wanted.type or model["type"]
        if model["type"] == "directory":
            return (
                model | {"content": _listing(root, path, location), "format": "json"}
                if wanted.content
                else model
            )
        data = (
            b""
            if not (wanted.content or wanted.hash)
            else disk.read(location)
            if unsaved is None
            else unsaved
        )
    if wanted.hash:
        model |= {"hash": hashlib.sha256(data).hexdigest(), "hash_algorithm": "sha256"}
    if not wanted.content:
        return model
    if model["type"] == "notebook":
        notebook = trust.marked(ipynb.parse(data, path))
        return model | {
            "content": ipynb.with_ids(notebook) if ipynb.has_ids(notebook) else notebook,
            "format": "json",
        }
    return model | _file_content(path, data, wanted.format, model["mimetype"])


def describe(path: str, location: Path) -> Json:
    status = location.stat()
    kind = "directory" if stat.S_ISDIR(status.st_mode) else "notebook" if is_notebook(path) else "file"
    return {
        "name": posixpath.basename(path),
        "path": path,
        "type": kind,
        "created": timestamp(getattr(status, "st_birthtime", status.st_ctime)),
        "last_modified": timestamp(status.st_mtime),
        "size": None if kind == "directory" else status.st_size,
        "writable": os.access(location, os.W_OK),
        "mimetype": mimetypes.guess_type(path)[0] if kind == "file" else None,
        **dict.fromkeys(("content", "format", "hash", "hash_algorithm")),
    }


def save(root: Root, path: str, model: Json) -> bool:
    """Whether it is new."""
    root.locate_entry(path)
    location, kind = root.locate(path), jsontext.required(model, "type", str)
    with explained(f"save {path}"):
        is_new = not location.exists()
        if kind == "directory":
            location.mkdir(exist_ok=True)
        elif kind == "notebook":
            notebook = ipynb.clean(jsontext.required(model, "content", dict), "The content")
            notebook = ipynb.with_ids(notebook) if ipynb.has_ids(notebook) else notebook
            disk.write(location, ipynb.serialize(notebook))
            trust.sign_if_trusted(notebook)
        elif kind == "file":
            disk.write(location, _decoded(model))
        else:
            raise BadInput('"type" must be notebook, file or directory')
    return is_new


def save_chunk(root: Root, path: str, model: Json, is_first: bool, is_last: bool) -> Json:
    """The file appears, or is replaced, only with its last chunk."""
    root.locate_entry(path)
    location = root.locate(path)
    draft = location.with_name(f".~{hashlib.sha256(location.name.encode()).hexdigest()[:12]}.upload")
    with explained(f"save {path}"):
        if is_first:
            draft.unlink(missing_ok=True)
        elif not draft.exists():
            raise Conflict(f"The upload of {path} has not begun.")
        disk.append_to_draft(draft, _decoded(model), like=location)
        if is_last:
            disk.publish(draft, location)
        return describe(path, location if is_last else draft)


def create_untitled(root: Root, folder: str, kind: str | None, extension: str) -> str:
    extension = "." + extension.lstrip(".") if extension else ""
    kind = kind or ("notebook" if extension == ".ipynb" else "file")
    if kind not in _UNTITLED or re.search(r"[/\0\ud800-\udfff]", extension):
        raise BadInput('"type" must be notebook, file or directory, and "ext" an extension')
    stem, separator = _UNTITLED[kind]
    extension = {"notebook": ".ipynb", "directory": ""}.get(kind, extension)
    path = free_path(root, folder, stem, separator, extension)
    save(root, path, {"type": kind, "format": "text", "content": ipynb.empty() if kind == "notebook" else ""})
    return path


def copy(root: Root, source: str, folder: str) -> str:
    stem, extension = posixpath.splitext(posixpath.basename(source))
    original = root.locate(source)
    path = free_path(root, folder, re.sub(r"-Copy\d*$", "", stem), "-Copy", extension)
    with explained(f"copy {source}"):
        if not original.is_dir():
            disk.copy(original, root.locate(path))
        elif root.locate(folder).is_relative_to(original):
            raise BadInput("A folder cannot be copied into itself.")
        else:
            shutil.copytree(original, root.locate(path), symlinks=True)
    return path


def rename(root: Root, old: str, new: str) -> None:
    source, target = root.locate_entry(old), root.locate_entry(new)
    with explained(f"rename {old} to {new}"):
        # Where case does not count, a file may be renamed to another case of its own name.
        is_recased = old.lower() == new.lower() and target.exists() and source.samefile(target)
        if os.path.lexists(target) and not is_recased:
            raise Conflict(f"{new} already exists.")
        source.rename(target)
    checkpoints.follow_rename(root, old, new)


def delete(root: Root, path: str) -> None:
    from send2trash import send2trash

    location = root.locate_entry(path)
    with explained(f"delete {path}"):
        is_folder = stat.S_ISDIR(location.lstat().st_mode)
        try:
            if location.is_symlink():
                location.unlink()
            else:
                send2trash(location)
        except OSError:  # There is no trash here. A folder with anything in it is then too much to lose.
            if is_folder and os.listdir(location) == [checkpoints.FOLDER]:
                shutil.rmtree(location / checkpoints.FOLDER)
            (location.rmdir if is_folder else location.unlink)()
    with suppress(Refusal):
        checkpoints.delete(root, path)


def trust_notebook(root: Root, path: str) -> None:
    with explained(f"read {path}"):
        trust.sign_if_trusted(marks.with_marks(ipynb.parse(disk.read(root.locate(path)), path), True))


def regular_file(root: Root, path: str) -> Path:
    with explained(f"read {path}"):
        location = root.locate(path)
        if not stat.S_ISREG(location.stat().st_mode):
            raise BadInput(f"{path} is not a regular file.")
        location.open("rb").close()
    return location


def served_as(root: Root, named: str) -> str | None:
    """The API's path for a file as a traceback names it, if it is one that is served."""
    with suppress(Refusal, OSError, ValueError):
        location = root.confine(root.folder / os.path.expanduser(named), named)
        path = api_path(location.relative_to(root.folder).as_posix())
        if root.locate(path).exists():
            return path
    return None


def free_path(root: Root, folder: str, stem: str, separator: str, extension: str) -> str:
    with explained(f"write in {folder or 'the root'}"):
        taken = set(os.listdir(root.locate(folder)))
    names = (f"{stem}{separator}{n}{extension}" if n else stem + extension for n in itertools.count())
    return posixpath.join(folder, next(name for name in names if name not in taken))


def _listing(root: Root, path: str, location: Path) -> list[Json]:
    models = []
    for entry in sorted(os.scandir(location), key=lambda entry: entry.name):
        with suppress(OSError, Refusal, ValueError):  # A broken link, one that leads out, or an absurd date.
            if not _UNLISTED.match(entry.name) and (entry.is_file() or entry.is_dir()):
                target = root.confine(Path(entry), entry.name) if entry.is_symlink() else Path(entry)
                models.append(describe(posixpath.join(path, entry.name), target))
    return models


def _file_content(path: str, data: bytes, wanted_format: str | None, mimetype: str | None) -> Json:
    if wanted_format != "base64":
        try:
            return {"content": data.decode(), "format": "text", "mimetype": mimetype or "text/plain"}
        except UnicodeDecodeError:
            if wanted_format == "text":
                raise BadInput(f"{path} is not UTF-8 text.") from None
    content = base64.b64encode(data).decode()
    return {"content": content, "format": "base64", "mimetype": mimetype or "application/octet-stream"}


def _decoded(model: Json) -> bytes:
    content, encoding = jsontext.required(model, "content", str), model.get("format")
    if encoding not in ("text", "base64"):
        raise BadInput('A file\'s "format" must be text or base64')
    try:
        return (
            content.encode()
            if encoding == "text"
            else base64.b64decode("".join(content.split()), validate=True)
        )
    except ValueError as error:
        raise BadInput(f"The content is not valid {encoding}: {error}") from None
