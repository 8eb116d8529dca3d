"""hypercorn imports a class from multiprocessing for its type hints alone, and a phone's Python lacks it."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

_NAME = "multiprocessing.synchronize"


@contextmanager
def multiprocessing_supplied() -> Iterator[None]:
    """Only inside the block, so that the app's own code still learns the truth."""
    if importlib.util.find_spec("_multiprocessing"):
        yield
        return
    sys.modules[_NAME] = stand_in = ModuleType(_NAME)
    vars(stand_in)["Event"] = object
    try:
        yield
    finally:
        del sys.modules[_NAME]
