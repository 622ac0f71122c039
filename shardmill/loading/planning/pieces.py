"""An epoch's rows as a stream of pieces, each a block or part of one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from shardmill.formats.index_files import Buckets
from shardmill.loading.planning.hashing import derive, permutation
from shardmill.loading.planning.runs import bounds_of, expand, grouped

# Gives a count for each of some rows of a generation, from their positions in it.
Measure = Callable[[np.ndarray], np.ndarray]

_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Span:
    """All that a plan knows of a generation, and which of its rows the epoch takes.

    It takes `rows` rows from `start` on, going round as often as that needs; by default, each row
    once. Batches of a fixed size need no `buckets` and, unless cut, no `lengths`.
    """

    block_rows: np.ndarray
    block_bytes: np.ndarray
    buckets: Buckets | None = None
    lengths: Measure | None = None
    rows: int | None = None
    start: int = 0

    @cached_property
    def bounds(self) -> np.ndarray:
        return bounds_of(self.block_rows)


@dataclass(frozen=True)
class Pieces:
    """Piece i is `rows[i]` rows of block `block[i]` of span `span[i]`, from row `start[i]` of
    that span's generation."""

    span: np.ndarray
    block: np.ndarray
    start: np.ndarray
    rows: np.ndarray

    @classmethod
    def join(cls, several: Sequence["Pieces"]) -> "Pieces":
        none = [np.zeros(0, np.int64)] * 4
        fields = zip(none, *(pieces._arrays() for pieces in several), strict=True)
        return cls(*map(np.concatenate, fields))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | np.ndarray) -> "Pieces":
        return Pieces(*(array[which] for array in self._arrays()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pieces) and all(
            map(np.array_equal, self._arrays(), other._arrays())
        )

    @cached_property
    def bounds(self) -> np.ndarray:
        return bounds_of(self.rows)

    def between(self, start: int, stop: int) -> "Pieces":
        """Rows `start` to `stop` of the stream."""
        if start >= stop:
            return self[:0]
        first = int(np.searchsorted(self.bounds, start, "right")) - 1
        last = int(np.searchsorted(self.bounds, stop))
        bounds = self.bounds[first : last + 1]
        kept = np.clip(bounds, start, stop)
        starts = self.start[first:last] + (kept - bounds)[:-1]
        return Pieces(self.span[first:last], self.block[first:last], starts, np.diff(kept))

    def by_span(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each span that occurs, with the positions of its pieces."""
        return grouped(self.span)

    def measure(self, measures: Sequence[Measure], dtype: type = np.uint32) -> np.ndarray:
        """A count for each row, by its span's measure."""
        found = np.empty(self.bounds[-1], dtype)
        for first, last, counts in self._measured(measures):
            found[self.bounds[first] : self.bounds[last]] = counts
        return found

    def totals(self, measures: Sequence[Measure]) -> np.ndarray:
        """The sum of those counts in each piece, in little memory."""
        found = np.empty(len(self), np.int64)
        for first, last, counts in self._measured(measures):
            found[first:last] = np.add.reduceat(
                counts, self.bounds[first:last] - self.bounds[first]
            )
        return found

    def sizes(self, spans: Sequence[Span]) -> np.ndarray:
        """The bytes that each piece takes in memory."""
        sizes = np.empty(len(self), np.int64)
        for span, which in self.by_span():
            blocks = self.block[which]
            whole = spans[span].block_bytes[blocks].astype(np.int64)
            sizes[which] = whole * self.rows[which] // spans[span].block_rows[blocks]
        return np.maximum(sizes, 1)

    def _measured(self, measures: Sequence[Measure]) -> Iterator[tuple[int, int, np.ndarray]]:
        # Runs of one span's pieces, short enough that their row numbers stay in the cache.
        changes = np.diff(self.span) | np.diff(self.bounds[:-1] // _ROWS_AT_ONCE)
        runs = [0, *(np.flatnonzero(changes) + 1).tolist(), len(self)] if len(self) else []
        for first, last in pairwise(runs):
            rows = expand(self.start[first:last], self.rows[first:last])
            yield first, last, measures[self.span[first]](rows)

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.span, self.block, self.start, self.rows


def in_stored_order(spans: Sequence[Span]) -> Pieces:
    return Pieces.join([_pieces_of(span, number) for number, span in enumerate(spans)])


def dealt(stored: Pieces, spans: Sequence[Span], key: int) -> Pieces:
    """Each span's pieces permuted, then spread evenly along the stream among the others'.

    Pooling all the blocks in one permutation would let a small generation arrive in bursts.
    """
    orders, places = [], []
    for span, which in stored.by_span():
        order = permutation(derive(key, "blocks", span), len(which))
        lap = (stored.bounds[which] - stored.bounds[which[0]]) // spans[span].bounds[-1]
        if lap[-1]:  # a row comes again only after all the others have come
            order = order[np.argsort(lap[order], kind="stable")]
        bounds = bounds_of(stored.rows[which[order]])
        phase = derive(key, "phase", span) / 2**64
        orders.append(which[order])
        places.append((bounds[:-1] + phase * np.diff(bounds)) / bounds[-1])
    return stored[np.concatenate(orders)[np.argsort(np.concatenate(places), kind="stable")]]


def _pieces_of(span: Span, number: int) -> Pieces:
    blocks = np.flatnonzero(span.block_rows)
    rows = span.block_rows[blocks].astype(np.int64)
    once = Pieces(np.full(len(blocks), number), blocks, span.bounds[blocks], rows)
    size = int(span.bounds[-1])
    if span.rows is None or not size:
        return once
    laps, rest = divmod(span.rows, size)
    stop = span.start + rest
    return Pieces.join(
        [
            once[np.tile(np.arange(len(once)), laps)],
            once.between(span.start, min(stop, size)),
            once.between(0, stop - size),
        ]
    )
