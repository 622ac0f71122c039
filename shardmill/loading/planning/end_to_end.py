"""Rows laid end to end and cut into blocks of one length, which is what `cut=True` asks for.

Windows are then ranges of tokens, not of rows. A row that lies across a window's edge is read by
both windows, and each takes its own part, so that only the epoch's last block has padding.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardmill.loading.planning.cutting import Cut, cut_evenly
from shardmill.loading.planning.hashing import permutation
from shardmill.loading.planning.pieces import Measure, Pieces
from shardmill.loading.planning.runs import bounds_of, expand


class _Edge(NamedTuple):
    """`rows` start before it. If the last lies across it, `before` of its tokens come first."""

    rows: int
    before: int


class TokenStream:
    """A stream of pieces, counted in tokens. Piece i starts at token `bounds[i]`."""

    def __init__(self, stream: Pieces, measures: Sequence[Measure]) -> None:
        self._stream, self._measures = stream, measures
        self.bounds = bounds_of(stream.totals(measures))
        if len(stream):  # rows that are all empty still need a block
            self.bounds[-1] = max(self.bounds[-1], 1)

    def between(self, start: int, stop: int) -> Pieces:
        """The rows with a token from `start` to `stop`, and the empty rows among them."""
        if start >= stop:
            return self._stream[:0]
        first = self._edge(start)
        return self._stream.between(first.rows - bool(first.before), self._edge(stop).rows)

    def cut(self, start: int, stop: int, block: int, blocks: int, key: int | None) -> Cut:
        """Those tokens in batches of `blocks` blocks. With a `key`, the rows are shuffled."""
        stops = self.between(start, stop).measure(self._measures).astype(np.int64)
        starts, order = np.zeros_like(stops), np.arange(len(stops))
        skipped, kept = self._edge(start).before, self._edge(stop).before
        starts[0], stops[-1] = skipped, kept or stops[-1]
        if key is not None:
            # Rows that other windows share stay at the ends, so a row is only cut where a block is.
            whole = order[bool(skipped) : len(order) - bool(kept)]
            whole[:] = whole[permutation(key, len(whole))]
        count = -(-(stop - start) // block)
        bounds = bounds_of((stops - starts)[order])
        first = np.minimum(bounds[:-1] // block, count - 1)
        parts = np.maximum((bounds[1:] - 1) // block - first + 1, 1)
        nth, in_block = np.repeat(np.arange(len(order)), parts), expand(first, parts)
        trims = np.stack(
            [
                np.maximum(in_block * block, bounds[nth]),
                np.minimum((in_block + 1) * block, bounds[nth + 1]),
            ],
            axis=1,
        )
        trims += (starts[order] - bounds[:-1])[nth, None]
        packs = np.searchsorted(in_block, np.arange(count + 1))
        return cut_evenly(order[nth], blocks, packs=packs, trims=trims)

    def _edge(self, token: int) -> _Edge:
        if token == 0:
            return _Edge(0, 0)
        if token == self.bounds[-1]:
            return _Edge(int(self._stream.bounds[-1]), 0)
        piece = int(np.searchsorted(self.bounds, token)) - 1
        lengths = self._stream[piece : piece + 1].measure(self._measures)
        bounds = self.bounds[piece] + bounds_of(lengths)
        rows = int(np.searchsorted(bounds, token))
        before = 0 if bounds[rows] == token else token - int(bounds[rows - 1])
        return _Edge(int(self._stream.bounds[piece]) + rows, before)
