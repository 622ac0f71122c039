"""Equal rows and parted groups, found from fingerprints a range at a time to bound memory."""

import itertools
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import xxhash

from shardmill.shards.order import KEY_SPACE, ROUGH_GRAIN, sort_by_key, sort_roughly

# The kinds of fingerprints: of rows, for dedup, and of the groups in the split named after this.
ROWS, GROUPS = "rows", "groups-"


def write_fingerprints(path: Path, records: np.ndarray) -> int:
    """Store uint64 [rows, 3] of fingerprint and origin, roughly sorted. Returns a checksum."""
    records = records.take(sort_roughly(np.ascontiguousarray(records[:, 0])), axis=0)
    records = records.astype("<u8", copy=False)
    path.write_bytes(records.data)
    return xxhash.xxh3_64_intdigest(records.data)


def merge_fingerprints(paths: Sequence[Path], target: Path, memory: int, *, distinct: bool) -> None:
    """One file, whose bytes do not depend on how its records were divided among `paths`."""
    with target.open("wb") as out:
        for slices in _by_range(paths, memory):
            records = np.concatenate(slices)
            records = records.take(sort_by_key(*records.T), axis=0)
            out.write((records[_is_new(records)] if distinct else records).data)


def find_parted(sides: Sequence[tuple[int, Path]], memory: int) -> list[tuple[int, int]]:
    """Two rows, each as its file's place in `sides` and its origin, of a group on two sides."""
    numbers = np.array([side for side, _ in sides])
    for slices in _by_range([path for _, path in sides], memory):
        records, owners = _repeated(slices, range(len(sides)))
        parted = ~_is_new(records) & (numbers[owners] != np.roll(numbers[owners], 1))
        for place in np.flatnonzero(parted)[:1]:
            return [(int(owners[p]), int(records[p, 2])) for p in (place - 1, place)]
    return []


def find_duplicates(
    generations: Sequence[tuple[str, Sequence[Path]]], memory: int
) -> tuple[list[np.ndarray], dict[str, dict[str, int]]]:
    """Each generation's sorted origins to drop, and the rows that each pair of splits shares.

    `generations` gives a split and its fingerprint files, in order: the first copy is kept.
    """
    splits = list(dict.fromkeys(split for split, _ in generations))
    split_of = np.array([splits.index(split) for split, _ in generations], np.int32)
    files = [(number, path) for number, (_, paths) in enumerate(generations) for path in paths]
    dropped = [[np.empty(0, np.uint64)] for _ in generations]
    shared: Counter[tuple[str, str]] = Counter()
    for slices in _by_range([path for _, path in files], memory):
        records, owners = _repeated(slices, [number for number, _ in files])
        is_new = _is_new(records)
        sides = split_of[owners]
        is_copy = ~is_new & (sides == np.roll(sides, 1))
        for owner in np.unique(owners[is_copy]):
            dropped[owner].append(records[is_copy & (owners == owner), 2])
        contents = np.cumsum(is_new)
        for a, b in itertools.combinations(range(len(splits)), 2):
            both = np.intersect1d(contents[sides == a], contents[sides == b])
            shared[splits[a], splits[b]] += len(both)
    overlap: dict[str, dict[str, int]] = {}
    for (first, second), count in shared.items():
        overlap.setdefault(first, {})[second] = count
    return [np.sort(np.concatenate(origins)) for origins in dropped], overlap


def _by_range(paths: Sequence[Path], memory: int) -> Iterator[list[np.ndarray]]:
    """Each file's records, for one range of fingerprints after another."""
    parts = 4 * sum(path.stat().st_size for path in paths) // memory + 1
    bounds = {KEY_SPACE * part // parts // ROUGH_GRAIN * ROUGH_GRAIN for part in range(parts + 1)}
    for low, high in itertools.pairwise(sorted(bounds) if paths else ()):
        yield [_between(path, low, high) for path in paths]


def _between(path: Path, low: int, high: int) -> np.ndarray:
    records = np.memmap(path, "<u8", "r").reshape(-1, 3)
    start, stop = (bisect_left(records[:, 0], bound, key=int) for bound in (low, high))
    return np.array(records[start:stop])


def _repeated(slices: list[np.ndarray], numbers: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The records that may have an equal, in order, and the number of the slice of each."""
    records = np.concatenate(slices)
    owners = np.repeat(numbers, list(map(len, slices)))
    order = sort_by_key(records[:, 0], records[:, 1], owners, records[:, 2])
    same = np.flatnonzero(np.diff(records[order, 0]) == 0)
    repeated = order[np.union1d(same, same + 1)]
    return records[repeated], owners[repeated]


def _is_new(records: np.ndarray) -> np.ndarray:
    is_new = np.ones(len(records), bool)
    is_new[1:] = (records[1:, :2] != records[:-1, :2]).any(axis=1)
    return is_new
