"""A generation's buckets: its edges, and how many rows of each block fall under each."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from shardmill.compute.edges import choose_edges
from shardmill.formats.index_files import Buckets

_ROWS_AT_ONCE = 1 << 21
_BLOCKS_AT_ONCE = 1 << 11


def longest(columns: Sequence[np.ndarray], start: int, stop: int) -> np.ndarray:
    """Each row's length, which is that of its longest sequence among `columns`."""
    return reduce(np.maximum, (column[start:stop] for column in columns))


def merge_counts(
    histograms: Sequence[tuple[np.ndarray, np.ndarray]],
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of several (lengths, counts) pairs."""
    none = np.zeros(0, np.int64)
    lengths = np.unique(np.concatenate([none, *(lengths for lengths, _ in histograms)]))
    total = np.zeros(len(lengths), np.int64)
    for some, counts in histograms:
        total[np.searchsorted(lengths, some)] += counts
    return lengths, total


def make_buckets(columns: Sequence[np.ndarray], block_rows: np.ndarray, buckets: int) -> Buckets:
    """Makes the buckets for rows of these lengths, which may be mapped files of any size."""
    starts = np.append(0, np.cumsum(block_rows, dtype=np.int64))
    lengths, counts = merge_counts([])
    for first, last in _block_ranges(starts):
        some = np.unique(longest(columns, starts[first], starts[last]), return_counts=True)
        lengths, counts = merge_counts([(lengths, counts), some])
    edges = choose_edges(lengths, counts, buckets)
    dtype = np.min_scalar_type(int(block_rows.max(initial=0)))
    histograms = np.zeros((len(block_rows), len(edges)), dtype)
    for first, last in _block_ranges(starts):
        cells = np.repeat(np.arange(last - first) * len(edges), block_rows[first:last])
        cells += bucket_of(edges, longest(columns, starts[first], starts[last]))
        found = np.bincount(cells, minlength=(last - first) * len(edges))
        histograms[first:last] = found.reshape(-1, len(edges))
    return Buckets(edges, histograms, lengths, counts)


def bucket_of(edges: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Find, for each length, the position of the first edge that it fits."""
    top = int(lengths.max(initial=0))
    if top < len(lengths):  # a table of all the lengths is then far quicker than a search each
        return np.searchsorted(edges, np.arange(top + 1))[lengths]
    return np.searchsorted(edges, lengths)


def _block_ranges(starts: np.ndarray) -> Iterator[tuple[int, int]]:
    """Divides the blocks into ranges whose lengths take little memory."""
    first, blocks = 0, len(starts) - 1
    while first < blocks:
        last = int(np.searchsorted(starts, starts[first] + _ROWS_AT_ONCE))
        last = min(last, first + _BLOCKS_AT_ONCE, blocks)
        yield first, last
        first = last
