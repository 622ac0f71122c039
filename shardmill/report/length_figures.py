"""What a split's length histogram says: percentiles, and the padding of each way to batch."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

BATCH_ROWS = 64
BATCH_TOKENS = 4096
# Samples and a column's own numbers have any scale, so their budget is so many longest rows.
BATCH_LONGEST_ROWS = 8
PERCENTILES = (50, 90, 95, 99)
_BINS = 64
_REACH = 4  # times the 90th percentile


@dataclass(frozen=True)
class LengthFigures:
    """The figures of a split's row lengths.

    `bins[i]` counts the rows whose length, divided by `bin_width`, rounds down to i. The last bin
    also holds the rows that are far longer than most, which would otherwise squeeze the rest into
    one bin.
    """

    tokens: int
    mean: float
    shortest: int
    longest: int
    percentiles: dict[int, int]
    edges: tuple[int, ...]
    bin_width: int
    bins: tuple[int, ...]
    padding: dict[str, float]  # strategy to the share of a batch's cells that are padding


def summarize_lengths(
    lengths: np.ndarray, counts: np.ndarray, edges: np.ndarray, *, of_sequences: bool = True
) -> LengthFigures:
    """Sum up a histogram that has rows, given its ascending lengths and the bucket edges."""
    present = counts > 0
    lengths, counts = lengths[present].astype(np.int64), counts[present].astype(np.int64)
    below = np.cumsum(counts)
    rows, tokens, longest = int(below[-1]), int(lengths @ counts), int(lengths[-1])
    percentiles = {p: int(lengths[np.searchsorted(below * 100, rows * p)]) for p in PERCENTILES}
    reach = int(lengths[lengths <= max(_REACH * percentiles[90], _BINS - 2)][-1])
    width = (reach // _BINS if reach == longest else reach // (_BINS - 1)) + 1
    bins = np.bincount(np.minimum(lengths // width, reach // width + 1), counts)
    cells = {
        "longest": rows * longest,
        "random": _random_cells(lengths, below),
        "buckets": int(edges[np.searchsorted(edges, lengths)].astype(np.int64) @ counts),
    }
    if of_sequences:
        cells["sorted"] = _sorted_cells(lengths, counts, BATCH_TOKENS)
        cells["packed"] = _packed_cells(lengths, counts)
    else:
        cells["sorted"] = _sorted_cells(lengths, counts, BATCH_LONGEST_ROWS * longest)
    return LengthFigures(
        tokens=tokens,
        mean=round(tokens / rows, 2),
        shortest=int(lengths[0]),
        longest=longest,
        percentiles=percentiles,
        edges=tuple(edges.tolist()),
        bin_width=width,
        bins=tuple(bins.astype(np.int64).tolist()),
        padding={k: round(max(0.0, 1 - tokens / v), 4) if v else 0.0 for k, v in cells.items()},
    )


def _random_cells(lengths: np.ndarray, below: np.ndarray) -> float:
    """Compute the expected size of an epoch of random batches, each padded to its longest row."""
    rows = int(below[-1])

    def expected_longest(batch: int) -> float:
        none_longer = np.ones(len(lengths))
        for drawn in range(batch):
            none_longer *= np.maximum(below - drawn, 0) / (rows - drawn)
        return float(np.sum(np.diff(none_longer, prepend=0) * lengths))

    last = rows % BATCH_ROWS
    return (rows - last) * expected_longest(min(rows, BATCH_ROWS)) + last * expected_longest(last)


def _sorted_cells(lengths: np.ndarray, counts: np.ndarray, budget: int) -> int:
    """Size an epoch whose rows are sorted longest first, and cut into batches under a budget."""
    cells = room = width = 0
    for length, count in zip(lengths[::-1].tolist(), counts[::-1].tolist(), strict=True):
        joining = min(room, count)
        cells += joining * width + (count - joining) * length
        room -= joining
        if count > joining:
            width, room = length, (joining - count) % max(1, budget // max(1, length))
    return cells


def _packed_cells(lengths: np.ndarray, counts: np.ndarray) -> int:
    """Size an epoch of whole rows in packs of the longest row's length.

    A pack takes the longest row that still fits.
    """
    capacity, packs = int(lengths[-1]), 0
    left = {n: count for n, count in zip(lengths.tolist(), counts.tolist(), strict=True) if n}
    waiting = list(left)
    while waiting:
        pack, room, end = {}, capacity, len(waiting)
        while end := bisect_right(waiting, room, hi=end):
            end -= 1
            length = waiting[end]
            pack[length] = min(left[length], room // length)
            room -= length * pack[length]
        # Repeating a pack for as long as it lasts makes this independent of the row count.
        repeats = min(left[length] // taken for length, taken in pack.items())
        packs += repeats
        for length, taken in pack.items():
            left[length] -= repeats * taken
            if not left[length]:
                del waiting[bisect_right(waiting, length) - 1]
    return packs * capacity
