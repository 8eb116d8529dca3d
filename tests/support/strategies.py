"""Notebooks for Hypothesis to draw."""

from hypothesis import strategies as st

from support.notebooks import notebook

TEXT = st.text('ab é🪐\n\r"\\\u2028', max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(2, 10**22) | st.sampled_from([2.5, 1e300, -3.0]) | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner, max_size=2),
    max_leaves=4,
)
METADATA = st.dictionaries(st.sampled_from(["cells", "tags", "é"]), VALUES, max_size=2)
BUNDLES = st.fixed_dictionaries(
    {}, optional={"text/html": TEXT, "image/svg+xml": TEXT, "image/png": TEXT, "application/x+json": VALUES}
)
OUTPUTS = st.one_of(
    st.fixed_dictionaries({"output_type": st.just("stream"), "name": st.just("stdout"), "text": TEXT}),
    st.fixed_dictionaries({"output_type": st.just("display_data"), "data": BUNDLES, "metadata": METADATA}),
)


def cells(cell_id):
    common = {"id": st.just(cell_id), "source": TEXT, "metadata": METADATA}
    code = {"outputs": st.lists(OUTPUTS, max_size=2), "execution_count": st.none() | st.integers(2, 9)}
    attachments = {"attachments": st.dictionaries(st.just("a.png"), BUNDLES)}
    return st.one_of(
        st.fixed_dictionaries(common | code | {"cell_type": st.just("code")}),
        st.fixed_dictionaries(common | {"cell_type": st.just("markdown")}, optional=attachments),
    )


@st.composite
def notebooks(draw):
    ids = draw(st.lists(st.sampled_from("abcde"), unique=True))
    return notebook([draw(cells(cell_id)) for cell_id in ids], metadata=draw(METADATA))


@st.composite
def edits_of(draw, base, side):
    """`base` with some cells added, deleted, moved and typed in. Each word typed is found nowhere else."""
    result = [dict(cell) for cell in base["cells"]]
    for number, act in enumerate(
        draw(st.lists(st.sampled_from(["add", "type", "type", "move", "delete"]), max_size=4))
    ):
        word, place = f"<{side}{number}>", draw(st.integers(0, max(len(result) - 1, 0)))
        if act == "add" or not result:
            result.insert(place, draw(cells(word)) | {"source": word})
        elif act == "type":
            result[place]["source"] += word
        elif act == "move":
            result.append(result.pop(place))
        else:
            del result[place]
    return base | {"cells": result}
