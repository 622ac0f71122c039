"""Which row of one revision's split is which row of another's."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, starmap
from pathlib import Path
from typing import Self

import numpy as np

from shardmill.formats.manifest import Generation, Manifest, Split
from shardmill.revisions.cache import Cache
from shardmill.revisions.reader import SplitReader
from shardmill.revisions.revision import Revision
from shardmill.revisions.row_identity import HASHES, RowHashes, combined, shared_key

_RECORD = np.dtype([*HASHES.descr, ("id", "<i8")])
_ROWS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Matches:
    """Some row ids. The row `old[i]` became `new[i]`, with other values if `is_changed[i]`."""

    old: np.ndarray
    new: np.ndarray
    is_changed: np.ndarray
    removed: np.ndarray
    added: np.ndarray


@dataclass(frozen=True)
class RowMatching:
    """The rows of `old` and `new`, paired one to one by their identities.

    Of the rows that share an identity, those with equal values pair first, and then those from one
    place. Values are compared in the columns that both revisions have. A generation that both have
    is never read.
    """

    old: SplitReader
    new: SplitReader
    cache: Cache

    @classmethod
    def of(cls, old: Revision, new: Revision, split: str) -> Self:
        """Match a split, which counts as empty in a revision that lacks it."""
        if split not in old.manifest.splits:
            return cls(_empty(old, split), new.split(split), new.objects.cache)
        later = new.split(split) if split in new.manifest.splits else _empty(new, split)
        return cls(old.split(split), later, new.objects.cache)

    @cached_property
    def key(self) -> str | None:
        return shared_key(self.old.manifest, self.new.manifest)

    @cached_property
    def shared(self) -> dict[int, int]:
        """The position in `old` of each generation that both have, by its position in `new`."""
        unused: dict[object, list[int]] = {}
        for g, generation in enumerate(self.old.generations):
            unused.setdefault(_content(self.old.manifest, generation), []).append(g)
        return {
            g: alike.pop(0)
            for g, generation in enumerate(self.new.generations)
            if (alike := unused.get(_content(self.new.manifest, generation)))
        }

    @cached_property
    def unshared(self) -> tuple[list[int], list[int]]:
        """The other generations that have rows, in `old` and in `new`."""
        old, new = enumerate(self.old.generations), enumerate(self.new.generations)
        shared_in_old = set(self.shared.values())
        return (
            [g for g, generation in old if generation.rows and g not in shared_in_old],
            [g for g, generation in new if generation.rows and g not in self.shared],
        )

    def matches(self) -> Iterator[Matches]:
        """Match the rows of the unshared generations, a bounded number at a time."""
        if not all(self.unshared):
            return self._without_partners()
        columns = sorted(self.old.manifest.columns.keys() & self.new.manifest.columns.keys())
        return starmap(_match, self._partitions(columns))

    def pairs(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The old and new ids of the same matches. It reads values only if identities repeat."""
        sides = chain.from_iterable(self._partitions(columns=[]))
        if any(len(np.unique(side["identity"])) < len(side) for side in sides):
            found = self.matches()
        else:
            found = starmap(_match, self._partitions(columns=[]))
        return ((matches.old, matches.new) for matches in found)

    def _partitions(self, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The records of some old rows, and of the new rows that could be their partners."""
        if not all(self.unshared):
            return
        sides = list(zip((self.old, self.new), self.unshared, strict=True))
        rows = sum(reader.generations[g].rows for reader, own in sides for g in own)
        with tempfile.TemporaryDirectory(prefix="shardmill-") as folder:
            parts = range(-(-rows // _ROWS_AT_ONCE))
            files = [[Path(folder, f"{side}-{part}") for part in parts] for side in ("old", "new")]
            for (reader, generations), own in zip(sides, files, strict=True):
                hasher = RowHashes(reader, self.cache, self.key, columns)
                _partition(_records(hasher, generations), own)
            for old, new in zip(*files, strict=True):
                yield np.fromfile(old, _RECORD), np.fromfile(new, _RECORD)

    def _without_partners(self) -> Iterator[Matches]:
        """The rows of generations that were only added or only removed, which takes no reading."""
        none = np.zeros(0, np.int64)
        for removed in _row_ids(self.old, self.unshared[0]):
            yield Matches(none, none, none.astype(bool), removed, none)
        for added in _row_ids(self.new, self.unshared[1]):
            yield Matches(none, none, none.astype(bool), none, added)


def _empty(revision: Revision, split: str) -> SplitReader:
    manifest = revision.manifest.model_copy(update={"splits": {split: Split(generations=())}})
    return SplitReader(manifest, split, revision.objects)


def _content(manifest: Manifest, generation: Generation) -> object:
    """What fixes a generation's rows: its blocks, and the names of the classes in them."""
    counts = sorted(generation.class_counts.items())
    return generation.blocks.md5, *(manifest.classes[name][: len(own)] for name, own in counts)


def _first_ids(reader: SplitReader) -> list[int]:
    return [0, *accumulate(generation.rows for generation in reader.generations)]


def _row_ids(reader: SplitReader, generations: Sequence[int]) -> Iterator[np.ndarray]:
    first_ids = _first_ids(reader)
    for g in generations:
        for start in range(first_ids[g], first_ids[g + 1], _ROWS_AT_ONCE):
            yield np.arange(start, min(start + _ROWS_AT_ONCE, first_ids[g + 1]))


def _records(hasher: RowHashes, generations: Sequence[int]) -> Iterator[np.ndarray]:
    """Each row's hashes and its id."""
    first_ids = _first_ids(hasher.reader)
    for g in generations:
        start = first_ids[g]
        for hashes in hasher.stretches(g):
            records = np.empty(len(hashes), _RECORD)
            records[["identity", "place", "content"]] = hashes
            records["id"] = np.arange(start, start + len(hashes))
            start += len(hashes)
            yield records


def _partition(stretches: Iterator[np.ndarray], files: Sequence[Path]) -> None:
    """Share records out among files, so that those with one identity lie in one."""
    for path in files:
        path.touch()
    for records in stretches:
        parts = records["identity"] % np.uint64(len(files))
        order = np.argsort(parts, kind="stable")
        numbers, starts = np.unique(parts[order], return_index=True)
        for number, own in zip(numbers, np.split(records[order], starts[1:]), strict=True):
            with files[number].open("ab") as file:
                file.write(own.data)


def _match(old: np.ndarray, new: np.ndarray) -> Matches:
    pairs = []
    for also_equal in ("content", "place", "identity"):
        in_old, in_new = _pair_equals(*(combined(r["identity"], r[also_equal]) for r in (old, new)))
        pairs.append((old[in_old], new[in_new]))
        old, new = np.delete(old, in_old), np.delete(new, in_new)
    before, after = map(np.concatenate, zip(*pairs, strict=True))
    is_changed = before["content"] != after["content"]
    return Matches(before["id"], after["id"], is_changed, removed=old["id"], added=new["id"])


def _pair_equals(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of equal values: the nth of a value in `a`, and its nth in `b`."""
    order_a, order_b = np.argsort(a, kind="stable"), np.argsort(b, kind="stable")
    a, b = a[order_a], b[order_b]
    places = a.searchsorted(b) + np.arange(len(b)) - b.searchsorted(b)
    has_partner = places < a.searchsorted(b, "right")
    return order_a[places[has_partner]], order_b[has_partner]
