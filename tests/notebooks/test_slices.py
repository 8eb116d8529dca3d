"""Large notebooks are parsed, written into Yjs and sent in slices, which must change nothing."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycrdt import Array, Doc, Map
from support.notebooks import code_cell, notebook
from support.strategies import notebooks

from ganymede.errors import BadInput
from ganymede.notebooks import ipynb, yupdate, ywire, ywrite
from ganymede.notebooks.crdt import shared_cell
from ganymede.notebooks.crdt.document import SharedDocument
from ganymede.notebooks.crdt.replica import Replica
from ganymede.notebooks.edits import AddOutput, Begin, EditApplier, UpdateDisplay
from ganymede.notebooks.encoding import Encoder

with_cells = notebooks().filter(lambda content: content["cells"])


@pytest.fixture(autouse=True, scope="module")
def tiny_slices():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ywrite, "SLICE_ITEMS", 12)
        patch.setattr(ipynb, "SLICE_BYTES", 1)
        patch.setattr(shared_cell, "WALKED_OUTPUTS", 1)
        yield


def cells_of(*updates):
    doc = Doc()
    for update in updates:
        doc.apply_update(update)
    return shared_cell.read(doc.get("cells", type=Array))


def room(content):
    document = SharedDocument("notebook", "seed")
    document.write(content)
    return document


@given(with_cells)
def test_our_updates_hold_what_pycrdt_would_have_built(content):
    doc = Doc()
    doc["cells"] = built = Array([shared_cell.new_cell(cell, False) for cell in content["cells"]])
    assert cells_of(room(content).missing_from(b"\0")) == shared_cell.read(built)


@given(with_cells, with_cells, st.floats(0, 0.99))
def test_a_client_gets_all_that_it_lacks_whenever_it_comes(first, second, place):
    document, early = room(first), Replica(1, is_notebook=True)
    had = b"".join(document.take_missing_from(b"\0"))
    early.apply(had)
    document.receive(typed := early.type(place, "typed 🪐", at_end=True))
    document.write(second | {"cells": [*document.content()["cells"][1:], code_cell("new one", "")]})
    wanted = cells_of(*document.take_updates())
    assert cells_of(had, typed, document.missing_from(early.state_vector())) == wanted
    assert cells_of(b"".join(document.take_missing_from(b"\0"))) == wanted
    assert cells_of(*document.whole()) == wanted


def test_an_emoji_is_checked_by_reading_only_the_slice_that_it_goes_into(monkeypatch):
    document, client = room(notebook({f"c{n}": "text" for n in range(100)})), Replica(1, is_notebook=True)
    client.apply(whole := document.missing_from(b"\0"))
    document.receive(client.type(0.5, "plain ", at_end=True))
    sizes, read_update = [], yupdate.read_update
    monkeypatch.setattr(yupdate, "read_update", lambda data: sizes.append(len(data)) or read_update(data))
    document.receive(client.type(0.5, "🪐", at_end=True))
    assert document.content()["cells"][50]["source"] == "textplain 🪐"
    assert sum(sizes) < len(whole) / 10


def test_an_emoji_beside_a_cell_of_any_slice_is_refused():
    document = room(notebook({f"c{n}": "text" for n in range(10)}))
    for writer in {
        item.writer for item in yupdate.read_update(document.missing_from(b"\0")).items if item.text == "text"
    }:
        with pytest.raises(BadInput, match="not a text"):
            document.receive(ywire.pack(1, 1, 7, 0) + b"\x84" + ywire.pack(writer, 0, "🪐".encode(), 0))


def test_an_update_to_a_display_costs_the_same_however_many_outputs_follow_it():
    def show(text, **transient):
        return {"data": {"text/plain": text}, "transient": transient}

    document, applier, sizes = room(notebook({"a": ""})), EditApplier(), []
    with document.editing() as cells:
        applier.apply(cells, [Begin("a"), AddOutput("a", "display_data", show("", display_id="bar"))])
    for n in range(200, 400):
        document.take_updates()
        with document.editing() as cells:
            applier.apply(
                cells, [AddOutput("a", "display_data", show(str(n))), UpdateDisplay("a", "bar", show(str(n)))]
            )
        sizes += map(len, document.take_updates())
    assert max(sizes) < 1.5 * min(sizes)
    (cell,) = cells_of(*document.whole())
    assert [int(output["data"]["text/plain"]) for output in cell["outputs"]] == [399, *range(200, 400)]


def test_outputs_go_on_after_one_that_a_client_has_added():
    document, applier, doc = room(notebook({"a": ""})), EditApplier(), Doc()

    def add(*texts):
        with document.editing() as cells:
            applier.apply(
                cells, [AddOutput("a", "display_data", {"data": {"text/plain": text}}) for text in texts]
            )

    with document.editing() as cells:
        applier.apply(cells, [Begin("a")])
    add("1", "2", "3")
    doc.apply_update(document.missing_from(b"\0"))
    theirs = {"output_type": "display_data", "data": {"text/plain": "theirs"}, "metadata": {}}
    doc.get("cells", type=Array)[0]["outputs"].append(Map(theirs))
    document.receive(doc.get_update(document.state_vector()))
    add("4", "5")
    shown = [output["data"]["text/plain"] for output in document.content()["cells"][0]["outputs"]]
    assert shown == ["1", "2", "3", "theirs", "4", "5"]


@given(notebooks())
def test_a_file_reads_the_same_in_slices(content):
    assert ipynb.parse(Encoder().file_bytes(content), "it") == content


@pytest.mark.parametrize("stray", ["a", "z", "cells"])
def test_another_list_of_objects_is_not_taken_for_the_cells(stray):
    cells, others = notebook({"a": "A", "b": "B", "c": "C"}), [code_cell(name, "") for name in "xyz"]
    text = json.dumps(cells | {"~": others}, indent=1, sort_keys=stray == "z").replace('"~"', f'"{stray}"')
    text = json.dumps({stray: others} | cells, indent=1) if stray == "a" else text
    assert ipynb.parse(text.encode(), "it") == json.loads(text)


@pytest.mark.parametrize(
    ("spoil", "said"), [(b'"B\xff"', "not UTF-8"), (b'"B",,', "not valid JSON: .* line 20")]
)
def test_a_fault_in_a_later_slice_is_reported_as_in_the_whole(spoil, said):
    data = Encoder().file_bytes(notebook({"a": "A", "b": "B", "c": "C"}))
    with pytest.raises(BadInput, match=said):
        ipynb.parse(data.replace(b'"B"', spoil), "it")
