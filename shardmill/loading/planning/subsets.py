"""Subsets: the rows that a view has in one generation, for planning and for reading."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, reduce
from itertools import accumulate
from math import floor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.compute.buckets import make_buckets
from shardmill.compute.take import taker
from shardmill.formats.index_files import measured_columns
from shardmill.loading.planning.batching import Batching
from shardmill.loading.planning.ranges import bounds_of, expand
from shardmill.loading.planning.slices import BlockSlices, Component, Measure, in_stored_order
from shardmill.revisions.chosen_rows import read_groups
from shardmill.revisions.reader import Room, SplitReader
from shardmill.revisions.split_index import Lengths, generation_buckets

# Where rows are repeated, a block that would grow more than this many times is read more than
# once. Its few rare rows would otherwise fill a window, and be absent from the others.
_MOST_GROWTH = 4
_MOST_MARKS = 1 << 14


@dataclass(frozen=True, eq=False)
class Subset:
    """The rows that a view has in one generation.

    Row i is row `chosen[i]` of the generation or, without `chosen`, row i. `chosen` ascends, and
    may repeat a row. The generation's first row has the id `first_id`.
    """

    reader: SplitReader
    generation: int
    first_id: int
    chosen: np.ndarray | None = None

    @property
    def size(self) -> int:
        stored = self.reader.generations[self.generation].rows
        return stored if self.chosen is None else len(self.chosen)

    @property
    def subsets(self) -> list["Subset"]:
        """The subsets that it draws from, as a population."""
        return [self]

    @property
    def block_rows(self) -> np.ndarray:
        return self._blocks[0]

    @cached_property
    def block_tokens(self) -> np.ndarray:
        slices = in_stored_order([Component(*self._blocks)])
        tokens = np.zeros(len(self.block_rows), np.int64)
        tokens[slices.block] = slices.totals([self.measure()])
        return tokens

    def stored(self, rows: np.ndarray) -> np.ndarray:
        """Returns these rows' positions in the generation."""
        return rows if self.chosen is None else self.chosen[rows]

    def ids(self, rows: np.ndarray) -> np.ndarray:
        return self.stored(rows) + np.int64(self.first_id)

    def measure(self, columns: Sequence[str] | None = None) -> Measure:
        """Returns the measure of a row's longest sequence in `columns`, or in those indexed."""
        names = columns or measured_columns(self.reader.manifest)
        mapped = [Lengths(self.reader, self.generation, name) for name in names]
        return lambda rows: reduce(
            np.maximum, (lengths[self.stored(rows)].astype(np.int64) for lengths in mapped)
        )

    def read(
        self, slices: BlockSlices, columns: Sequence[str], room: Room | None = None
    ) -> list[pa.RecordBatch]:
        """Reads the rows of some of its slices, as one record batch for each slice."""
        if self.chosen is None:
            ids, places = np.unique(slices.block, return_inverse=True)
            found = self.reader.read_blocks(self.generation, ids.tolist(), columns, room)
            skips = slices.start - self._bounds[slices.block]
            return [
                found[place] if rows == found[place].num_rows else found[place].slice(skip, rows)
                for place, skip, rows in np.array([places, skips, slices.rows]).T.tolist()
            ]
        ranges = zip(slices.start.tolist(), slices.rows.tolist(), strict=True)
        groups = [self.chosen[start : start + rows] for start, rows in ranges]
        taken: list[pa.RecordBatch] = []
        lots = read_groups(self.reader, self.generation, self._stored_ends, groups, columns)
        for blocks, places, sizes in lots:
            taken += map(taker(blocks)(places).slice, accumulate(sizes, initial=0), sizes)
        return taken

    def component(self, batching: Batching) -> Component:
        """Describes all its rows to a plan, with as much of the index as these settings need."""
        if batching.fixed_rows:
            return Component(*self._blocks)
        lengths, buckets = self.measure(), None
        if not batching.cut:
            buckets = generation_buckets(self.reader, self.generation)
            if self.chosen is not None:
                chosen = [in_stored_order([Component(*self._blocks)]).measure([lengths])]
                buckets = make_buckets(chosen, self._blocks[0], len(buckets.edges))
        return Component(*self._blocks, buckets, lengths)

    def draws(self, first: int, rows: int) -> list["Draw"]:
        """Draws `rows` rows from row `first` on, starting again after the last."""
        return [Draw(self, first % self.size, rows)]

    @cached_property
    def tokens(self) -> int:
        if self.chosen is not None:
            return self._marks[1][-1]
        buckets = generation_buckets(self.reader, self.generation)
        return int(buckets.lengths @ buckets.counts)

    def rows_after(self, laps: Fraction) -> int:
        """Returns the rows that it has given when it has given its tokens `laps` times over."""
        if not self.tokens:
            return floor(laps * self.size)
        whole, rest = divmod(floor(laps * self.tokens), self.tokens)
        rows, before = self._marks
        at = bisect_right(before, rest) - 1
        inside = (rest - before[at]) * (rows[at + 1] - rows[at]) // (before[at + 1] - before[at])
        return whole * self.size + rows[at] + inside

    @cached_property
    def _marks(self) -> tuple[list[int], list[int]]:
        """Evenly spaced rows, and the tokens before each. A small subset marks every row."""
        rows = np.append(np.arange(0, self.size, -(-self.size // _MOST_MARKS)), self.size)
        sizes = np.diff(rows)
        slices = in_stored_order([Component(sizes, sizes)])
        return rows.tolist(), bounds_of(slices.totals([self.measure()])).tolist()

    @cached_property
    def _stored_ends(self) -> np.ndarray:
        return self.reader.blocks(self.generation)["rows"].cumsum(dtype=np.int64)

    @cached_property
    def _bounds(self) -> np.ndarray:
        return bounds_of(self._blocks[0])

    @cached_property
    def _blocks(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the bytes of its blocks, each of which comes from one stored block."""
        table = self.reader.blocks(self.generation)
        if self.chosen is None:
            return table["rows"], table["decoded_size"]
        stored = np.maximum(table["rows"].astype(np.int64), 1)
        bounds = np.searchsorted(self.chosen, bounds_of(table["rows"]))
        counts = np.diff(bounds)
        copies = -(-counts // (_MOST_GROWTH * stored))
        block = np.repeat(np.arange(len(table)), copies)
        nth = expand(np.zeros_like(copies), copies)
        rows = np.diff(bounds[block] + counts[block] * nth // copies[block], append=self.size)
        sizes = table["decoded_size"][block].astype(np.int64) * rows // stored[block]
        if measured_columns(self.reader.manifest):
            # A view of the longer rows takes more memory than its share of the rows suggests.
            whole = generation_buckets(self.reader, self.generation)
            usual = int(whole.lengths @ whole.counts) / int(whole.counts.sum())
            sizes = (sizes * max(1, self.tokens / self.size / max(usual, 1))).astype(np.int64)
        return rows, sizes


class Draw(NamedTuple):
    """What one epoch takes of a subset: `rows` rows from `start` on, going round if need be.

    With `blocks`, only the rows of those that are set count. Phases come one after another.
    """

    subset: Subset
    start: int
    rows: int
    blocks: np.ndarray | None = None
    phase: int = 0


def slices_of(draws: Sequence[Draw]) -> BlockSlices:
    """Returns all the rows of some draws, in stored order."""
    return in_stored_order(
        [
            Component(*draw.subset._blocks, rows=draw.rows, start=draw.start, blocks=draw.blocks)
            for draw in draws
        ]
    )
