"""What a spec says of a managed kernel."""

from attrs import frozen

from ganymede.errors import BadInput
from ganymede.protocol import jsontext
from ganymede.protocol.jsontext import Json
from ganymede.protocol.kernelspec import Kernelspec
from ganymede.protocol.message import PROTOCOL_VERSION
from ganymede.protocol.version import __version__

KINDS = ("execute", "complete", "inspect", "is_complete", "kernel_info", "comm", "interrupt", "shutdown")


@frozen
class ManagedSpec:
    answers: frozenset[str]
    """The kinds of request that go to the host."""
    kernel_info: Json


def read_managed(spec: Kernelspec) -> ManagedSpec | None:
    """None if the host speaks the whole protocol."""
    keys = spec.other_keys
    if keys.get("managed") is None:
        return None
    answers = frozenset(jsontext.strings(keys, "managed"))
    if unknown := sorted(answers.difference(KINDS)):
        raise BadInput(f'"managed" cannot have {unknown[0]!r}. It takes: {", ".join(KINDS)}.')
    if "execute" not in answers:
        raise BadInput('"managed" must have "execute".')
    language = {"name": spec.language or spec.name, "version": "", "mimetype": "text/plain"}
    kernel_info = {
        "protocol_version": PROTOCOL_VERSION,
        "implementation": spec.name,
        "implementation_version": __version__,
        "language_info": language | (jsontext.optional(keys, "language_info", dict) or {}),
        "banner": jsontext.optional(keys, "banner", str) or spec.display_name,
        "help_links": jsontext.optional(keys, "help_links", list) or [],
    }
    if "capabilities" in spec.metadata:
        kernel_info["capabilities"] = spec.metadata["capabilities"]
    return ManagedSpec(answers, kernel_info)
