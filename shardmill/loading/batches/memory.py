"""Memory for windows, which passes from those that are finished to those that come.

The system takes longer to hand out new pages than the loader takes to check and fill them.
"""

import mmap
import weakref
from contextlib import suppress

import numpy as np

_LEAST_BYTES = 1 << 17
_HUGE_PAGE = 1 << 21


class Memory:
    """A pool of mapped pages, no larger than was once in use. Threads share it without a lock."""

    def __init__(self) -> None:
        self._free: list[mmap.mmap] = []

    def take(self, size: int) -> np.ndarray:
        """Returns bytes that come back once nothing refers to them.

        There are far more than `size`, as pages that are never written cost nothing.
        """
        if size < _LEAST_BYTES:
            return np.empty(_with_room(size), np.uint8)
        pages = self._reused(size) or _new_pages(size)
        array = np.frombuffer(pages, np.uint8)
        weakref.finalize(array, self._free.append, pages).atexit = False
        return array

    def _reused(self, size: int) -> mmap.mmap | None:
        least = _with_room(size - size // 5)
        for pages in self._free[:]:
            if len(pages) >= least:
                with suppress(ValueError):  # another thread was quicker
                    self._free.remove(pages)
                    return pages
        with suppress(IndexError):  # none fits, so as much as is about to be mapped goes back
            while least > 0:
                least -= len(self._free.pop(0))
        return None


def _with_room(size: int) -> int:
    unit = _HUGE_PAGE if size >= _HUGE_PAGE else mmap.PAGESIZE
    return (2 * size // unit + 1) * unit


def _new_pages(size: int) -> mmap.mmap:
    pages = mmap.mmap(-1, _with_room(size), mmap.MAP_PRIVATE)
    # Huge pages come sooner, and rows at random places are found sooner in them.
    with suppress(AttributeError, OSError):  # only Linux has them
        pages.madvise(mmap.MADV_HUGEPAGE, 0, (size + size // 16) // _HUGE_PAGE * _HUGE_PAGE)
    return pages
