"""Files of signatures, which are read a part at a time to bound memory.

A record is some uint64, of which the last is the origin of its row. Most kinds have a 128-bit hash
before it, and are sorted by that. Corpus steps sign rows, and a holdout signs their groups. The
stored format calls these files fingerprints.
"""

import itertools
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import xxhash

from shardmill.compute.sorting import KEY_SPACE, ROUGH_GRAIN, sort_by_key, sort_roughly

# Followed by a split's name, this is the kind of the signatures of a holdout's groups there.
GROUPS = "groups-"
# After a corpus step's kind, this makes the kind for the rows that a holdout takes from train.
HELD_OUT = "-held-out"
MINHASH = "minhash"
# After row steps, an origin counts the rows that they gave. This kind has the shards' origins.
SOURCE_ORIGINS = "origins"
# The kinds whose records stay in the order of their rows, and the uint64 in a record of each.
WIDTHS = {MINHASH: 33, MINHASH + HELD_OUT: 33, SOURCE_ORIGINS: 2}
_COPIED_ROWS = 4096


def write_signatures(path: Path, records: np.ndarray, kind: str) -> int:
    """Store some of a job's records, roughly sorted if their kind is, and return their checksum."""
    if kind not in WIDTHS:
        records = records.take(sort_roughly(np.ascontiguousarray(records[:, 0])), axis=0)
    records = records.astype("<u8", copy=False)
    path.write_bytes(records.data)
    return xxhash.xxh3_64_intdigest(records.data)


def merge_signatures(paths: Sequence[Path], target: Path, memory: int, kind: str) -> None:
    """Write one file, whose bytes do not depend on how the records were divided among `paths`."""
    with target.open("wb") as out:
        if kind in WIDTHS:
            out.writelines(records.data for records in in_row_order(paths, kind, _COPIED_ROWS))
            return
        for slices in by_range(paths, memory):
            records = np.concatenate(slices)
            records = records.take(sort_by_key(*records.T), axis=0)
            out.write((records[is_first(records)] if kind.startswith(GROUPS) else records).data)


def in_row_order(paths: Sequence[Path], kind: str, rows: int) -> Iterator[np.ndarray]:
    """A generation's records of a kind in `WIDTHS`, at most `rows` at a time."""
    width = WIDTHS[kind]
    for path in sorted(paths, key=lambda path: int(np.fromfile(path, "<u8", width)[-1])):
        with path.open("rb") as file:
            while content := file.read(8 * width * rows):
                yield np.frombuffer(content, "<u8").reshape(-1, width)


def source_origins(files: Mapping[str, Sequence[Path]], origins: np.ndarray) -> np.ndarray:
    """The origins that a generation's shards have for these origins of its signatures.

    `files` are its signatures by kind. Without row steps, the two are the same. A generation that
    0.2.0 built with row steps has no SOURCE_ORIGINS, so its rows must be read again to tell.
    """
    found, order = origins.copy(), origins.argsort()
    wanted = origins[order]
    for records in in_row_order(files.get(SOURCE_ORIGINS, ()), SOURCE_ORIGINS, _COPIED_ROWS):
        stored, signed = records.T
        own = slice(wanted.searchsorted(signed[0]), wanted.searchsorted(signed[-1], "right"))
        found[order[own]] = stored[signed.searchsorted(wanted[own])]
    return found


def find_parted_group(sides: Sequence[tuple[int, Path]], memory: int) -> list[tuple[int, int]]:
    """Two rows, each as its file's place in `sides` and its origin, of a group on two sides."""
    numbers = np.array([side for side, _ in sides])
    for slices in by_range([path for _, path in sides], memory):
        records, owners = find_repeats(slices, range(len(sides)))
        parted = ~is_first(records) & (numbers[owners] != np.roll(numbers[owners], 1))
        for place in np.flatnonzero(parted)[:1]:
            return [(int(owners[p]), int(records[p, 2])) for p in (place - 1, place)]
    return []


def by_range(paths: Sequence[Path], memory: int, width: int = 3) -> Iterator[list[np.ndarray]]:
    """Each file's records, for one range of signatures after another."""
    if not paths:
        return
    parts = 4 * sum(path.stat().st_size for path in paths) // memory + 1
    bounds = {KEY_SPACE * part // parts // ROUGH_GRAIN * ROUGH_GRAIN for part in range(parts + 1)}
    for low, high in itertools.pairwise(sorted(bounds)):
        yield [_between(path, low, high, width) for path in paths]


def _between(path: Path, low: int, high: int, width: int) -> np.ndarray:
    records = np.memmap(path, "<u8", "r").reshape(-1, width)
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
