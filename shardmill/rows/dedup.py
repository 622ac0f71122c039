"""`rows.dedup`, which keeps the first of a split's equal rows, and other splits' out of train."""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np
from pydantic import StrictBool

from shardmill.columns.fingerprint import RowHasher, SettledFacts, Signer
from shardmill.rows.corpus_step import CorpusStep, Dropped, SignatureFiles
from shardmill.rows.signatures import by_range, find_repeats, is_first


class Dedup(CorpusStep):
    """Exact de-duplication. A row's signature is a hash of its values."""

    Params = StrictBool
    correction = 2
    signature_kind = "rows"

    def signer(self, settled: SettledFacts) -> Signer:
        return RowHasher(settled)

    def select(self, generations: Sequence[SignatureFiles], memory: int) -> Dropped:
        return find_duplicates(generations, memory)


def find_duplicates(generations: Sequence[SignatureFiles], memory: int) -> Dropped:
    """The later copies of each row within its split, and train's copies of other splits' rows.

    Copies in two other splits are only counted.
    """
    splits = list(dict.fromkeys(generation.split for generation in generations))
    numbered = list(enumerate(generations))
    # In the order in which copies win: other splits, rows held out of train, and train.
    ranked = [(number, g.paths) for number, g in numbered if g.split != "train"]
    ranked += [(number, g.held_out) for number, g in numbered]
    ranked += [(number, g.paths) for number, g in numbered if g.split == "train"]
    files = [(rank, path) for rank, (_, paths) in enumerate(ranked) for path in paths]
    owner_of = np.array([number for number, _ in ranked], np.int32)
    split_of = np.array([splits.index(g.split) for g in generations], np.int32)
    is_train = np.array([g.split == "train" for g in generations])
    dropped = [[np.empty(0, np.uint64)] for _ in generations]
    shared: Counter[tuple[str, str]] = Counter()
    for slices in by_range([path for _, path in files], memory):
        records, ranks = find_repeats(slices, [rank for rank, _ in files])
        is_new, owners = is_first(records), owner_of[ranks]
        sides = split_of[owners]
        is_copy = ~is_new & (is_train[owners] | (sides == np.roll(sides, 1)))
        for owner in np.unique(owners[is_copy]):
            dropped[owner].append(records[is_copy & (owners == owner), 2])
        contents, sides = np.cumsum(is_new)[~is_copy], sides[~is_copy]
        for a, b in itertools.combinations(range(len(splits)), 2):
            both = np.intersect1d(contents[sides == a], contents[sides == b])
            shared[splits[a], splits[b]] += len(both)
    overlap: dict[str, dict[str, int]] = {}
    for (first, second), count in shared.items():
        overlap.setdefault(first, {})[second] = count
    return Dropped([np.sort(np.concatenate(origins)) for origins in dropped], overlap)
