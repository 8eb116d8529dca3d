"""What a kernel.json says, and the list of those on offer."""

import re
from collections.abc import Mapping

from attrs import field, frozen

from ganymede.errors import BadGateway, BadInput, NotFound
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json

_NAME = re.compile(r"[a-z0-9._-]+")


@frozen(eq=False)
class Kernelspec:
    name: str
    display_name: str
    language: str
    argv: list[str]
    env: dict[str, str]
    interrupt_mode: str
    metadata: Json
    other_keys: Json
    origin: str
    """Where its kernels run, for people to read: in-app, local or remote."""
    resource_dir: str = ""
    resources: Mapping[str, str] = field(factory=dict)
    """File names, by the keys that clients know them by, such as logo-64x64."""
    is_stand_in: bool = False
    """It is what a killed server had stored of a spec. The real one must be found for each launch."""

    def to_json(self) -> Json:
        return self.other_keys | {
            "argv": self.argv,
            "env": self.env,
            "display_name": self.display_name,
            "language": self.language,
            "interrupt_mode": self.interrupt_mode,
            "metadata": self.metadata,
        }


def read_kernelspec(name: str, keys: Json, origin: str) -> Kernelspec:
    name = name.lower()
    if not _NAME.fullmatch(name):
        raise BadInput(f"the kernel name {name!r} must match {_NAME.pattern}")
    interrupt_mode = (jsontext.optional(keys, "interrupt_mode", str) or "signal").lower()
    if interrupt_mode not in ("signal", "message"):
        raise BadInput('"interrupt_mode" must be "signal" or "message"')
    return Kernelspec(
        name=name,
        display_name=jsontext.optional(keys, "display_name", str) or name,
        language=jsontext.optional(keys, "language", str) or "",
        argv=jsontext.strings(keys, "argv"),
        env=read_env(keys),
        interrupt_mode=interrupt_mode,
        metadata=jsontext.optional(keys, "metadata", dict) or {},
        other_keys={key: value for key, value in keys.items() if key != "name"},
        origin=origin,
    )


def read_env(owner: Json) -> dict[str, str]:
    env = jsontext.optional(owner, "env", dict) or {}
    for name, value in env.items():
        if not isinstance(value, str) or not name or "=" in name or "\0" in name + value:
            raise BadInput(f'"env" must map names to strings, and {name!r} does not')
    return env


@frozen
class Catalog:
    specs: Mapping[str, Kernelspec] = field(factory=dict)
    default: str | None = None
    problems: Mapping[str, str] = field(factory=dict)
    """Why a kernel that is installed cannot be started, by name."""
    outage: str | None = None
    """Why some kernels could not be listed."""

    def choose(self, name: str | None) -> Kernelspec:
        name = name.lower() if name else self.default
        if (
            name == "python" and name not in self.specs and "python3" in self.specs
        ):  # As jupyter_client has it.
            name = "python3"
        if self.outage and name not in self.specs:
            raise BadGateway(self.outage)
        if name is None:
            raise NotFound("This server has no kernels.")
        if name in self.problems:
            raise BadInput(f"The kernel {name!r} cannot be started: {self.problems[name]}")
        if name not in self.specs:
            raise NotFound(f"No kernel is named {name!r}. There are: {', '.join(self.specs) or 'none'}.")
        return self.specs[name]
