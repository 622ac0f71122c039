"""Dividing the stream into windows: one for each lane in each round."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from shardmill.loading.planning.batching import Batching
from shardmill.loading.planning.ranges import bounds_of
from shardmill.loading.planning.slices import BlockSlices, Component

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


def lay_out(
    phases: Sequence[BlockSlices],
    places: np.ndarray,
    components: Sequence[Component],
    batching: Batching,
) -> tuple[int, np.ndarray, set[int]]:
    """Returns the number of lanes, the windows' bounds, and the bounds at which seams start.

    The bounds are in the unit of `places`, which are the slices' bounds in rows or, if cut, in
    tokens. Window w belongs to lane w % lanes and round w // lanes. Each phase has rounds of its
    own, and one that needs fewer lanes than another leaves the rest empty.

    Where all batches must be full, the one in which a phase ends is a seam: a round by itself.
    """
    full, end = batching.full_size, int(places[-1])
    sizes, seams, done = [], set(), 0
    firsts = bounds_of([len(phase) for phase in phases]).tolist()
    for phase, (first, last) in zip(phases, pairwise(firsts), strict=True):
        stop, seam = int(places[last]), 0
        # A phase that is cut may end in rows without tokens, which lie in the batch after it.
        if full and last < firsts[-1] and (stop % full or batching.cut):
            stop -= stop % full
            seam = min(full, end - stop)
        if done < stop:
            own = np.clip(places[first : last + 1], done, stop) - done
            lanes, bounds = _lay_out_phase(phase, own, components, batching)
            sizes.append(np.diff(bounds).reshape(-1, lanes))
            done = stop
        if seam and done == stop:
            seams.add(done)
            sizes.append(np.array([[seam]]))
            done += seam
    if not sizes:
        return 1, np.array([0, 0]), seams
    lanes = max(rounds.shape[1] for rounds in sizes)
    padded = [np.pad(rounds, ((0, 0), (0, lanes - rounds.shape[1]))) for rounds in sizes]
    return lanes, bounds_of(np.concatenate(padded).ravel()), seams


def _lay_out_phase(
    stream: BlockSlices, places: np.ndarray, components: Sequence[Component], batching: Batching
) -> tuple[int, np.ndarray]:
    """Chooses lanes and windows, so that a round holds at most about `batching.window` bytes."""
    sizes = stream.sizes(components)
    filled = bounds_of(sizes)
    total, end, full = int(filled[-1]), int(places[-1]), batching.full_size
    window = batching.window if batching.shuffle else min(batching.window, _ORDERED_WINDOW)
    if total <= window:
        return 1, np.array([0, end])
    first = window // _FIRST_ROUND_DIVISOR if full else 0
    rounds = min(-(-(total - first) // window), len(stream))
    lanes = 1
    if batching.shuffle:
        # A row that is cut is held whole by each window that has some of it.
        least = max(_LEAST_BLOCKS * _typical(sizes), int(sizes.max()) if batching.cut else 0)
        most = min(
            (total - first) / least,
            end / full if full else _windows_worth(stream, components, batching),
        )
        lanes = next((lanes for lanes in _LANES if lanes * rounds <= most), 1)

    def places_at(start: int, count: int) -> np.ndarray:
        """Divides the bytes from `start` on into `count` ranges, each starting at a slice."""
        marks = start + np.arange(count) * ((total - start) / count)
        return places[np.searchsorted(filled[:-1] + sizes // 2, marks)]

    if full:
        return lanes, _whole_batches(places_at(first, rounds), end, lanes, full)
    return lanes, np.append(0, np.append(places_at(0, rounds * lanes)[1:], end))


def _typical(sizes: np.ndarray) -> int:
    """Returns the size of the slice that holds the median byte."""
    ascending = np.sort(sizes)
    filled = np.cumsum(ascending)
    return int(ascending[np.searchsorted(filled, filled[-1] // 2)])


def _windows_worth(
    stream: BlockSlices, components: Sequence[Component], batching: Batching
) -> float:
    """Estimates how many windows the epoch has enough batches for."""
    batches = 0.0
    for number, which in stream.by_component():
        buckets = components[number].buckets
        assert buckets is not None
        if batching.pack:
            shares = buckets.lengths / (batching.pack * batching.packed_rows)
        else:
            shares = 1 / batching.capacity(buckets.lengths)
        laps = stream.rows[which].sum() / buckets.counts.sum()
        batches += laps * math.fsum(shares * buckets.counts)
    return batches / (_LEAST_PACKED_BATCHES if batching.pack else _LEAST_BATCHES)


def _whole_batches(round_starts: np.ndarray, end: int, lanes: int, size: int) -> np.ndarray:
    """Lays out windows of whole batches, equal within a round. Only the last batch is short."""
    batches = -(-end // size)
    starts = round_starts // (size * lanes) * lanes
    each, spare = np.divmod(np.diff(np.unique(np.concatenate([[0], starts, [batches]]))), lanes)
    windows = (each[:, None] + (np.arange(lanes) < spare[:, None])) * size
    windows[-1, (batches - 1) % lanes] -= batches * size - end
    return bounds_of(windows.ravel())
