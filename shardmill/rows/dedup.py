"""`rows.dedup`, which keeps the first of a split's equal rows."""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np
from pydantic import StrictBool

from shardmill.columns.fingerprint import RowHasher, Settled, Signer
from shardmill.rows.signatures import by_range, find_repeats, is_first
from shardmill.rows.step import CorpusStep, Dropped, SignatureFiles


class Dedup(CorpusStep):
    """Exact de-duplication. A row's signature is a hash of its values."""

    Params = StrictBool
    correction = 1
    signature_kind = "rows"

    def signer(self, settled: Settled) -> Signer:
        return RowHasher(settled)

    def select(self, generations: Sequence[SignatureFiles], memory: int) -> Dropped:
        return find_duplicates(generations, memory)


def find_duplicates(generations: Sequence[SignatureFiles], memory: int) -> Dropped:
    """The later copies of each row within its split. Copies in two splits are only counted."""
    splits = list(dict.fromkeys(split for split, _ in generations))
    split_of = np.array([splits.index(split) for split, _ in generations], np.int32)
    files = [(number, path) for number, (_, paths) in enumerate(generations) for path in paths]
    dropped = [[np.empty(0, np.uint64)] for _ in generations]
    shared: Counter[tuple[str, str]] = Counter()
    for slices in by_range([path for _, path in files], memory):
        records, owners = find_repeats(slices, [number for number, _ in files])
        is_new = is_first(records)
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
    return Dropped([np.sort(np.concatenate(origins)) for origins in dropped], overlap)
