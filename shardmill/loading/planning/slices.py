"""An epoch's rows as a stream of slices, each of which is a block or a part of one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from shardmill.formats.index_files import Buckets
from shardmill.loading.planning.hashing import derive, permutation
from shardmill.loading.planning.ranges import bounds_of, expand, grouped

# Gives a count for each of some rows of a generation, from their positions in it.
Measure = Callable[[np.ndarray], np.ndarray]

_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Component:
    """One input of a plan: the index of a subset, and which of its rows the epoch takes.

    It takes `rows` rows from `start` on, going round as often as that needs; by default, each row
    once. With `blocks`, only the rows of those that are set count. It comes after all the
    components of an earlier `phase`.

    Batches of a fixed size need no `buckets` and, unless cut, no `lengths`.
    """

    block_rows: np.ndarray
    block_bytes: np.ndarray
    buckets: Buckets | None = None
    lengths: Measure | None = None
    rows: int | None = None
    start: int = 0
    blocks: np.ndarray | None = None
    phase: int = 0

    @cached_property
    def bounds(self) -> np.ndarray:
        return bounds_of(self.block_rows)


@dataclass(frozen=True)
class BlockSlices:
    """A sequence of slices of blocks, held as one array for each field.

    Slice i is `rows[i]` rows of block `block[i]` of component `component[i]`. It starts at row
    `start[i]` of that component.
    """

    component: np.ndarray
    block: np.ndarray
    start: np.ndarray
    rows: np.ndarray

    @classmethod
    def join(cls, several: Sequence["BlockSlices"]) -> "BlockSlices":
        none = [np.zeros(0, np.int64)] * 4
        fields = zip(none, *(slices._arrays() for slices in several), strict=True)
        return cls(*map(np.concatenate, fields))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | np.ndarray) -> "BlockSlices":
        return BlockSlices(*(array[which] for array in self._arrays()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BlockSlices) and all(
            map(np.array_equal, self._arrays(), other._arrays())
        )

    @cached_property
    def bounds(self) -> np.ndarray:
        """The position of each slice's first row in the sequence, and then the number of rows."""
        return bounds_of(self.rows)

    def between(self, start: int, stop: int) -> "BlockSlices":
        """Returns the slices that hold rows `start` to `stop` of the sequence."""
        if start >= stop:
            return self[:0]
        first = int(np.searchsorted(self.bounds, start, "right")) - 1
        last = int(np.searchsorted(self.bounds, stop))
        bounds = self.bounds[first : last + 1]
        kept = np.clip(bounds, start, stop)
        starts = self.start[first:last] + (kept - bounds)[:-1]
        return BlockSlices(
            self.component[first:last], self.block[first:last], starts, np.diff(kept)
        )

    def single_rows(self, positions: np.ndarray) -> "BlockSlices":
        """Returns a slice for each of the rows at these positions in the sequence."""
        which = np.searchsorted(self.bounds, positions, "right") - 1
        starts = self.start[which] + positions - self.bounds[which]
        return BlockSlices(self.component[which], self.block[which], starts, np.ones_like(starts))

    def by_component(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yields each component that occurs, with the positions of its slices."""
        return grouped(self.component)

    def measure(self, measures: Sequence[Measure], dtype: type = np.uint32) -> np.ndarray:
        """Returns a count for each row, by its component's measure."""
        found = np.empty(self.bounds[-1], dtype)
        for first, last, counts in self._measured(measures):
            found[self.bounds[first] : self.bounds[last]] = counts
        return found

    def totals(self, measures: Sequence[Measure]) -> np.ndarray:
        """Returns the sum of those counts in each slice, using little memory."""
        found = np.empty(len(self), np.int64)
        for first, last, counts in self._measured(measures):
            found[first:last] = np.add.reduceat(
                counts, self.bounds[first:last] - self.bounds[first]
            )
        return found

    def sizes(self, components: Sequence[Component]) -> np.ndarray:
        """Returns the bytes that each slice takes in memory."""
        sizes = np.empty(len(self), np.int64)
        for component, which in self.by_component():
            blocks = self.block[which]
            whole = components[component].block_bytes[blocks].astype(np.int64)
            sizes[which] = whole * self.rows[which] // components[component].block_rows[blocks]
        return np.maximum(sizes, 1)

    def _measured(self, measures: Sequence[Measure]) -> Iterator[tuple[int, int, np.ndarray]]:
        # Runs of one component's slices, short enough that their row numbers stay in the cache.
        changes = np.diff(self.component) | np.diff(self.bounds[:-1] // _ROWS_AT_ONCE)
        runs = [0, *(np.flatnonzero(changes) + 1).tolist(), len(self)] if len(self) else []
        for first, last in pairwise(runs):
            rows = expand(self.start[first:last], self.rows[first:last])
            yield first, last, measures[self.component[first]](rows)

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.component, self.block, self.start, self.rows


def in_stored_order(components: Sequence[Component]) -> BlockSlices:
    """Returns the stream without any shuffling, one component after another."""
    return BlockSlices.join(
        [_slices_of(component, number) for number, component in enumerate(components)]
    )


def by_phase(stored: BlockSlices, components: Sequence[Component]) -> list[BlockSlices]:
    """Divides the unshuffled stream into its phases."""
    firsts = np.flatnonzero(np.diff([component.phase for component in components])) + 1
    bounds = [0, *np.searchsorted(stored.component, firsts).tolist(), len(stored)]
    return [stored[start:stop] for start, stop in pairwise(bounds)]


def interleaved(stored: BlockSlices, components: Sequence[Component], key: int) -> BlockSlices:
    """Permutes each component's slices, and spreads them evenly among those of the others.

    Pooling all the blocks in one permutation would let a small generation arrive in bursts.
    """
    orders, places = [], []
    for component, which in stored.by_component():
        order = permutation(derive(key, "blocks", component), len(which))
        lap = (stored.bounds[which] - stored.bounds[which[0]]) // components[component].bounds[-1]
        if lap[-1]:  # a row comes again only after all the others have come
            order = order[np.argsort(lap[order], kind="stable")]
        bounds = bounds_of(stored.rows[which[order]])
        phase = derive(key, "phase", component) / 2**64
        orders.append(which[order])
        places.append((bounds[:-1] + phase * np.diff(bounds)) / bounds[-1])
    return stored[np.concatenate(orders)[np.argsort(np.concatenate(places), kind="stable")]]


def _slices_of(component: Component, number: int) -> BlockSlices:
    """Returns the slices that an epoch takes of a component: whole laps, then the rest."""
    blocks = np.flatnonzero(component.block_rows)
    if component.blocks is not None:
        blocks = blocks[component.blocks[blocks]]
    rows = component.block_rows[blocks].astype(np.int64)
    once = BlockSlices(np.full(len(blocks), number), blocks, component.bounds[blocks], rows)
    size = int(once.bounds[-1])
    if component.rows is None or not size:
        return once
    laps, rest = divmod(component.rows, size)
    stop = component.start + rest
    return BlockSlices.join(
        [
            once[np.tile(np.arange(len(once)), laps)],
            once.between(component.start, min(stop, size)),
            once.between(0, stop - size),
        ]
    )
