import pytest
from papermill.translators import papermill_translators

from ganymede.errors import BadInput
from ganymede.notebooks.assignments import LANGUAGES

PLAIN = {"a": 1, "b": 2**40, "c": -0.5, "d": True, "e": 'say "hi"', "f": [1, "x"], "g": {"k": False, "l": 2}}
THEIR_NAMES = {"r": "R", "c#": ".net-csharp", "f#": ".net-fsharp", "powershell": ".net-powershell"}


@pytest.mark.parametrize("name", ["r", "julia", "scala", "matlab", "c#", "f#", "powershell"])
def test_plain_values_are_written_as_papermill_writes_them(name):
    theirs = papermill_translators.find_translator(None, THEIR_NAMES.get(name, name))
    assert LANGUAGES[name].cell_source(PLAIN) == theirs.codify(PLAIN)


@pytest.mark.parametrize(
    ("name", "written"), [("julia", r'"\$(run(`id`)) \\"'), ("powershell", r'"`$(run(``id``)) \"')]
)
def test_text_is_not_interpolated(name, written):
    assert LANGUAGES[name].cell_source({"v": "$(run(`id`)) \\"}).endswith(f"v = {written}\n")


@pytest.mark.parametrize(
    ("name", "value"),
    [("bash", {}), ("bash", [[]]), ("bash", "\0"), ("r", "\0"), ("c#", None), ("matlab", "\n")],
)
def test_a_value_that_the_language_cannot_hold_is_refused(name, value):
    with pytest.raises(BadInput, match="'v' cannot be set"):
        LANGUAGES[name].cell_source({"v": value})
