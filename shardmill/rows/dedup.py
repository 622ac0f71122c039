"""`rows.dedup`, which keeps the first of a split's duplicates, and other splits' out of train."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, WrapValidator

from shardmill.base.errors import Error, suggest
from shardmill.base.values import Value
from shardmill.columns.fingerprint import RowHasher, SettledFacts, Signer
from shardmill.readers.column_names import fold
from shardmill.rows.corpus_step import (
    REPEAT,
    CorpusStep,
    Dropped,
    SignatureFiles,
    in_winning_order,
)
from shardmill.rows.near.minhash import MinHasher
from shardmill.rows.near.search import find_near_duplicates
from shardmill.rows.signatures import MINHASH, by_range, find_repeats, is_first


class DedupKeys(Value):
    """The columns to compare, which by default are the stored ones, and how alike rows must be."""

    by: Annotated[
        tuple[Annotated[str, Field(min_length=1)], ...],
        BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
        Field(min_length=1),
        AfterValidator(lambda names: tuple(sorted(set(names)))),
    ] = ()
    # Below this, bands are too narrow to tell rows apart in a large corpus.
    near: Annotated[float, Field(strict=True, ge=0.3, le=1)] | None = None


def _flag_or_keys(value: object, as_keys: Callable[[object], DedupKeys]) -> bool | DedupKeys:
    if isinstance(value, bool):
        return value
    if not isinstance(value, dict | DedupKeys):
        raise ValueError(
            f"found {value!r}, but it should be true, false or {{by: ..., near: ...}}."
        )
    keys = as_keys(value)
    return keys if keys.by or keys.near else True


def without_threshold(given: bool | DedupKeys | None) -> bool | DedupKeys | None:
    """The part of `dedup` that signatures depend on. They serve every value of `near`."""
    if isinstance(given, DedupKeys) and given.near:
        return given.model_copy(update={"near": 1.0})
    return given


class Dedup(CorpusStep):
    """De-duplication. A row's signature is a hash of its values or, with `near`, a MinHash."""

    Params = Annotated[DedupKeys, WrapValidator(_flag_or_keys)]
    correction = 2

    @property
    def _keys(self) -> DedupKeys:
        return self.params if isinstance(self.params, DedupKeys) else DedupKeys()

    @property
    def signature_kind(self) -> str:
        return MINHASH if self._keys.near else "rows"

    @property
    def expansion(self) -> int:
        return 4 if self._keys.near else 1

    def columns_read(self) -> Sequence[tuple[str, str]]:
        return [(f"{self.name}.by", name) for name in self._keys.by]

    def check_columns(self, source: str, names: Collection[str]) -> None:
        known = set(map(fold, [*names, *self.context.columns]))
        for name in self._keys.by:
            if fold(name) not in known:
                raise Error(
                    f"{self.name}.by: {source} has no column {name!r}. {suggest(name, names)} If "
                    "only some rows have it, declare it under `columns`."
                )

    def signer(self, settled: SettledFacts) -> Signer:
        exact = RowHasher(settled, self._keys.by)
        return MinHasher(exact) if self._keys.near else exact

    def select(self, generations: Sequence[SignatureFiles], memory: int, scratch: Path) -> Dropped:
        if near := self._keys.near:
            return find_near_duplicates(generations, near, memory, scratch)
        return find_duplicates(generations, memory)


def find_duplicates(generations: Sequence[SignatureFiles], memory: int) -> Dropped:
    """The later copies of each row within its split, and train's copies of other splits' rows.

    Copies in two other splits are only counted.
    """
    splits = list(dict.fromkeys(generation.split for generation in generations))
    ranked = in_winning_order(generations)
    files = [(rank, path) for rank, (_, paths) in enumerate(ranked) for path in paths]
    owner_of = np.array([number for number, _ in ranked], np.int32)
    split_of = np.array([splits.index(g.split) for g in generations], np.int32)
    is_train = np.array([g.split == "train" for g in generations])
    dropped = [[np.empty(0, REPEAT)] for _ in generations]
    shared: Counter[tuple[str, str]] = Counter()
    for slices in by_range([path for _, path in files], memory):
        records, ranks = find_repeats(slices, [rank for rank, _ in files])
        is_new, owners = is_first(records), owner_of[ranks]
        sides = split_of[owners]
        is_copy = ~is_new & (is_train[owners] | (sides == np.roll(sides, 1)))
        copies, kept = np.flatnonzero(is_copy), np.flatnonzero(~is_copy)
        winners = kept[kept.searchsorted(copies) - 1]
        fields = [records[copies, 2], owners[winners], records[winners, 2], np.ones(len(copies))]
        repeats = np.asarray(np.rec.fromarrays(fields, REPEAT))
        for owner in np.unique(owners[copies]):
            dropped[owner].append(repeats[owners[copies] == owner])
        contents, sides = np.cumsum(is_new)[~is_copy], sides[~is_copy]
        for a, b in itertools.combinations(range(len(splits)), 2):
            both = np.intersect1d(contents[sides == a], contents[sides == b])
            shared[splits[a], splits[b]] += len(both)
    return Dropped.of(dropped, shared)
