"""Files of signatures, which are read a range at a time to bound memory.

A record is three uint64: a 128-bit signature, and the origin of its row. Corpus steps sign rows,
and a holdout signs their groups. The stored format calls these files fingerprints.
"""

import itertools
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import xxhash

from shardmill.compute.sorting import KEY_SPACE, ROUGH_GRAIN, sort_by_key, sort_roughly

# Followed by a split's name, this is the kind of the signatures of a holdout's groups there.
GROUPS = "groups-"
# After a corpus step's kind, this makes the kind for the rows that a holdout takes from train.
HELD_OUT = "-held-out"


def write_signatures(path: Path, records: np.ndarray) -> int:
    """Store records, roughly sorted, and return their checksum."""
    records = records.take(sort_roughly(np.ascontiguousarray(records[:, 0])), axis=0)
    records = records.astype("<u8", copy=False)
    path.write_bytes(records.data)
    return xxhash.xxh3_64_intdigest(records.data)


def merge_signatures(paths: Sequence[Path], target: Path, memory: int, *, distinct: bool) -> None:
    """Write one file, whose bytes do not depend on how the records were divided among `paths`."""
    with target.open("wb") as out:
        for slices in by_range(paths, memory):
            records = np.concatenate(slices)
            records = records.take(sort_by_key(*records.T), axis=0)
            out.write((records[is_first(records)] if distinct else records).data)


def find_parted_group(sides: Sequence[tuple[int, Path]], memory: int) -> list[tuple[int, int]]:
    """Two rows, each as its file's place in `sides` and its origin, of a group on two sides."""
    numbers = np.array([side for side, _ in sides])
    for slices in by_range([path for _, path in sides], memory):
        records, owners = find_repeats(slices, range(len(sides)))
        parted = ~is_first(records) & (numbers[owners] != np.roll(numbers[owners], 1))
        for place in np.flatnonzero(parted)[:1]:
            return [(int(owners[p]), int(records[p, 2])) for p in (place - 1, place)]
    return []


def by_range(paths: Sequence[Path], memory: int) -> Iterator[list[np.ndarray]]:
    """Each file's records, for one range of signatures after another."""
    if not paths:
        return
    parts = 4 * sum(path.stat().st_size for path in paths) // memory + 1
    bounds = {KEY_SPACE * part // parts // ROUGH_GRAIN * ROUGH_GRAIN for part in range(parts + 1)}
    for low, high in itertools.pairwise(sorted(bounds)):
        yield [_between(path, low, high) for path in paths]


def _between(path: Path, low: int, high: int) -> np.ndarray:
    records = np.memmap(path, "<u8", "r").reshape(-1, 3)
    start, stop = (bisect_left(records[:, 0], bound, key=int) for bound in (low, high))
    return np.array(records[start:stop])


def find_repeats(slices: list[np.ndarray], numbers: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The records that may have an equal, in order, and the number of the slice of each."""
    records = np.concatenate(slices)
    owners = np.repeat(numbers, list(map(len, slices)))
    order = sort_by_key(records[:, 0], records[:, 1], owners, records[:, 2])
    same = np.flatnonzero(np.diff(records[order, 0]) == 0)
    repeated = order[np.union1d(same, same + 1)]
    return records[repeated], owners[repeated]


def is_first(records: np.ndarray) -> np.ndarray:
    """Whether each of the sorted records has another signature than the one before it."""
    is_new = np.ones(len(records), bool)
    is_new[1:] = (records[1:, :2] != records[:-1, :2]).any(axis=1)
    return is_new
