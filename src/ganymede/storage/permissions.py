"""Who may use a file: its owner, group, mode, ACL and other extended attributes."""

import ctypes
import errno
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from attrs import frozen

IS_APPLE = sys.platform in ("darwin", "ios")

_ACLS = ("system.posix_acl_access", "system.posix_acl_default")
_OF_THE_CONTENT = ("security.capability", "security.evm", "security.ima")
_APPLE_ACL_AND_ATTRIBUTES = 1 | 4


@frozen
class Permissions:
    owner: int
    group: int
    mode: int
    attributes: dict[str, bytes | None]
    """None for one that cannot be read."""

    @classmethod
    def of(cls, file: Path | int) -> "Permissions":
        status, attributes = os.stat(file), dict[str, bytes | None]()
        with suppress(OSError):  # The file system has none.
            attributes = dict.fromkeys(os.listxattr(file) if hasattr(os, "listxattr") else ())
        for name in attributes:
            with suppress(OSError):
                attributes[name] = os.getxattr(file, name)
        kept = {name: value for name, value in attributes.items() if name not in _OF_THE_CONTENT}
        return cls(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), kept)


def imitate(model: Path, descriptor: int, extra_mode: int = 0) -> bool:
    """Gives a private new file as much of `model`'s as it can have, and never lets more people read it.

    False if there is a difference that `Permissions` cannot see.
    """
    wanted = Permissions.of(model)
    for owner, group in ((-1, wanted.group), (wanted.owner, -1)):
        with suppress(OSError):  # Not ours to give, or a file system with no such thing.
            os.fchown(descriptor, owner, group)
    has = Permissions.of(descriptor)
    attributes = dict(wanted.attributes)
    mode = wanted.mode if has.owner == wanted.owner else wanted.mode & ~stat.S_ISUID
    if has.group != wanted.group:  # Another group's members get only what everyone has.
        attributes.pop(_ACLS[0], None)
        mode &= ~(stat.S_ISGID | stat.S_IRWXG) | (mode & stat.S_IRWXO) << 3
    for name in has.attributes.keys() & _ACLS - attributes.keys():  # It came from the folder.
        os.removexattr(descriptor, name)
    for name, value in sorted(attributes.items(), key=lambda pair: pair[0] in _ACLS):
        try:
            if value is not None and value != has.attributes.get(name):
                os.setxattr(descriptor, name, value)
        except OSError:
            if name == _ACLS[0]:  # With an ACL, the group's bits are its mask, and not the group's rights.
                mode &= ~(stat.S_IRWXG | stat.S_IRWXO)
    with suppress(OSError):
        os.fchmod(descriptor, mode | extra_mode)
    return not IS_APPLE or _copy_apple_metadata(model, descriptor)


def _copy_apple_metadata(model: Path, descriptor: int) -> bool:
    """Python has no calls for extended attributes there."""
    with suppress(OSError):
        source = os.open(model, os.O_RDONLY)
        try:
            library = ctypes.CDLL(None, use_errno=True)
            failed = library.fcopyfile(source, descriptor, None, _APPLE_ACL_AND_ATTRIBUTES)
            return not failed or ctypes.get_errno() == errno.ENOTSUP
        finally:
            os.close(source)
    return False
