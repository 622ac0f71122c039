"""Reading a split's index."""

import ctypes
import mmap
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from shardmill.base.errors import Error
from shardmill.compute.buckets import merge_counts
from shardmill.formats import index_files
from shardmill.formats.index_files import Buckets
from shardmill.formats.manifest import File

if TYPE_CHECKING:
    from shardmill.revisions.reader import SplitReader

_MOST_PAGES_KEPT = 1024


def generation_buckets(reader: "SplitReader", generation: int) -> Buckets:
    file = _index_file(reader, generation, index_files.BUCKETS)
    return index_files.read_buckets(reader.path(file), file.path, reader.blocks(generation)["rows"])


class Lengths:
    """A column's lengths in a generation, by row.

    Hashing the whole file would cost seconds for a billion rows, so each page is checked when it
    is first used. If one fails, a copy that has the right MD5 takes the file's place.
    """

    def __init__(self, reader: "SplitReader", generation: int, column: str) -> None:
        self._reader, self._rows = reader, reader.generations[generation].rows
        self._file = _index_file(reader, generation, index_files.lengths_key(column))
        self._seed = index_files.lengths_seed(reader.generations[generation], column)
        self._pages_kept, self._arguments = 0, (reader, generation, column)
        try:
            self._lengths, self._checksums = self._map(reader.unchecked_path(self._file))
            self._is_checked = np.zeros(len(self._checksums), bool)
        except (Error, OSError):
            self._take_whole_copy()

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if not self._is_checked.all():
            if self._pages_kept > _MOST_PAGES_KEPT:
                self._let_go()
            pages = rows // index_files.PAGE_ROWS
            self._check(np.flatnonzero(np.bincount(pages[~self._is_checked[pages]])))
        return self._lengths[rows]

    def __reduce__(self) -> tuple[object, ...]:
        """A copy maps the file again, as `_let_go` would erase an array that is not mapped."""
        return Lengths, self._arguments

    def _let_go(self) -> None:
        """Leaves the mapped file to the system's cache.

        A check reads a whole page for one block's rows, so a round's blocks would soon have most of
        a large index count as this process's memory.
        """
        start, skipped = divmod(self._lengths.ctypes.data, mmap.PAGESIZE)
        address, size = start * mmap.PAGESIZE, self._lengths.nbytes + skipped
        ctypes.CDLL(None).madvise(
            ctypes.c_void_p(address), ctypes.c_size_t(size), mmap.MADV_DONTNEED
        )
        self._pages_kept = 0

    def _check(self, pages: np.ndarray) -> None:
        self._pages_kept += len(pages)
        for page in pages.tolist():
            if not self._is_sound(page, self._lengths, self._checksums):
                self._take_whole_copy()
                return
            self._is_checked[page] = True

    def _take_whole_copy(self) -> None:
        lengths, checksums = self._map(self._reader.path(self._file))
        # A file that was damaged before its MD5 was taken has the right one.
        if not all(self._is_sound(page, lengths, checksums) for page in range(len(checksums))):
            raise index_files.damaged(self._file.path)
        self._lengths, self._checksums = lengths, checksums
        self._is_checked = np.ones(len(checksums), bool)

    def _is_sound(self, page: int, lengths: np.ndarray, checksums: np.ndarray) -> bool:
        own = lengths[page * index_files.PAGE_ROWS :][: index_files.PAGE_ROWS]
        return bool(index_files.page_checksum(own, self._seed) == checksums[page])

    def _map(self, path: Path) -> tuple[np.ndarray, np.ndarray]:
        return index_files.read_lengths(path, self._file.path, self._rows)


def length_histogram(reader: "SplitReader") -> tuple[np.ndarray, np.ndarray]:
    """The distinct row lengths, ascending, and the rows of each. Empty without sequences."""
    return merge_counts([(found.lengths, found.counts) for found in _all_buckets(reader)])


def bucket_edges(reader: "SplitReader") -> np.ndarray:
    """The largest generation's edges, the last of them raised to the split's longest row."""
    found = _all_buckets(reader)
    if not found:
        return np.zeros(0, np.int64)
    edges = max(found, key=lambda buckets: buckets.counts.sum()).edges
    return np.append(edges[:-1], max(buckets.edges[-1] for buckets in found))


def _all_buckets(reader: "SplitReader") -> list[Buckets]:
    generations = enumerate(reader.generations)
    return [generation_buckets(reader, g) for g, generation in generations if generation.index]


def _index_file(reader: "SplitReader", generation: int, key: str) -> File:
    file = reader.generations[generation].index.get(key)
    if file is None:
        raise index_files.damaged("The manifest")
    return file
