"""Makes the files that SQL names relative to the kernel's folder. SQLite knows only the process's."""

import os
import re
from urllib.parse import quote

FUNCTION = "ganymede_file"

_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?(?:\*/|\Z)|(?P<code>(?:'[^']*')+|(?:"[^"]*")+|(?:`[^`]*`)+|\[[^\]]*\]|\w+|\S)""",
    re.DOTALL,
)


def anchored(statement: str) -> str:
    """An ATTACH or a VACUUM, with the expression that names its file passed through FUNCTION."""
    tokens = [token for token in _TOKEN.finditer(statement) if token["code"] and token[0] != ";"]
    words = [token[0].lower() for token in tokens]
    if words[0] == "attach":
        start, end, depth = 2 if words[1:2] == ["database"] else 1, 0, 0
        for position, word in enumerate(words):
            depth += (word == "(") - (word == ")")
            end = end or (position if word == "as" and not depth else 0)
    else:
        start, end = words.index("into") + 1 if "into" in words else len(words), len(words)
    if start >= end:
        return statement
    begins, ends = tokens[start].start(), tokens[end - 1].end()
    name = statement[begins:ends]
    if end == start + 1 and name[0] != "'" and name.lower() != "null":  # SQLite takes an identifier for text.
        text = name[1:-1].replace(name[0] * 2, name[0]) if name[0] in '"`[' else name
        name = "'" + text.replace("'", "''") + "'"
    return f"{statement[:begins]} {FUNCTION}({name}) {statement[ends:]}"


def in_folder(folder: str, name: str | None) -> str | None:
    if not name or name == ":memory:" or re.match(r"file:(/|\?|$|:memory:)", str(name)):
        return name
    if str(name).startswith("file:"):
        return f"file:{quote(folder)}/{name.removeprefix('file:')}"
    return os.path.join(folder, str(name))
