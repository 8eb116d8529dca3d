"""Gives a room's message reader and its document mangled messages. Each must be taken or refused cleanly."""

import random
from collections import Counter

from pycrdt import Array, Doc, Map, Text

from ganymede.errors import BadInput
from ganymede.notebooks import ipynb, ywire
from ganymede.notebooks.crdt.document import SharedDocument
from ganymede.notebooks.encoding import Encoder
from ganymede.notebooks.yupdate import Foreign, Gap
from support.notebooks import code_cell, notebook

STREAM = {"output_type": "stream", "name": "stdout", "text": "é🪐 out"}
CONTENT = notebook([code_cell("a", "A 🪐", outputs=[STREAM]), code_cell("b", "B")], metadata={"k": [1]})


def new_room():
    document = SharedDocument("notebook", "fuzz")
    document.write(CONTENT)
    return document


def sound_messages():
    doc = Doc(client_id=7)
    doc.apply_update(new_room().missing_from(b"\0"))
    cells, before = doc.get("cells", type=Array), doc.get_state()
    updates = []
    for edit in (
        lambda: cells[0]["source"].insert(2, "typed é🪐\r\n"),
        lambda: cells[0]["metadata"].update({"x": {"y": [1, 2.5, None, True, b"\0", "s"]}}),
        lambda: cells.insert(1, Map(code_cell("c", Text("C"), outputs=Array([Map(STREAM)]), metadata=Map()))),
        lambda: cells[0]["source"].__delitem__(slice(0, 2)),
        lambda: cells.pop(),
    ):
        edit()
        updates.append(doc.get_update(before))
    return [
        *(ywire.pack(ywire.SYNC, ywire.UPDATE, update) for update in (*updates, doc.get_update())),
        ywire.pack(ywire.SYNC, ywire.STATE_VECTOR, doc.get_state()),
        ywire.pack_presences({7: (1, b'{"user": {}}')}),
        ywire.pack(ywire.CUSTOM, b"save", 1),
    ]


def feed(message):
    """Returns what became of it. Anything else that it raises is a bug."""
    document = new_room()
    try:
        said = ywire.read_message(message)
        if isinstance(said, ywire.StateVector):
            document.check_copy(said.data)
            document.missing_from(said.data)
        elif isinstance(said, ywire.Update):
            document.receive(said.data)
    except (BadInput, Gap, Foreign) as refusal:
        assert document.content() == CONTENT
        return type(refusal).__name__
    except RuntimeError as error:  # Only pycrdt can tell this one. The room then reopens, as after any fault.
        assert "must be deleted or shared ref type" in str(error)
        return "fault"
    content = document.content()
    assert len(ipynb.parse(Encoder().file_bytes(content), "it")["cells"]) == len(content["cells"])
    reopened = SharedDocument("notebook", "again")
    reopened.replay(document.take_updates())
    assert [cell["source"] for cell in reopened.content()["cells"]] == [
        cell["source"] for cell in content["cells"]
    ]
    return "taken"


def mangled(dice, messages):
    message = dice.choice(messages)
    said = ywire.read_message(message)
    is_inside = isinstance(said, ywire.Update) and dice.random() < 0.9  # Or the framing would refuse most.
    data = bytearray(said.data if is_inside else message)
    for _ in range(dice.choice((1, 1, 1, 2, 4))):
        place, way = dice.randrange(len(data) or 1), dice.random()
        if way < 0.4 and data:
            data[place] = (data[place] + dice.choice((-2, -1, 1, 2, 32, 64, 128))) % 256
        elif way < 0.7:
            data[place : place + 1] = [dice.choice((0, 1, 2, 4, 7, 8, 0x28, 0x84, 0xC4, 0x75, 0x7F, 0xFF))]
        elif way < 0.85:
            del data[place : place + dice.randrange(1, 9)]
        else:
            data[place:place] = dice.choice(messages)[dice.randrange(60) :][: dice.randrange(30)]
    return ywire.pack(ywire.SYNC, ywire.UPDATE, bytes(data)) if is_inside else bytes(data)


def fuzz(seed, count):
    dice, messages, outcomes = random.Random(seed), sound_messages(), Counter()
    for _ in range(count):
        message = mangled(dice, messages)
        try:
            outcomes[feed(message)] += 1
        except BaseException as error:
            raise AssertionError(f"{message!r} was not refused cleanly") from error
    return outcomes
