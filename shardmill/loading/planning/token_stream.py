"""Rows laid end to end and cut into packed rows of one length, as `cut=True` asks.

Windows are then ranges of tokens, not of rows. A row that lies across a window's edge is read by
both windows, and each takes its own piece, so that only the epoch's last packed row has padding.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardmill.loading.planning.hashing import permutation
from shardmill.loading.planning.partitions import Partition, partition_evenly
from shardmill.loading.planning.ranges import bounds_of, expand
from shardmill.loading.planning.slices import BlockSlices, Measure


class _Edge(NamedTuple):
    """A window's edge. `rows` rows start before it, and the last has `before` tokens there.

    `before` is 0 if no row lies across the edge.
    """

    rows: int
    before: int


class TokenStream:
    """The stream, counted in tokens. Slice i starts at token `bounds[i]`."""

    def __init__(self, stream: BlockSlices, measures: Sequence[Measure]) -> None:
        self._stream, self._measures = stream, measures
        self.bounds = bounds_of(stream.totals(measures))
        if len(stream):  # rows that are all empty still need a packed row
            self.bounds[-1] = max(self.bounds[-1], 1)

    def between(self, start: int, stop: int) -> BlockSlices:
        """Returns the rows with a token from `start` to `stop`, and the empty rows among them."""
        if start >= stop:
            return self._stream[:0]
        return self._stream.between(self.first_row(start), self.rows_begun(stop))

    def first_row(self, token: int) -> int:
        """Returns the position in the stream of the first row of a window that starts here."""
        edge = self._edge(token)
        return edge.rows - bool(edge.before)

    def rows_begun(self, token: int) -> int:
        """Returns the number of rows that start before this token."""
        return self._edge(token).rows

    def partition(
        self, start: int, stop: int, pack: int, batch_packs: int, key: int | None
    ) -> Partition:
        """Cuts those tokens into batches of `batch_packs` packed rows. A `key` shuffles rows."""
        stops = self.between(start, stop).measure(self._measures).astype(np.int64)
        starts, order = np.zeros_like(stops), np.arange(len(stops))
        skipped, kept = self._edge(start).before, self._edge(stop).before
        starts[0], stops[-1] = skipped, kept or stops[-1]
        if key is not None:
            # Rows that other windows share stay at the ends, so rows are cut only where packs end.
            whole = order[bool(skipped) : len(order) - bool(kept)]
            whole[:] = whole[permutation(key, len(whole))]
        count = -(-(stop - start) // pack)
        bounds = bounds_of((stops - starts)[order])
        first = np.minimum(bounds[:-1] // pack, count - 1)
        pieces = np.maximum((bounds[1:] - 1) // pack - first + 1, 1)
        nth, in_pack = np.repeat(np.arange(len(order)), pieces), expand(first, pieces)
        trims = np.stack(
            [
                np.maximum(in_pack * pack, bounds[nth]),
                np.minimum((in_pack + 1) * pack, bounds[nth + 1]),
            ],
            axis=1,
        )
        trims += (starts[order] - bounds[:-1])[nth, None]
        packs = np.searchsorted(in_pack, np.arange(count + 1))
        return partition_evenly(order[nth], batch_packs, packs=packs, trims=trims)

    def _edge(self, token: int) -> _Edge:
        if token == 0:
            return _Edge(0, 0)
        if token == self.bounds[-1]:
            return _Edge(int(self._stream.bounds[-1]), 0)
        position = int(np.searchsorted(self.bounds, token)) - 1
        lengths = self._stream[position : position + 1].measure(self._measures)
        bounds = self.bounds[position] + bounds_of(lengths)
        rows = int(np.searchsorted(bounds, token))
        before = 0 if bounds[rows] == token else token - int(bounds[rows - 1])
        return _Edge(int(self._stream.bounds[position]) + rows, before)
