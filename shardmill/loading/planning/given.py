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

_NO_ROWS = np.zeros(0, np.int64)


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
        cls, block_rows: np.ndarray, blocks: np.ndarray = _NO_ROWS, rows: np.ndarray = _NO_ROWS
    ) -> "Tally":
        """Counts some blocks and some single rows, in any order."""
        times = np.bincount(blocks, minlength=len(block_rows)).astype(np.int32)
        return cls(bounds_of(block_rows), times, np.sort(rows.astype(np.int64, copy=False)))

    @classmethod
    def sum(cls, tallies: Sequence["Tally"]) -> "Tally":
        if len(tallies) == 1:
            return tallies[0]
        rows = np.sort(np.concatenate([tally.rows for tally in tallies]), kind="stable")
        return cls(tallies[0].bounds, np.sum([tally.blocks for tally in tallies], axis=0), rows)

    def times(self, rows: np.ndarray) -> np.ndarray:
        """Returns the times that each of these rows has been given."""
        singly = np.searchsorted(self.rows, rows, "right") - np.searchsorted(self.rows, rows)
        return self.blocks[np.searchsorted(self.bounds, rows, "right") - 1] + singly

    def levels(self, subset: Subset) -> Iterator["Level"]:
        """Divides a subset of the generation by the times that its rows have been given."""
        sizes, rows = np.diff(self.bounds), subset.chosen
        is_whole = np.zeros(len(sizes), bool)
        if rows is None:
            is_ragged = np.diff(np.searchsorted(self.rows, self.bounds)) > 0
            is_whole = ~is_ragged & (sizes > 0)
            rows = expand(self.bounds[:-1][is_ragged], sizes[is_ragged])
        # Single rows come first, as in stored order they are the rest of the block that was begun.
        times = self.times(rows)
        for level in np.flatnonzero(np.bincount(times)).tolist():
            yield Level(level, replace(subset, chosen=rows[times == level]))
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

    @classmethod
    def every_row(cls, datasets: Iterable[Dataset]) -> "Given":
        """Counts each stored row of these datasets' splits once."""
        records = []
        for data in datasets:
            sizes = (data.reader.blocks(g)["rows"] for g in range(len(data.reader.generations)))
            tallies = {g: Tally.of(rows, np.arange(len(rows))) for g, rows in enumerate(sizes)}
            records.append(_Record(data, tallies))
        return cls(tuple(records))

    def plus(
        self, datasets: Sequence[Dataset], subsets: Sequence[Subset], lots: Iterable[BlockSlices]
    ) -> "Given":
        """Adds some slices. Those of component i are of `subsets[i]`, which is of `datasets[i]`."""
        found: dict[Dataset, dict[int, list[Tally]]] = defaultdict(lambda: defaultdict(list))
        for slices in lots:
            for component, which in slices.by_component():
                data, subset = datasets[component], subsets[component]
                found[data][subset.generation].append(_tally_of(subset, slices[which]))
        records = (_Record(data, _summed(tallies)) for data, tallies in found.items())
        return Given((*self._records, *records))

    def tallies(self, data: Dataset) -> dict[int, Tally]:
        """Returns the tally of each generation of a dataset's split of which any row was given."""
        found = defaultdict(list)
        for record in self._records:
            for g, tally in record.carried_to(data).items():
                found[g].append(tally)
        return _summed(found)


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
        given = [_NO_ROWS]
        for matches in matching.matches():
            for g, which in grouped(np.searchsorted(old_firsts, matches.old, "right") - 1):
                if g in self.tallies:
                    times = self.tallies[g].times(matches.old[which] - old_firsts[g])
                    given.append(np.repeat(matches.new[which], times))
        ids = np.concatenate(given)
        for g in made:
            rows = ids[(new_firsts[g] <= ids) & (ids < new_firsts[g + 1])] - new_firsts[g]
            found[g] = Tally.of(other.reader.blocks(g)["rows"], rows=rows)
        return found


def _tally_of(subset: Subset, slices: BlockSlices) -> Tally:
    block_rows = subset.reader.blocks(subset.generation)["rows"]
    is_whole = np.zeros(len(slices), bool)
    if subset.chosen is None:
        is_whole = slices.rows == block_rows[slices.block]
    rows = expand(slices.start[~is_whole], slices.rows[~is_whole])
    return Tally.of(block_rows, slices.block[is_whole], subset.stored(rows))


def _summed(tallies: dict[int, list[Tally]]) -> dict[int, Tally]:
    return {g: Tally.sum(several) for g, several in tallies.items()}
