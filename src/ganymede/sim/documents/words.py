"""Every edit in this world adds one *word*, such as <d0:7>, which names its document and is never used again.

So the checker can tell from a file's bytes which edits it holds, how often, and whose they are.
"""

import itertools
import json
import re
from random import Random

from ganymede.protocol.jsontext import Json

BREAKAGE = b"<<<<<<< HEAD\n"

_WORD = re.compile(rb"<d\d+:\d+>")


class Words:
    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._documents = itertools.count()

    def new(self, document: str) -> str:
        return f"<{document}:{next(self._numbers)}>"

    def new_file(self, path: str) -> bytes:
        document = f"d{next(self._documents)}"
        if not path.endswith(".ipynb"):
            return spaced(self.new(document)).encode()
        cells = [cell_of(self.new(document)) for _ in range(3)]
        return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}).encode()

    def edited(self, path: str, data: bytes, random: Random) -> tuple[bytes, str]:
        """The file with a new word in it, and that word. It drops none."""
        data, word = data.removeprefix(BREAKAGE), self.new(document_of(data))
        if not path.endswith(".ipynb"):
            return data + spaced(word).encode(), word
        notebook = json.loads(data)
        cells, way = notebook["cells"], random.random()
        if way < 0.3:
            cells.insert(random.randint(0, len(cells)), cell_of(word))
        else:
            cell = random.choice(cells)
            cell["source"] = "".join(cell["source"]) + spaced(word)
        if way > 0.85:
            cells.append(cells.pop(0))
        return json.dumps(notebook).encode(), word


def spaced(word: str) -> str:
    return word + ("\n" if word[-2] in "02468" else " ")


def cell_of(word: str) -> Json:
    cell_id = word.strip("<>").replace(":", "-")
    return {
        "id": cell_id,
        "cell_type": "code",
        "source": spaced(word),
        "metadata": {},
        "outputs": [],
        "execution_count": None,
    }


def words_in(data: bytes) -> str:
    return b" ".join(_WORD.findall(data)).decode()


def document_of(data: bytes) -> str:
    """The newest. A tab that is shown a replacement may for a moment still have a cell of the old."""
    names = {word[1:].partition(":")[0] for word in words_in(data).split()}
    return max(names, key=lambda name: int(name[1:]), default="")
