"""The interface of a corpus step, which drops rows for what other rows hold, as `dedup.py` does."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from shardmill.columns.fingerprint import SettledFacts, Signer
from shardmill.rows.signatures import HELD_OUT
from shardmill.rows.step import Step


class SignatureFiles(NamedTuple):
    """The files of one generation's signatures (see `signatures.py`), and its sources' split.

    Those of the rows that a holdout takes from train are in `held_out`, and not in `paths`.
    """

    split: str
    paths: Sequence[Path]
    held_out: Sequence[Path] = ()


class Dropped(NamedTuple):
    """Each generation's sorted origins to leave out, and how many rows any two splits share."""

    origins: list[np.ndarray]
    overlap: dict[str, dict[str, int]]


class CorpusStep(Step):
    """A step that sees a signature for each row, then all signatures, and gives the rows to drop.

    Signatures are stored with their generation, so a later build does not read its rows again.
    """

    # Names the stored files of its signatures.
    signature_kind: ClassVar[str]

    @abstractmethod
    def signer(self, settled: SettledFacts) -> Signer:
        """What gives one job's rows their signatures, after the row steps."""

    @abstractmethod
    def select(self, generations: Sequence[SignatureFiles], memory: int) -> Dropped:
        """The rows to drop, found within `memory` bytes. Generations come in order of age."""


def rows_to_drop(
    steps: Sequence[CorpusStep],
    generations: Sequence[tuple[str, Mapping[str, Sequence[Path]]]],
    memory: int,
) -> Dropped:
    """What any of the steps drops, given each generation's split and its signatures by kind."""
    found, overlap = [], dict[str, dict[str, int]]()
    for step in steps:
        kind = step.signature_kind
        files = [
            SignatureFiles(split, kinds.get(kind, ()), kinds.get(kind + HELD_OUT, ()))
            for split, kinds in generations
        ]
        dropped = step.select(files, memory)
        found.append(dropped.origins)
        overlap |= dropped.overlap
    if not found:
        return Dropped([np.empty(0, np.uint64)] * len(generations), {})
    return Dropped([reduce(np.union1d, own) for own in zip(*found, strict=True)], overlap)
