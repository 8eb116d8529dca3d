"""Parameters as source code, in each language that papermill writes.

The values are papermill's. The escapes are each language's own, so that text is never interpolated or run.
"""

import json
import keyword
import re
import shlex
from collections.abc import Callable, Mapping

from attrs import frozen

from ganymede.errors import BadInput
from ganymede.protocol.jsontext import Json


class _Unwritable(Exception):
    """Its message says what the language lacks."""


@frozen(kw_only=True)
class Language:
    text: Callable[[str], str] = json.dumps
    none: str | None
    booleans: tuple[str, str] = ("false", "true")
    long_suffix: str = ""
    a_list: Callable[[list[str]], str]
    a_table: Callable[[Mapping[str, str]], str] | None
    """Its keys are written already, as its values are."""
    can_nest: bool = True
    assignment: str = "{} = {}"
    heading: str = "# Parameters"
    is_name: Callable[[str], object] = str.isidentifier
    ignored_prefix: str = ""

    def cell_source(self, params: Json) -> str:
        lines = [self.heading]
        for name, value in params.items():
            try:
                lines.append(self.assignment.format(name.lstrip(self.ignored_prefix), self._literal(value)))
            except _Unwritable as lack:
                raise BadInput(
                    f"The parameter {name!r} cannot be set: this language has no {lack}."
                ) from None
        return "\n".join(lines) + "\n"

    def _literal(self, value: object) -> str:
        match value:
            case None if self.none is not None:
                return self.none
            case bool():
                return self.booleans[value]
            case int():
                return f"{value}{'' if -(2**31) <= value < 2**31 else self.long_suffix}"
            case float():
                return repr(value)
            case str():
                return self.text(value)
            case list() if self.can_nest or not any(isinstance(item, list) for item in value):
                return self.a_list([self._literal(item) for item in value])
            case dict() if self.a_table:
                return self.a_table({self.text(key): self._literal(item) for key, item in value.items()})
        raise _Unwritable(
            "null" if value is None else "nested lists" if isinstance(value, list) else "tables"
        )


def _listing(whole: str, separator: str = ", ") -> Callable[[list[str]], str]:
    return lambda items: whole % separator.join(items)


def _table(whole: str, entry: str, separator: str = ", ") -> Callable[[Mapping[str, str]], str]:
    return lambda table: whole % separator.join(entry % pair for pair in table.items())


def _quoted(text: str, special: str, mark: str, unprintable: Callable[[int], str]) -> str:
    return "".join(
        mark + letter if letter in special else letter if letter.isprintable() else unprintable(ord(letter))
        for letter in text
    )


def _r_text(text: str) -> str:
    if "\0" in text:
        raise _Unwritable("text with NUL in it")
    # Outside a UTF-8 locale, R would turn any other letter into "<U+00E9>".
    escaped = _quoted(text, '\\"', "\\", r"\U{{{:x}}}".format)
    return '"' + re.sub(r"[^ -~]", lambda letter: rf"\U{{{ord(letter[0]):x}}}", escaped) + '"'


def _shell_text(text: str) -> str:
    if "\0" in text:
        raise _Unwritable("text with NUL in it")
    if text.isascii() and text.isprintable():
        return shlex.quote(text)
    # The kernel types the cell into a terminal, where a tab would be a key.
    return "$'" + "".join(rf"\x{byte:02x}" for byte in text.encode("utf-8", "surrogatepass")) + "'"


def _matlab_text(text: str) -> str:
    if re.search(r"[\0-\x08\n-\x1f]", text):
        raise _Unwritable("literal for text with control characters in it")
    return '"' + text.replace('"', '""') + '"'


def _matlab_table(table: Mapping[str, str]) -> str:
    keys = ("'" + key[1:-1].replace('""', '"').replace("'", "''") + "'" for key in table)
    return f"containers.Map({{{', '.join(keys)}}}, {{{', '.join(table.values())}}})"


_SHELL = Language(
    text=_shell_text,
    none="''",
    a_list=_listing("(%s)", " "),
    a_table=None,
    can_nest=False,
    assignment="{}={}",
    is_name=re.compile(r"(?!\d)\w+", re.ASCII).fullmatch,
)
_R = Language(
    text=_r_text,
    none="NULL",
    booleans=("FALSE", "TRUE"),
    a_list=_listing("list(%s)"),
    a_table=_table("list(%s)", "%s = %s"),
    is_name=re.compile(r"_*+(?!\.?\d)[\w.]+").fullmatch,
    ignored_prefix="_",
)

LANGUAGES = {
    "python": Language(
        text=repr,
        none="None",
        booleans=("False", "True"),
        a_list=_listing("[%s]"),
        a_table=_table("{%s}", "%s: %s"),
        is_name=lambda name: name.isidentifier() and not keyword.iskeyword(name),
    ),
    "r": _R,
    "sparkr": _R,
    "bash": _SHELL,
    "zsh": _SHELL,
    "julia": Language(
        text=lambda text: '"' + _quoted(text, '\\"$', "\\", r"\U{:08x}".format) + '"',
        none="nothing",
        a_list=_listing("[%s]"),
        a_table=_table("Dict(%s)", "%s => %s"),
    ),
    "scala": Language(
        none="None",
        long_suffix="L",
        a_list=_listing("Seq(%s)"),
        a_table=_table("Map(%s)", "%s -> %s"),
        assignment="val {} = {}",
        heading="// Parameters",
    ),
    "matlab": Language(
        text=_matlab_text,
        none="NaN",
        a_list=_listing("{%s}"),
        a_table=_matlab_table,
        assignment="{} = {};",
        heading="% Parameters",
    ),
    "c#": Language(
        none=None,
        long_suffix="L",
        a_list=_listing("new [] { %s }"),
        a_table=_table("new Dictionary<string,Object>{ %s }", "{ %s , %s }"),
        assignment="var {} = {};",
        heading="// Parameters",
    ),
    "f#": Language(
        none="None",
        long_suffix="L",
        a_list=_listing("[ %s ]", "; "),
        a_table=_table("[ %s ] |> Map.ofList", "(%s, %s :> IComparable)", "; "),
        assignment="let {} = {}",
        heading="(* Parameters *)",
    ),
    "powershell": Language(
        # It takes curly quotes for quotes too.
        text=lambda text: '"' + _quoted(text, '`$"\u201c\u201d\u201e', "`", "`u{{{:x}}}".format) + '"',
        none="$Null",
        booleans=("$False", "$True"),
        a_list=_listing("@(%s)"),
        a_table=_table("@{%s}", "%s = %s", "\n "),
        assignment="${} = {}",
    ),
}
"""By a kernelspec's language, in lower case."""
