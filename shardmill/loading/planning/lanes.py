"""Dividing the stream into windows: one for each lane in each round."""

import math
from collections.abc import Sequence

import numpy as np

from shardmill.loading.planning.batching import Batching
from shardmill.loading.planning.pieces import Pieces, Span
from shardmill.loading.planning.runs import bounds_of

# A rank reads only its share of the data when the world size divides the number of lanes.
_LANES = (96, 48, 24, 12, 4, 2)
# Neighbouring windows can share a block, which both then read.
_LEAST_BLOCKS = 12
# Fewer batches in a window would pad more, and leave more of its last one empty.
_LEAST_BATCHES = 64
_LEAST_PACKED_BATCHES = 128
# Where nothing is shuffled, a large window would only delay the first batch.
_ORDERED_WINDOW = 32_000_000
# The first round of fixed-size batches is this many times smaller, so that it arrives soon.
_FIRST_ROUND_DIVISOR = 8


def lay_out(stream: Pieces, spans: Sequence[Span], batching: Batching) -> tuple[int, np.ndarray]:
    """The number of lanes, and the windows' bounds in rows of the stream.

    Window w belongs to lane w % lanes and round w // lanes. A round holds at most about
    `batching.window` bytes.
    """
    sizes = stream.sizes(spans)
    filled = bounds_of(sizes)
    total, rows = int(filled[-1]), int(stream.bounds[-1])
    window = batching.window if batching.shuffle else min(batching.window, _ORDERED_WINDOW)
    if total <= window:
        return 1, np.array([0, rows])
    first = window // _FIRST_ROUND_DIVISOR if batching.fixed_rows else 0
    rounds = min(-(-(total - first) // window), len(stream))
    lanes = 1
    if batching.shuffle:
        most = min(
            (total - first) / (_LEAST_BLOCKS * _typical(sizes)),
            _windows_worth(stream, spans, batching),
        )
        lanes = next((lanes for lanes in _LANES if lanes * rounds <= most), 1)

    def rows_before(start: int, count: int) -> np.ndarray:
        """The inner bounds, to the nearest piece, of `count` equal ranges from byte `start`."""
        marks = start + np.arange(count) * ((total - start) / count)
        return stream.bounds[np.searchsorted(filled[:-1] + sizes // 2, marks)]

    if batching.fixed_rows:
        return lanes, _whole_batches(rows_before(first, rounds), rows, lanes, batching.fixed_rows)
    return lanes, np.append(0, np.append(rows_before(0, rounds * lanes)[1:], rows))


def _typical(sizes: np.ndarray) -> int:
    """The size of piece that holds the median byte."""
    ascending = np.sort(sizes)
    filled = np.cumsum(ascending)
    return int(ascending[np.searchsorted(filled, filled[-1] // 2)])


def _windows_worth(stream: Pieces, spans: Sequence[Span], batching: Batching) -> float:
    """About how many windows the epoch has enough batches for."""
    if batching.fixed_rows:
        return stream.bounds[-1] / batching.fixed_rows
    batches = 0.0
    for number, which in stream.by_span():
        buckets = spans[number].buckets
        assert buckets is not None
        if batching.pack:
            shares = buckets.lengths / (batching.pack * batching.packed_rows)
        else:
            shares = 1 / batching.capacity(buckets.lengths)
        laps = stream.rows[which].sum() / buckets.counts.sum()
        batches += laps * math.fsum(shares * buckets.counts)
    return batches / (_LEAST_PACKED_BATCHES if batching.pack else _LEAST_BATCHES)


def _whole_batches(round_starts: np.ndarray, rows: int, lanes: int, size: int) -> np.ndarray:
    """Windows of whole batches, equal within a round. Only the epoch's last batch is short."""
    batches = -(-rows // size)
    starts = round_starts // (size * lanes) * lanes
    each, spare = np.divmod(np.diff(np.unique(np.concatenate([[0], starts, [batches]]))), lanes)
    windows = (each[:, None] + (np.arange(lanes) < spare[:, None])) * size
    windows[-1, (batches - 1) % lanes] -= batches * size - rows
    return bounds_of(windows.ravel())
