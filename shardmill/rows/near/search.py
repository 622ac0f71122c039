"""The search for near-duplicates among all signatures, which keeps its tables on disk.

Rows are taken in the order in which they win, and one is dropped only for a row that was kept. So
no chain of small edits drops a row that is unlike all the kept ones, and no later row has a say.
"""

import math
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from shardmill.base.disk import require_space
from shardmill.rows.corpus_step import REPEAT, Dropped, SignatureFiles, in_winning_order
from shardmill.rows.near.bands import Bands, buckets_of, find_shared_keys
from shardmill.rows.near.minhash import VALUES
from shardmill.rows.signatures import MINHASH, WIDTHS, in_row_order

# A bucket remembers this many kept rows, which keeps the time linear. More share a band only
# through boilerplate, and a true pair among those shares other bands too.
_SLOTS = 8
_LEAST_MEMORY = 1_000_000
_BYTES_PER_ROW = 8000  # of a block's temporaries, at the most bands
_MAX_BLOCK_ROWS = 8192
_PURPOSE = "finding near-duplicates"


def find_near_duplicates(
    generations: Sequence[SignatureFiles], near: float, memory: int, scratch: Path
) -> Dropped:
    """The rows that are like an earlier one of their split, or in train, like another split's."""
    memory, bands = max(memory, _LEAST_MEMORY), Bands(near)
    ranked = in_winning_order(generations)
    size = sum(path.stat().st_size for _, paths in ranked for path in paths)
    rows = size // (8 * WIDTHS[MINHASH])
    require_space(scratch, 8 * bands.count * rows, _PURPOSE)
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        keys = (bands.keys(signatures) for _, signatures, _ in _blocks(ranked, memory))
        shared = find_shared_keys(keys, Path(folder), memory)
        judge = _Judge([g.split for g in generations], near, Path(folder), len(shared), rows)
        repeats = [[np.empty(0, REPEAT)] for _ in generations]
        if len(shared):
            for generation, signatures, origins in _blocks(ranked, memory):
                buckets = buckets_of(bands.keys(signatures), shared)
                repeats[generation].append(judge.repeats(generation, signatures, origins, buckets))
        return Dropped.of(repeats, judge.overlap)


def _blocks(
    ranked: Sequence[tuple[int, Sequence[Path]]], memory: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Some rows at a time, in order: their generation, their signatures and their origins."""
    rows = min(memory // _BYTES_PER_ROW, _MAX_BLOCK_ROWS)
    for generation, paths in ranked:
        for records in in_row_order(paths, MINHASH, rows):
            yield generation, records[:, :-1].view("<u2"), records[:, -1]


class _Judge:
    """Keeps or drops one row after another, and remembers the kept ones by their buckets."""

    def __init__(
        self, splits: Sequence[str], near: float, folder: Path, buckets: int, rows: int
    ) -> None:
        self._splits, self._least_equal = splits, math.ceil(near * VALUES)
        self.overlap = Counter(dict.fromkeys(combinations(dict.fromkeys(splits), 2), 0))
        # Kept rows are numbered from 1, so that 0 is a free slot.
        self._last, most = 0, min(rows, buckets * _SLOTS) + 1
        slots = np.dtype((np.min_scalar_type(most), _SLOTS))
        signature, place = np.dtype((np.uint16, VALUES)), np.dtype((np.uint64, 2))
        size = buckets * slots.itemsize + most * (signature.itemsize + place.itemsize)
        require_space(folder, size, _PURPOSE)
        self._members = _table(folder / "members", buckets + 1, slots)
        self._signatures = _table(folder / "signatures", most, signature)
        self._places = _table(folder / "places", most, place)  # generations and origins

    def repeats(
        self, generation: int, signatures: np.ndarray, origins: np.ndarray, buckets: np.ndarray
    ) -> np.ndarray:
        """Judge a generation's next rows, and list those to drop. -1 stands for no bucket."""
        split, found, is_shared = self._splits[generation], [], buckets >= 0
        for row in np.flatnonzero(is_shared.any(axis=1)).tolist():
            own = buckets[row][is_shared[row]]
            members = self._members.take(own, axis=0)
            other_splits = set()
            for equal, kept_generation, kept_origin in self._alike(signatures[row], members):
                if split in ("train", self._splits[kept_generation]):
                    found.append((origins[row], kept_generation, kept_origin, equal / VALUES))
                    break
                other_splits.add(self._splits[kept_generation])
            else:
                self.overlap.update((other, split) for other in other_splits)
                self._keep(signatures[row], (generation, origins[row]), own, members)
        return np.array(found, REPEAT)

    def _alike(self, signature: np.ndarray, members: np.ndarray) -> list[tuple[int, int, int]]:
        """For each member that is alike, closest first: its equal values, generation and origin."""
        candidates = sorted(set(members.ravel().tolist()) - {0})
        if not candidates:
            return []
        counts = (self._signatures.take(candidates, axis=0) == signature).sum(axis=1).tolist()
        alike = [
            (equal, *self._places[number].tolist())
            for equal, number in zip(counts, candidates, strict=True)
            if equal >= self._least_equal
        ]
        return sorted(alike, key=lambda match: -match[0])

    def _keep(
        self, signature: np.ndarray, place: tuple[int, int], own: np.ndarray, members: np.ndarray
    ) -> None:
        has_room = members[:, -1] == 0
        if has_room.any():
            self._last += 1
            self._members[own[has_room], members[has_room].argmin(axis=1)] = self._last
            self._signatures[self._last], self._places[self._last] = signature, place


def _table(path: Path, rows: int, row_type: np.dtype) -> np.ndarray:
    """An array of zeros in a file, which stays in memory only as far as the system has room."""
    return np.asarray(np.memmap(path, row_type.base, "w+", shape=(rows, *row_type.shape)))
