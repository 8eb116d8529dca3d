"""The contents API's operations on files. All of them block."""

import base64
import fnmatch
import mimetypes
import os
import posixpath
import re
import stat
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from ganymede.errors import BadInput, Conflict, Refusal
from ganymede.notebooks import ipynb
from ganymede.notebooks.encoding import Encoder
from ganymede.notebooks.paths import api_path, is_notebook
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json
from ganymede.protocol.message import timestamp
from ganymede.storage import checkpoints, drafts, trees, trust
from ganymede.storage.disk import Rename, explained
from ganymede.storage.drafts import Draft
from ganymede.storage.root import Root
from ganymede.storage.trust import Notary

_UNLISTED = re.compile("|".join(map(fnmatch.translate, (".*", "__pycache__", "*.py[co]", "*~"))))
_UNTITLED = {"directory": ("Untitled Folder", " "), "notebook": ("Untitled", ""), "file": ("untitled", "")}


@frozen
class Wanted:
    content: bool = False
    type: str | None = None
    format: str | None = None
    hash: bool = False


def get(root: Root, notary: Notary, path: str, wanted: Wanted, unsaved: bytes | None = None) -> Json:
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
            else root.read(location)
            if unsaved is None
            else unsaved
        )
    if wanted.hash:
        model |= {"hash": drafts.digest_of(data), "hash_algorithm": "sha256"}
    if not wanted.content:
        return model
    if model["type"] == "notebook":
        notebook = trust.marked(notary, ipynb.parse(data, path))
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


def save(root: Root, notary: Notary | None, path: str, model: Json) -> bool:
    """Whether it is new. With no `notary`, the cells' marks of trust count for nothing."""
    root.locate_entry(path)
    location, kind = root.locate(path), jsontext.required(model, "type", str)
    with explained(f"save {path}"):
        is_new = not root.disk.exists(location)
        if kind == "directory":
            location.mkdir(exist_ok=True)
        elif kind == "notebook":
            notebook = ipynb.clean(jsontext.required(model, "content", dict), "The content")
            notebook = ipynb.with_ids(notebook) if ipynb.has_ids(notebook) else notebook
            encoder = Encoder()
            if notary:
                trust.sign_if_trusted(notary, notebook, encoder)
            drafts.write(root, location, encoder.file_bytes(notebook))
        elif kind == "file":
            drafts.write(root, location, decoded(model))
        else:
            raise BadInput('"type" must be notebook, file or directory')
    return is_new


def create_untitled(root: Root, notary: Notary, folder: str, kind: str | None, extension: str) -> str:
    extension = "." + extension.lstrip(".") if extension else ""
    kind = kind or ("notebook" if extension == ".ipynb" else "file")
    if kind not in _UNTITLED or re.search(r"[/\0\ud800-\udfff]", extension):
        raise BadInput('"type" must be notebook, file or directory, and "ext" an extension')
    extension = {"notebook": ".ipynb", "directory": ""}.get(kind, extension)
    parent = root.locate(folder)
    names = drafts.numbered(parent, *_UNTITLED[kind], extension)
    with explained(f"write in {folder or 'the root'}"):
        if kind == "directory":
            return posixpath.join(folder, _new_folder(root, names).name)
        with Draft(root, parent / ".new") as draft:
            if kind == "notebook":
                notary.sign(ipynb.empty(), encoder := Encoder())
                draft.append(encoder.file_bytes(ipynb.empty()))
            return posixpath.join(folder, draft.publish_as_new(names).name)


def copy(root: Root, source: str, folder: str) -> str:
    stem, extension = posixpath.splitext(posixpath.basename(source))
    original, parent = root.locate(source), root.locate(folder)
    names = drafts.numbered(parent, re.sub(r"-Copy\d*$", "", stem), "-Copy", extension)
    with explained(f"copy {source} to {folder or 'the root'}"):
        if not original.is_dir():
            with drafts.copy_of(root, original, parent / ".new", original) as draft:
                made = draft.publish_as_new(names)
        elif parent.is_relative_to(original):
            raise BadInput("A folder cannot be copied into itself.")
        else:
            made = trees.copy(root.disk, original, names, parent)
    return posixpath.join(folder, made.name)


def rename(root: Root, old: str, new: str) -> None:
    source, target = root.locate_entry(old), root.locate_entry(new)
    if target.parent.is_relative_to(source):
        raise BadInput("A folder cannot be moved into itself.")
    with explained(f"rename {old} to {new}"):
        try:
            how = Rename.REPLACING if _is_respelling(root, source, target) else Rename.EXCLUSIVE
            trees.move(root.disk, source, target, how)
        except FileExistsError:
            raise Conflict(f"{new} already exists.") from None
    with suppress(OSError):
        trees.keep_destination(target, source.parent)
        root.disk.sync_folder(target.parent)
    checkpoints.follow_rename(root, old, new)


def _is_respelling(root: Root, source: Path, target: Path) -> bool:
    """Where case does not count, the new name seems taken, though no entry of the folder has it."""
    spellings = {unicodedata.normalize("NFD", location.name).casefold() for location in (source, target)}
    if source == target or source.parent != target.parent or len(spellings) > 1:
        return source == target
    return root.disk.exists(target) and target.name not in {e.name for e in root.disk.entries(target.parent)}


def delete(root: Root, path: str, state_dir: Path) -> None:
    location = root.locate_entry(path)
    with explained(f"delete {path}"):
        root.disk.trash(location, state_dir)
    with suppress(OSError):
        root.disk.sync_folder(location.parent)
    with suppress(Refusal):
        checkpoints.delete(root, path)


def read_bytes(root: Root, path: str) -> bytes:
    with explained(f"read {path}"):
        return root.read(root.locate(path))


def trust_notebook(root: Root, notary: Notary, path: str) -> None:
    notary.sign(ipynb.parse(read_bytes(root, path), path), Encoder())


def is_folder(root: Root, path: str) -> bool:
    return os.path.isdir(root.locate(path))


def regular_file(root: Root, path: str) -> Path:
    with explained(f"read {path}"):
        location = root.locate(path)
        root.regular_file(location)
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


def decoded(model: Json) -> bytes:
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


def _new_folder(root: Root, locations: Iterable[Path]) -> Path:
    for location in locations:
        with suppress(FileExistsError):
            root.disk.make_folder(location)
            return location
    raise AssertionError("the names never run out")


def _listing(root: Root, path: str, location: Path) -> list[Json]:
    drafts.tidy(root, location, os.listdir(location))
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
