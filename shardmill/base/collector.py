"""Keeping Python's garbage collector off libraries, and off the records of a million files."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

_YOUNG_COLLECTIONS_PER_FULL = 1000


@contextmanager
def collecting_young_garbage() -> Iterator[None]:
    """Make full collections rare, as each searches every pin. Young cycles go as soon as ever."""
    young, middle, full = gc.get_threshold()
    gc.set_threshold(young, middle, max(full, _YOUNG_COLLECTIONS_PER_FULL))
    try:
        yield
    finally:
        gc.set_threshold(young, middle, full)


def import_quickly(name: str) -> ModuleType:
    """Imports a module with the garbage collector off, and freezes what it made.

    A library's objects are never garbage, yet the collector would search them again and again, and
    once more on exit. With Prefect and DVC, that takes about a second.
    """
    if name not in sys.modules and gc.isenabled():
        gc.disable()
        try:
            import_module(name)
        finally:
            gc.freeze()
            gc.enable()
    return import_module(name)
