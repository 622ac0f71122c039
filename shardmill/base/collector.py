"""Keeping Python's garbage collector off the records of a million files."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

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
