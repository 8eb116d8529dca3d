"""A room's document, with and without Yjs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jupyter_ydoc import YNotebook
from pycrdt import Doc
from support.notebooks import code_cell, notebook
from support.strategies import notebooks

from ganymede.notebooks.crdt.document import SharedDocument
from ganymede.notebooks.crdt.replica import Replica
from ganymede.notebooks.edits import AddOutput, Begin, EditApplier, SetCount, UpdateDisplay
from ganymede.notebooks.formats import NotebookFormat
from ganymede.notebooks.plain import PlainNotebook

KINDS = {
    "shared": lambda seed: SharedDocument("notebook", seed),
    "plain": lambda _: PlainNotebook(keeps_updates=True),
}
FORM = NotebookFormat()

DISPLAY = {"data": {"text/plain": "x"}, "transient": {"display_id": "d"}}
IDS = st.sampled_from("ab")
EDITS = st.one_of(
    st.builds(Begin, IDS),
    st.builds(SetCount, IDS, st.integers(1, 9)),
    st.builds(lambda id, text: AddOutput(id, "stream", {"text": text}), IDS, st.text("a█\r\n\b", max_size=5)),
    st.builds(AddOutput, IDS, st.sampled_from(["display_data", "clear_output"]), st.just(DISPLAY)),
    st.builds(UpdateDisplay, IDS, st.just("d"), st.just({"data": {"text/plain": "y"}})),
)


@pytest.mark.parametrize("kind", KINDS)
@given(st.lists(notebooks().filter(lambda content: content["cells"]), min_size=1, max_size=3))
def test_a_document_holds_what_it_is_given_and_so_do_its_updates(kind, versions):
    document = KINDS[kind]("first")
    for content in versions:
        document.write(content)
        assert document.content() == content
    for updates in (document.take_updates(), document.whole()):
        reopened = KINDS[kind]("second")
        reopened.replay(updates)
        assert FORM.exact(reopened.content(), content) == content


@given(st.lists(EDITS | notebooks().filter(lambda content: content["cells"]), max_size=12))
def test_outputs_come_out_the_same_in_both_whatever_replaces_them_meanwhile(steps):
    contents = []
    for make in KINDS.values():
        document, applier = make("seed"), EditApplier()
        for step in [notebook({"a": "", "b": ""}), Begin("a"), *steps]:
            if isinstance(step, dict):
                document.write(step)
            else:
                with document.editing() as cells:
                    applier.apply(cells, [step])
        contents.append(document.content())
    assert contents[0] == contents[1]


def test_the_layout_is_jupyter_ydocs():
    stream = {"output_type": "stream", "name": "stdout", "text": "out"}
    text = {"id": "m", "cell_type": "markdown", "source": "M", "metadata": {"tags": ["x"]}}
    content = notebook([code_cell("a", "A", outputs=[stream]), text])
    ours, theirs = SharedDocument("notebook", ""), YNotebook()
    ours.write(content)
    theirs.set(content)
    copy = YNotebook(Doc())
    copy.ydoc.apply_update(ours.missing_from(b"\0"))

    def layout(value):
        if hasattr(value, "keys"):
            return type(value), {key: layout(value[key]) for key in value}
        return type(value), [layout(item) for item in value] if hasattr(value, "pop") else str(value)

    assert layout(copy.ycells) == layout(theirs.ycells)


@pytest.mark.parametrize(
    ("change", "diverges"), [({"metadata": {"trusted": True}}, False), ({"source": "B"}, True)]
)
def test_gaining_trust_does_not_make_an_offline_client_diverge(change, diverges):
    document, client = SharedDocument("notebook", "seed"), Replica(1, is_notebook=True)
    document.write(notebook({"a": "A"}))
    client.apply(document.missing_from(b"\0"))
    typed = client.type(0, "offline", at_end=True)
    document.write(notebook([code_cell("a", "A") | change]))
    assert document.has_diverged(client.state_vector(), typed) is diverges
