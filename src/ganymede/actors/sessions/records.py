"""A session as the store has it, for the next server if this one is killed."""

import posixpath
from collections.abc import Callable

from attrs import evolve, frozen

from ganymede.actors.sessions.handle import Session
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Kernelspec, read_kernelspec


@frozen
class StoredSession:
    id: str
    path: str
    name: str
    type: str
    kernel_id: str
    spec: Kernelspec
    env: dict[str, str]


def write(session: Session) -> Json:
    kernel, spec = session.kernel, session.kernel.spec
    return {
        "path": session.path,
        "name": session.name,
        "type": session.type,
        "kernel_id": kernel.id,
        "env": dict(kernel.env),
        "spec": {key: getattr(spec, key) for key in ("name", "origin", "language", "interrupt_mode")},
    }


def followed(keys: Json, whereabouts: Callable[[str], str]) -> Json:
    """Its notebook may have been moved while no server ran."""
    old, new = keys["path"], whereabouts(keys["path"])
    name = posixpath.basename(new) if keys["name"] == posixpath.basename(old) else keys["name"]
    return keys | {"path": new, "name": name}


def read(session_id: str, keys: Json) -> StoredSession:
    spec = read_kernelspec(keys["spec"]["name"], keys["spec"], keys["spec"]["origin"])
    known: Json = keys | {"spec": evolve(spec, is_stand_in=True)}
    return StoredSession(session_id, **known)
