import re
from collections import Counter
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from support.strategies import TEXT, edits_of, notebooks

from ganymede.notebooks import marks, sync
from ganymede.notebooks.formats import NotebookFormat
from ganymede.notebooks.text_changes import changes, merged_text

FORM = NotebookFormat()


@st.composite
def three_versions(draw):
    base = draw(notebooks())
    return base, draw(edits_of(base, "room")), draw(edits_of(base, "file"))


def words(notebook):
    return Counter(
        re.findall(r"<\w+>", " ".join(cell["source"] for cell in (notebook or {}).get("cells", ())))
    )


@given(three_versions(), st.booleans())
def test_each_sides_typing_is_in_the_result_or_the_conflict_copy_and_never_twice(versions, file_wins):
    base, ours, theirs = versions
    decision = sync.meet_file(FORM, base, ours, theirs, file_wins=file_wins)
    assert words(decision.content) | words(decision.loser) == words(ours) | words(theirs)
    ids = [cell["id"] for cell in decision.content["cells"]]
    assert len(ids) == len(set(ids))


@given(three_versions(), st.booleans())
def test_when_one_side_alone_has_changed_it_is_taken_whole(versions, file_wins):
    base, ours, theirs = versions
    for room, file, expected in ((base, theirs, theirs), (ours, base, ours), (theirs, theirs, theirs)):
        decision = sync.meet_file(FORM, base, room, file, file_wins=file_wins)
        assert (FORM.differs(decision.content, expected), decision.loser) == (False, None)


@given(three_versions())
def test_a_conflict_copy_is_made_only_if_something_was_lost(versions):
    base, ours, theirs = versions
    decision = sync.meet_file(FORM, base, ours, theirs, file_wins=False)
    if decision.loser and not decision.is_other_document:
        assert words(decision.loser) - words(decision.content)


@given(three_versions(), st.booleans())
def test_a_foreign_clients_typing_is_kept_too(versions, knows_base):
    base, ours, theirs = versions
    decision = sync.meet_client(FORM, base if knows_base else None, ours, theirs)
    assert words(decision.content) | words(decision.loser) == words(ours) | words(theirs)


@given(notebooks(), notebooks(), st.booleans())
def test_no_output_from_the_file_is_trusted(base, theirs, file_wins):
    ours = marks.with_marks(base, True)
    merged = sync.meet_file(FORM, ours, ours, marks.with_marks(theirs, False), file_wins=file_wins).content
    own = {cell["id"]: cell.get("outputs") for cell in ours["cells"]}
    assert all(own[cell["id"]] == cell["outputs"] for cell in merged["cells"] if marks.is_marked(cell))


@given(st.lists(TEXT).map("".join), st.lists(TEXT).map("".join))
def test_a_texts_changes_make_the_new_text(old, new):
    text = old
    for start, end, added in changes(old, new):
        text = text[:start] + added + text[end:]
    assert text == new


def test_lines_between_two_changes_are_left_alone():
    assert list(changes("a = 1\nkept\nb = 2\n", "a = 3\nkept\nb = 4\n")) == [(15, 16, "4"), (4, 5, "3")]


def test_lines_added_at_both_ends_leave_the_text_between_alone():
    assert list(changes("a=1", "# above\na=1\n# below")) == [(3, 3, "\n# below"), (0, 0, "# above\n")]


@given(
    st.lists(st.sampled_from(["same", "ours", "theirs", "both"]), min_size=1, max_size=8),
    st.sampled_from(["", "\n"]),
)
def test_two_texts_merge_unless_they_changed_the_same_or_the_next_line(changed_by, end):
    def text(*sides):
        return (
            "\n".join(
                f"line{n}" + "".join(f" {s}{n}" for s in sides if by in (s, "both"))
                for n, by in enumerate(changed_by)
            )
            + end
        )

    merged = merged_text(text(), text("ours"), text("theirs"))
    clashes = "both" in changed_by or {"ours", "theirs"} in map(set, pairwise(changed_by))
    assert merged == (None if clashes else text("ours", "theirs"))
