"""Partitions: the ways to divide one window's rows into batches."""

from dataclasses import dataclass, replace

import numpy as np

from shardmill.formats.index_files import damaged
from shardmill.loading.planning.batching import Batching
from shardmill.loading.planning.hashing import derive, hashes, longest_first, permutation
from shardmill.loading.planning.ranges import bounds_of, divide, expand


@dataclass(frozen=True)
class Partition:
    """A window's rows, divided into batches.

    Batch i is units `starts[i]` to `stops[i]`, and `order` lists the window's rows unit by unit. A
    unit is a row or, where there are `packs`, the packed row `order[packs[u]:packs[u + 1]]`. Where
    rows are cut, `order` names a row for each of its pieces, and `trims` has their ranges.
    """

    order: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    packs: np.ndarray | None = None
    trims: np.ndarray | None = None

    def places(self, units: np.ndarray) -> np.ndarray:
        """Returns where these units start in `order`."""
        return units if self.packs is None else self.packs[units]

    def divided(self, count: int) -> "Partition":
        """Returns the same rows in `count` batches, by dividing batches or even packed rows."""
        sizes = self.stops - self.starts
        if count == len(sizes):
            return self
        if self.packs is not None and count > sizes.sum():
            packs, units = bounds_of(divide(np.diff(self.packs), count)), np.arange(count)
            return replace(self, starts=units, stops=units + 1, packs=packs)
        shares = divide(sizes, count)
        starts = expand(self.starts, sizes)[bounds_of(shares)[:-1]]
        return replace(self, starts=starts, stops=starts + shares)


def trimmed(lengths: np.ndarray, trims: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each piece's start and length, in a column that may be shorter than the row."""
    starts, stops = np.minimum(trims.T, lengths)
    return starts, stops - starts


def partition_evenly(
    order: np.ndarray,
    size: int,
    packs: np.ndarray | None = None,
    trims: np.ndarray | None = None,
) -> Partition:
    """Makes batches of `size` units, and one of the rest."""
    units = len(order) if packs is None else len(packs) - 1
    bounds = np.append(np.arange(0, units, size), units)
    return Partition(order, bounds[:-1], bounds[1:], packs, trims)


def partition_in_order(lengths: np.ndarray, batching: Batching) -> Partition:
    """Makes batches under a token budget that keep the rows' order."""
    capacities = batching.capacity(lengths)
    bounds = [0]
    while (start := bounds[-1]) < len(lengths):
        allowed = np.minimum.accumulate(capacities[start : start + capacities[start]])
        bounds.append(start + int(np.count_nonzero(allowed > np.arange(len(allowed)))))
    return Partition(np.arange(len(lengths)), np.array(bounds[:-1]), np.array(bounds[1:]))


def batches_by_bucket(histograms: np.ndarray, capacities: np.ndarray) -> np.ndarray:
    """Counts the batches that start in each bucket of each window. Buckets come longest first.

    A batch is sized by the bucket of its first and longest row, and takes rows from the buckets
    after it until it is full. So a window's histogram is enough to count its batches.
    """
    # One window is counted in Python's own numbers, which take a hundredth of the time.
    by_bucket = histograms[0].tolist() if len(histograms) == 1 else histograms.T
    batches, room = [], 0
    for rows, capacity in zip(by_bucket, capacities.tolist(), strict=True):
        room = room - rows
        batches.append(-(room * (room < 0) // capacity))
        room = room + batches[-1] * capacity
    return np.array(batches, np.int64).reshape(histograms.shape[::-1]).T


def partition_by_length(
    lengths: np.ndarray,
    edges: np.ndarray,
    histogram: np.ndarray,
    capacities: np.ndarray,
    count: int,
    key: int,
    *,
    blur: bool,
) -> Partition:
    """Makes `count` batches of like lengths, in random order. Buckets come longest first.

    Generations have edges of their own, yet the rows can be sorted by length alone: the nth longest
    row never exceeds the nth highest of the rows' edges.
    """
    order = longest_first(derive(key, "rows"), lengths)
    ordered = np.sort(lengths.astype(np.min_scalar_type(lengths.max())), kind="stable")[::-1]
    buckets = bounds_of(histogram)
    used = histogram > 0
    if (ordered[buckets[:-1][used]] > edges[used]).any():
        raise damaged("The index")
    if blur:
        _blur(order, ordered, buckets, capacities, derive(key, "blur"))
    sizes = np.repeat(capacities, batches_by_bucket(histogram[None], capacities)[0])
    sizes[-1] -= sizes.sum() - len(order)
    bounds = bounds_of(divide(sizes, count))
    shuffled = permutation(derive(key, "batches"), count)
    return Partition(order, bounds[:-1][shuffled], bounds[1:][shuffled])


def _blur(
    order: np.ndarray, lengths: np.ndarray, buckets: np.ndarray, capacities: np.ndarray, key: int
) -> None:
    """Move rows of rare lengths by up to a batch, within their bucket.

    A window that holds the same rows each epoch would otherwise give them the same batches.
    """
    ties = np.concatenate([[0], np.flatnonzero(lengths[1:] != lengths[:-1]) + 1, [len(lengths)]])
    sizes = np.diff(ties)
    rare = sizes < capacities[np.searchsorted(buckets, ties[:-1], "right") - 1]
    places = expand(ties[:-1][rare], sizes[rare])
    bucket = np.searchsorted(buckets, places, "right") - 1
    moved = places + (hashes(key, places) >> 1).view(np.int64) % capacities[bucket]
    order[places] = order[places[np.lexsort((moved, bucket))]]
