"""Equal rows and parted groups, found from fingerprints a range at a time to bound memory."""

import itertools
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import xxhash

# The kinds of fingerprints: of rows, for dedup, and of the groups in the split named after this.
ROWS, GROUPS = "rows", "groups-"


def write_fingerprints(path: Path, records: np.ndarray) -> int:
    """Store uint64 [rows, 3] of fingerprint and origin, sorted. Returns a checksum."""
    records = records[np.argsort(records[:, 0])].astype("<u8", copy=False)
    path.write_bytes(records.data)
    return xxhash.xxh3_64_intdigest(records.data)


def merge_fingerprints(paths: Sequence[Path], target: Path, memory: int, *, distinct: bool) -> None:
    """One file, whose bytes do not depend on how its records were divided among `paths`."""
    with target.open("wb") as out:
        for slices in _by_range(paths, memory):
            records = np.concatenate(slices, axis=1)
            order = np.argsort(records[0])
            tied = np.sort(_sharing_first_word(records[0, order]))
            order[tied] = order[tied][np.lexsort(records[::-1, order[tied]])]
            records = records[:, order]
            out.write(np.ascontiguousarray(records.T[_is_new(records) | (not distinct)]).data)


def find_parted(sides: Sequence[tuple[int, Path]], memory: int) -> list[tuple[int, int]]:
    """Two rows, each as its file's place in `sides` and its origin, of a group on two sides."""
    numbers = np.array([side for side, _ in sides])
    for slices in _by_range([path for _, path in sides], memory):
        records, owners = _repeated(slices, range(len(sides)))
        parted = ~_is_new(records) & (numbers[owners] != np.roll(numbers[owners], 1))
        for place in np.flatnonzero(parted)[:1]:
            return [(int(owners[p]), int(records[2, p])) for p in (place - 1, place)]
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
            dropped[owner].append(records[2, is_copy & (owners == owner)])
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
    for part in range(parts if paths else 0):
        low, last = np.uint64(2**64 * part // parts), np.uint64(2**64 * (part + 1) // parts - 1)
        yield [_between(path, low, last) for path in paths]


def _between(path: Path, low: np.uint64, last: np.uint64) -> np.ndarray:
    records = np.memmap(path, "<u8", "r").reshape(-1, 3)
    start, stop = bisect_left(records[:, 0], low), bisect_right(records[:, 0], last)
    return np.array(records[start:stop].T)


def _repeated(slices: list[np.ndarray], numbers: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The records that may have an equal, in order, and the number of the slice of each."""
    records = np.concatenate(slices, axis=1)
    repeated = _sharing_first_word(records[0])
    owners = np.repeat(numbers, [part.shape[1] for part in slices])[repeated]
    records = records[:, repeated]
    order = np.lexsort((records[2], owners, records[1], records[0]))
    return records[:, order], owners[order]


def _is_new(records: np.ndarray) -> np.ndarray:
    is_new = np.ones(records.shape[1], bool)
    is_new[1:] = (records[:2, 1:] != records[:2, :-1]).any(axis=0)
    return is_new


def _sharing_first_word(words: np.ndarray) -> np.ndarray:
    order = np.argsort(words)
    same = np.flatnonzero(np.diff(words[order]) == 0)
    return order[np.union1d(same, same + 1)]
