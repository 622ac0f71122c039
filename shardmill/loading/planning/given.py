"""How often each row has been given, in a form that carries over to other revisions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shardmill.loading.planning.ranges import bounds_of, expand, grouped
from shardmill.loading.planning.slices import BlockSlices
from shardmill.loading.planning.subsets import Subset
from shardmill.revisions.dataset import Dataset
from shardmill.revisions.row_matching import RowMatching

_NONE = np.zeros(0, np.int32)
_ROWS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Tally:
    """The times that each row of one generation has been given.

    Block b, which starts at row `bounds[b]`, was given whole `blocks[b]` times. The ascending
    `rows` were given singly, and a row is listed once for each time. Epochs go through the blocks,
    so these are few: those of the windows that were open when a loader stopped.
    """

    bounds: np.ndarray
    blocks: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(
        cls, block_rows: np.ndarray, blocks: Sequence[np.ndarray], rows: Sequence[np.ndarray]
    ) -> "Tally":
        """Counts some blocks and some single rows, in any order."""
        bounds = bounds_of(block_rows)
        times = np.bincount(np.concatenate([_NONE, *blocks]), minlength=len(block_rows))
        single = np.concatenate([_NONE, *rows], dtype=_row_type(int(bounds[-1])))
        single.sort()
        return cls(bounds, times.astype(np.int32), single)

    @classmethod
    def sum(cls, tallies: Sequence["Tally"]) -> "Tally":
        if len(tallies) == 1:
            return tallies[0]
        rows = np.sort(np.concatenate([tally.rows for tally in tallies]), kind="stable")
        return cls(tallies[0].bounds, np.sum([tally.blocks for tally in tallies], axis=0), rows)

    def times(self, rows: np.ndarray) -> np.ndarray:
        """Returns the times that each of these rows has been given."""
        rows = rows.astype(self.rows.dtype, copy=False)  # or each search would widen `self.rows`
        singly = np.searchsorted(self.rows, rows, "right") - np.searchsorted(self.rows, rows)
        return self.blocks[np.searchsorted(self.bounds, rows, "right") - 1] + singly

    def levels(self, subset: Subset) -> Iterator["Level"]:
        """Divides a subset of the generation by the times that its rows have been given."""
        sizes = np.diff(self.bounds)
        is_whole = np.zeros(len(sizes), bool)
        if subset.chosen is None:
            is_ragged = np.diff(np.searchsorted(self.rows, self.bounds)) > 0
            is_whole = ~is_ragged & (sizes > 0)
            ragged = np.flatnonzero(is_ragged)
            some = np.array_split(ragged, sizes[ragged].sum() // _ROWS_AT_ONCE + 1)
            lots = (expand(self.bounds[blocks], sizes[blocks]) for blocks in some)
        else:
            lots = (
                rows for rows in np.array_split(subset.chosen, subset.size // _ROWS_AT_ONCE + 1)
            )
        by_level = defaultdict(list)
        for rows in lots:
            times = self.times(rows)
            for level in np.flatnonzero(np.bincount(times)).tolist():
                by_level[level].append(rows[times == level].astype(self.rows.dtype))
        # Single rows come first, as in stored order they are the rest of the block that was begun.
        for level in sorted(by_level):
            yield Level(level, replace(subset, chosen=np.concatenate(by_level.pop(level))))
        for level in np.unique(self.blocks[is_whole]).tolist():
            yield Level(level, subset, is_whole & (self.blocks == level))


@dataclass(frozen=True)
class Level:
    """Rows that have all been given `times` times: a subset, or the `blocks` of it that are set."""

    times: int
    subset: Subset
    blocks: np.ndarray | None = None

    @property
    def block_rows(self) -> np.ndarray:
        rows = self.subset.block_rows
        return rows if self.blocks is None else rows * self.blocks

    @property
    def size(self) -> int:
        return self.subset.size if self.blocks is None else int(self.block_rows.sum(dtype=np.int64))


@dataclass(frozen=True)
class Given:
    """The rows that have been given, each counted in the revision that it was read from."""

    _records: tuple["_Record", ...] = ()
    _levels: dict[Subset, list[Level]] = field(default_factory=dict)

    @classmethod
    def every_row(cls, parts: Iterable[tuple[Dataset, Subset]]) -> "Given":
        """Counts each row of some subsets, each of which comes with its dataset."""
        tallies: dict[Dataset, dict[int, Tally]] = defaultdict(dict)
        for data, subset in parts:
            g = subset.generation
            sizes = data.reader.blocks(g)["rows"]
            if subset.chosen is None:
                tally = Tally.of(sizes, [np.arange(len(sizes))], [])
            else:
                tally = Tally.of(sizes, [], [subset.chosen])
            own = tallies[data]
            own[g] = Tally.sum([own[g], tally]) if g in own else tally
        return cls(tuple(_Record(*item) for item in tallies.items()))

    def plus(
        self, datasets: Sequence[Dataset], subsets: Sequence[Subset], lots: Iterable[BlockSlices]
    ) -> "Given":
        """Adds some slices. Those of component i are of `subsets[i]`, which is of `datasets[i]`."""
        blocks, rows = defaultdict(list), defaultdict(list)
        for slices in lots:
            for component, which in slices.by_component():
                key = datasets[component], subsets[component].generation
                whole, single = _blocks_and_rows(subsets[component], slices[which])
                blocks[key].append(whole)
                rows[key].append(single)
        tallies: dict[Dataset, dict[int, Tally]] = defaultdict(dict)
        for data, g in blocks:
            block_rows = data.reader.blocks(g)["rows"]
            tallies[data][g] = Tally.of(block_rows, blocks[data, g], rows.pop((data, g)))
        return Given((*self._records, *(_Record(*item) for item in tallies.items())))

    def tally(self, data: Dataset, g: int) -> Tally | None:
        """Returns the tally of one of a dataset's generations, unless none of it was given."""
        carried = (record.carried_to(data) for record in self._records)
        found = [tallies[g] for tallies in carried if g in tallies]
        return Tally.sum(found) if found else None

    def levels(self, data: Dataset, subset: Subset) -> list[Level]:
        """Divides one of a dataset's subsets by the times that its rows have been given."""
        if subset not in self._levels:
            tally = self.tally(data, subset.generation)
            self._levels[subset] = list(tally.levels(subset)) if tally else [Level(0, subset)]
        return self._levels[subset]


@dataclass(frozen=True)
class _Record:
    """The tallies of some generations of one dataset's split."""

    data: Dataset
    tallies: dict[int, Tally]
    _carried: dict[tuple[str, str], dict[int, Tally]] = field(default_factory=dict)

    def carried_to(self, other: Dataset) -> dict[int, Tally]:
        """Returns the tallies of the same rows in another dataset."""
        if other.split != self.data.split:
            return {}
        if other.revision == self.data.revision:
            return self.tallies
        key = other.repository.name, other.revision
        if key not in self._carried:
            self._carried[key] = self._matched(other)
        return self._carried[key]

    def _matched(self, other: Dataset) -> dict[int, Tally]:
        matching = RowMatching(self.data.reader, other.reader, other.view.cache)
        found = {g: self.tallies[old] for g, old in matching.shared.items() if old in self.tallies}
        # Two projects' keys may well be equal, and say nothing about each other.
        is_related = other.repository.name == self.data.repository.name
        lost, made = matching.unshared
        if not (is_related and made and self.tallies.keys() & lost):
            return found
        old_firsts, new_firsts = self.data.view.first_ids, other.view.first_ids
        given = [_NONE]
        for old_ids, new_ids in matching.pairs():
            for g, which in grouped(np.searchsorted(old_firsts, old_ids, "right") - 1):
                if g in self.tallies:
                    times = self.tallies[g].times(old_ids[which] - old_firsts[g])
                    given.append(np.repeat(new_ids[which], times))
        ids = np.concatenate(given)
        for g in made:
            rows = ids[(new_firsts[g] <= ids) & (ids < new_firsts[g + 1])] - new_firsts[g]
            found[g] = Tally.of(other.reader.blocks(g)["rows"], [], [rows])
        return found


def _blocks_and_rows(subset: Subset, slices: BlockSlices) -> tuple[np.ndarray, np.ndarray]:
    """Returns the stored blocks that some slices hold whole, and the stored rows of the others."""
    is_whole = np.zeros(len(slices), bool)
    if subset.chosen is None:
        is_whole = slices.rows == subset.block_rows[slices.block]
    rows = subset.stored(expand(slices.start[~is_whole], slices.rows[~is_whole]))
    stored = subset.reader.generations[subset.generation].rows
    return slices.block[is_whole], rows.astype(_row_type(stored))


def _row_type(rows: int) -> type[np.signedinteger]:
    return np.int32 if rows < 2**31 else np.int64
