"""Locality-sensitive hashing, which finds the few rows that a row need be compared with.

A signature is cut into bands. The rows that are equal in a band have one key, and form a bucket.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from shardmill.rows.near.minhash import VALUES, odd_numbers
from shardmill.rows.signatures import by_range

# A pair at the threshold shares a bucket at least this often, and one above it nearly always.
_RECALL = Fraction(9, 10)
_FACTORS = odd_numbers("bands", VALUES)


class Bands:
    """The widest bands that suit a threshold, and one more that is the whole signature."""

    def __init__(self, near: float) -> None:
        def recall(width: int) -> Fraction:
            return 1 - (1 - Fraction(near) ** width) ** (VALUES // width)

        self._width = max(width for width in range(1, VALUES + 1) if recall(width) >= _RECALL)
        self.count = VALUES // self._width + 1

    def keys(self, signatures: np.ndarray) -> np.ndarray:
        """Each row's key in each band, as uint64 [rows, bands]."""
        terms = signatures * _FACTORS
        banded = terms[:, : VALUES - VALUES % self._width].reshape(len(terms), -1, self._width)
        return np.column_stack([banded.sum(axis=2), ~terms.sum(axis=1)])


def find_shared_keys(keys: Iterable[np.ndarray], folder: Path, memory: int) -> np.ndarray:
    """The keys that occur more than once, sorted, and mapped from a file in `folder`."""
    paths = []
    for number, run in enumerate(_sorted_runs(keys, memory // 4)):
        # Two copies tell as much as a million, which would all fall into one range.
        is_needed = np.ones(len(run), bool)
        is_needed[2:] = run[2:] != run[:-2]
        paths.append(folder / f"keys-{number}")
        paths[-1].write_bytes(run[is_needed].astype("<u8", copy=False).data)
    with (target := folder / "shared-keys").open("wb") as out:
        for slices in by_range(paths, memory, width=1):
            merged = np.concatenate(slices).ravel()
            merged.sort(kind="stable")  # which merges the runs
            is_repeat = np.concatenate([[False], merged[1:] == merged[:-1]])
            is_second = is_repeat[1:] & ~is_repeat[:-1]
            out.write(merged[1:][is_second].data)
    for path in paths:
        path.unlink()
    if not target.stat().st_size:
        return np.empty(0, np.uint64)
    return np.asarray(np.memmap(target, "<u8", "r"))


def _sorted_runs(keys: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    held, held_bytes = [], 0
    for block in keys:
        held.append(block.ravel())
        held_bytes += block.nbytes
        if held_bytes >= size:
            yield np.sort(np.concatenate(held))
            held, held_bytes = [], 0
    if held:
        yield np.sort(np.concatenate(held))


def buckets_of(keys: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """The place of each key among the shared ones, or -1 if no other row has it."""
    flat = keys.ravel()
    order = flat.argsort()  # so that the file is searched from its start to its end
    places = np.empty(len(flat), np.int64)
    places[order] = shared.searchsorted(flat[order]).clip(max=len(shared) - 1)
    return np.where(shared[places] == flat, places, -1).reshape(keys.shape)
