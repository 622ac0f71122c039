"""The interface of a corpus step, which drops rows for what other rows hold, as `dedup.py` does."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shardmill.columns.fingerprint import SettledFacts, Signer
from shardmill.readers.reading import BadRecord, Chunk
from shardmill.rows.signatures import HELD_OUT
from shardmill.rows.step import Step

_CHECKED_ROWS = 1000  # one JSON row may lack a column that its file has

# A dropped row, and the kept row that it repeats, whose generation is a place among those given.
# After row steps, `signatures.source_origins` tells where in its source either row came from.
REPEAT = np.dtype(
    [("origin", "<u8"), ("kept_generation", "<u4"), ("kept_origin", "<u8"), ("similarity", "<f4")]
)


class SignatureFiles(NamedTuple):
    """The files of one generation's signatures (see `signatures.py`), and its sources' split.

    Those of the rows that a holdout takes from train are in `held_out`, and not in `paths`.
    """

    split: str
    paths: Sequence[Path]
    held_out: Sequence[Path] = ()


class Dropped(NamedTuple):
    """Each generation's rows to leave out, as `REPEAT` by origin, and the splits' overlap."""

    repeats: list[np.ndarray]
    overlap: dict[str, dict[str, int]]

    @classmethod
    def of(
        cls, found: Iterable[Sequence[np.ndarray]], shared: Mapping[tuple[str, str], int]
    ) -> "Dropped":
        """Join what was found for each generation. A row that is there twice counts once."""
        repeats, overlap = [], dict[str, dict[str, int]]()
        for own in map(np.concatenate, found):
            repeats.append(own[np.unique(own["origin"], return_index=True)[1]])
        for (first, second), count in shared.items():
            overlap.setdefault(first, {})[second] = count
        return cls(repeats, overlap)

    @property
    def origins(self) -> list[np.ndarray]:
        return [np.ascontiguousarray(own["origin"]) for own in self.repeats]


class CorpusStep(Step):
    """A step that sees a signature for each row, then all signatures, and gives the rows to drop.

    Signatures are stored with their generation, so a later build does not read its rows again.
    """

    @property
    @abstractmethod
    def signature_kind(self) -> str:
        """What names the stored files of its signatures."""

    @property
    def expansion(self) -> int:
        """How many times smaller a chunk must be, for short rows' signatures to fit the budget."""
        return 1

    def check_columns(self, source: str, names: Collection[str]) -> None:
        """Refuse a source whose first rows have only these columns, if it needs another."""
        return

    @abstractmethod
    def signer(self, settled: SettledFacts) -> Signer:
        """What gives one job's rows their signatures, after the row steps."""

    @abstractmethod
    def select(self, generations: Sequence[SignatureFiles], memory: int, scratch: Path) -> Dropped:
        """The rows to drop, found within `memory` bytes. Generations come in order of age."""


def in_winning_order(generations: Sequence[SignatureFiles]) -> list[tuple[int, Sequence[Path]]]:
    """Files with their generation's place: other splits', those held out of train, and train's."""
    numbered = list(enumerate(generations))
    ranked = [(number, g.paths) for number, g in numbered if g.split != "train"]
    ranked += [(number, g.held_out) for number, g in numbered]
    return ranked + [(number, g.paths) for number, g in numbered if g.split == "train"]


def checked_chunks(
    steps: Sequence[CorpusStep], source: str, items: Iterable[Chunk | BadRecord]
) -> Iterator[Chunk | BadRecord]:
    """Pass on a source's chunks, and have the steps check the columns of its first rows."""
    items, names, rows = iter(items), dict[str, None](), 0

    def check() -> None:
        for step in steps:
            step.check_columns(source, names)

    for item in items:
        if isinstance(item, Chunk) and all(item.rows.shape):
            names |= dict.fromkeys(item.rows.schema.names)
            rows += len(item.rows)
        if rows >= _CHECKED_ROWS:
            check()
            yield item
            yield from items
            return
        yield item
    if rows:
        check()


def rows_to_drop(
    steps: Sequence[CorpusStep],
    generations: Sequence[tuple[str, Mapping[str, Sequence[Path]]]],
    memory: int,
    scratch: Path,
) -> Dropped:
    """What any of the steps drops, given each generation's split and its signatures by kind."""
    found, overlap = [[np.empty(0, REPEAT)] for _ in generations], dict[str, dict[str, int]]()
    for step in steps:
        kind = step.signature_kind
        files = [
            SignatureFiles(split, kinds.get(kind, ()), kinds.get(kind + HELD_OUT, ()))
            for split, kinds in generations
        ]
        dropped = step.select(files, memory, scratch)
        for own, repeats in zip(found, dropped.repeats, strict=True):
            own.append(repeats)
        overlap |= dropped.overlap
    return Dropped.of(found, {})._replace(overlap=overlap)
