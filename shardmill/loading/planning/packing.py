"""Packing whole rows into packed rows of a fixed length.

Both ways to pack return the rows in packed order and the bounds of each packed row in it. An empty
row counts as one token, so that it too has a place.
"""

from typing import NamedTuple

import numpy as np

from shardmill.formats.index_files import damaged
from shardmill.loading.planning.hashing import derive, longest_first, permutation
from shardmill.loading.planning.ranges import bounds_of, expand

# How many rows of which length one packed row holds.
_Pattern = dict[int, int]


class Patterns(NamedTuple):
    """What packed rows hold: `uses[i]` of them have rows of `lengths[bounds[i]:bounds[i + 1]]`."""

    lengths: np.ndarray
    bounds: np.ndarray
    uses: np.ndarray


def pack_in_order(lengths: np.ndarray, capacity: int) -> tuple[np.ndarray, np.ndarray]:
    """Fills each packed row with the next rows that fit."""
    tokens = bounds_of(_sizes(lengths, capacity))
    following = np.searchsorted(tokens, tokens + capacity, "right") - 1
    bounds = [0]
    while bounds[-1] < len(lengths):
        bounds.append(following[bounds[-1]])
    return np.arange(len(lengths)), np.array(bounds)


def pack_tightly(
    lengths: np.ndarray, patterns: Patterns, key: int
) -> tuple[np.ndarray, np.ndarray]:
    """Puts rows into their `tight_patterns`, and shuffles the packed rows."""
    sizes = np.maximum(lengths, 1, dtype=np.int64)
    chosen = np.repeat(np.arange(len(patterns.uses)), patterns.uses)
    chosen = chosen[permutation(derive(key, "packs"), len(chosen))]
    rows = np.diff(patterns.bounds)[chosen]
    slots = patterns.lengths[expand(patterns.bounds[chosen], rows)]
    order = np.empty(len(sizes), np.int64)
    shortfall = slots.max(initial=0) - slots
    order[np.argsort(shortfall, kind="stable")] = longest_first(derive(key, "rows"), sizes)
    return order, bounds_of(rows)


def _sizes(lengths: np.ndarray, capacity: int) -> np.ndarray:
    if lengths.max(initial=0) > capacity:
        raise damaged("The index")
    return np.maximum(lengths, 1, dtype=np.int64)


def tight_patterns(lengths: np.ndarray, capacity: int) -> Patterns:
    """Fills each packed row longest first, ending on a pair that fills it exactly if there is one.

    The work follows the distinct lengths rather than the rows: a pattern is used as often as the
    rows allow.
    """
    unpacked = _Unpacked(_sizes(lengths, capacity))
    patterns, uses = [], []
    while unpacked.present:
        pattern: _Pattern = {}
        room = capacity
        while size := unpacked.best_for(room, is_first=not pattern):
            rows = max(1, min(unpacked.left[size], room // size - 2))
            pattern[size] = pattern.get(size, 0) + rows
            unpacked.take(size, rows)
            room -= size * rows
        again = min(unpacked.left[size] // rows for size, rows in pattern.items())
        if again:
            for size, rows in pattern.items():
                unpacked.take(size, rows * again)
        patterns.append(pattern)
        uses.append(1 + again)
    members = np.repeat(
        np.array([size for pattern in patterns for size in pattern], np.min_scalar_type(capacity)),
        [rows for pattern in patterns for rows in pattern.values()],
    )
    bounds = bounds_of([sum(pattern.values()) for pattern in patterns])
    return Patterns(members, bounds, np.array(uses))


class _Unpacked:
    """The rows that are left to pack, counted by length.

    Bit n of `present`, and bit `top` - n of `mirror`, says that some of length n are left, so one
    AND finds all the pairs with a given sum.
    """

    def __init__(self, sizes: np.ndarray) -> None:
        distinct, counts = np.unique(sizes, return_counts=True)
        self.left: dict[int, int] = dict(zip(distinct.tolist(), counts.tolist(), strict=True))
        self.top = max(self.left, default=0)
        self.present = sum(1 << size for size in self.left)
        self.mirror = sum(1 << (self.top - size) for size in self.left)

    def best_for(self, room: int, is_first: bool) -> int:
        """The length to put next into `room` tokens, or 0 if none fits."""
        fitting = self.present if room >= self.top else self.present & ((2 << room) - 1)
        longest = max(fitting.bit_length() - 1, 0)
        if is_first or longest == room or 2 * longest < room:
            return longest
        shift = self.top - room
        pairs = fitting & (self.mirror >> shift if shift >= 0 else self.mirror << -shift)
        first = pairs.bit_length() - 1
        return first if pairs and (2 * first != room or self.left[first] > 1) else longest

    def take(self, size: int, rows: int) -> None:
        self.left[size] -= rows
        if not self.left[size]:
            self.present ^= 1 << size
            self.mirror ^= 1 << (self.top - size)
