"""The step `decontaminate`, which drops the rows that overlap a test set or a benchmark."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.base.values import Positive
from shardmill.params.addresses import plain_path
from shardmill.params.step_keys import ColumnNames, StepParams, Text, require_split
from shardmill.readers.reading import Chunk
from shardmill.rows.lookup_step import LookupStep
from shardmill.rows.python_rows import plain_rows, to_columns
from shardmill.rows.step import StepInput, StepOutput
from shardmill.rows.word_runs import Words

_SPEAKERS = ("role", "from")  # the keys of a chat's message that hold none of its text
_TOP_BITS = 24


class Decontaminate(LookupStep):
    """A filter. Its lookup has the sorted hashes of the runs of words to look for."""

    class Params(StepParams):
        decontaminate: ColumnNames
        against: Text
        against_columns: ColumnNames | None = None
        words: Positive = 13

        @property
        def is_against_path(self) -> bool:
            return "/" in self.against or "." in self.against

        def applies_to(self, split: str) -> bool:
            return split != self.against and super().applies_to(split)

        def check_splits(self, splits: Collection[str], held_out: Collection[str]) -> None:
            super().check_splits(splits, held_out)
            if not self.is_against_path:
                try:
                    require_split("against", self.against, splits, held_out)
                except ValueError as error:
                    raise ValueError(f"{error} For a folder, write ./{self.against}.") from None
            if not any(map(self.applies_to, splits)):
                raise ValueError(
                    "against: that split is left alone, and there is no other to check."
                )

    params: Params

    @property
    def other_split(self) -> str | None:
        return self.params.against if self.params.against in self.context.splits else None

    def data_paths(self) -> Sequence[str]:
        return [] if self.other_split else [plain_path(self.params.against)]

    def columns_read(self) -> Sequence[tuple[str, str]]:
        return [(self.name, name) for name in self.params.decontaminate]

    def write_lookup(self, chunks: Callable[[], Iterable[Chunk]], path: Path) -> None:
        params, found, lengths = self.params, [], set()
        for chunk in chunks():
            names = params.against_columns or params.decontaminate
            remedy = "" if params.against_columns else "Or name its columns in `against_columns`."
            for words in self._words(chunk.rows, names, params.against, remedy):
                # Each text gives its runs of `words` words, or else the one run that it is.
                own = np.minimum(words.counts, params.words)
                for runs in words.runs(np.unique(own).tolist()):
                    found.append(runs.hashes[own[runs.texts] == runs.length])
                    lengths.add(runs.length)
        if not found:
            raise Error(f"{self.name}: {params.against} has no text to look for. Add some to it.")
        hashes = np.concatenate(found)
        found.clear()
        hashes.sort()
        table = pa.table({"hash": hashes}, metadata={"lengths": json.dumps(sorted(lengths))})
        with pa.ipc.new_file(path, table.schema) as file:
            file.write_table(table)

    @cached_property
    def _sought(self) -> "_Sought":
        return _Sought(self.open_lookup())

    def apply(self, chunk: StepInput) -> StepOutput:
        params, sought = self.params, self._sought
        longest = np.zeros(len(chunk.rows), int)
        for words in self._words(chunk.rows, params.decontaminate, chunk.source):
            for runs in words.runs(sought.lengths):
                rows = runs.texts[sought.among(runs.hashes)]
                longest[rows] = np.maximum(longest[rows], runs.length)
        shares = f"it shares a run of {params.words} words with {params.against}"
        holds = f"it holds the whole of a short text of {params.against}"
        why = {
            row: shares if longest[row] == params.words else holds
            for row in np.flatnonzero(longest).tolist()
        }
        return StepOutput.keeping(chunk, longest == 0, why=why)

    def _words(
        self, rows: pa.RecordBatch, names: Sequence[str], place: str, remedy: str = ""
    ) -> Iterator[Words]:
        """The words of each of these columns."""
        chosen = plain_rows(rows.select(self.column_numbers(rows, names, place, remedy)))
        for name, values in to_columns(chosen).items():
            if not _may_hold_text(kind := chosen.schema.field(name).type):
                raise Error(f"{self.name}: {place} has {kind} in {name!r}. Name a column of text.")
            yield Words([_text_of(value) for value in values])


def _may_hold_text(kind: pa.DataType) -> bool:
    inner = (kind.field(number).type for number in range(kind.num_fields))
    return kind in (pa.string(), pa.null()) or any(map(_may_hold_text, inner))


def _text_of(value: object) -> str:
    """All the text in a value, which may be a list of paragraphs or a chat."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        value = [item for key, item in value.items() if key not in _SPEAKERS]
    return " ".join(map(_text_of, value)) if isinstance(value, list | tuple) else ""


class _Sought:
    """The hashes to look for. A table of their top bits spares searching for most others."""

    def __init__(self, table: pa.Table) -> None:
        self.lengths: list[int] = json.loads(table.schema.metadata[b"lengths"])
        self._hashes = table[0].chunk(0).to_numpy()
        self._shift = np.uint64(64 - _TOP_BITS)
        self._has_top = np.zeros(2**_TOP_BITS, bool)
        self._has_top[self._hashes >> self._shift] = True

    def among(self, hashes: np.ndarray) -> np.ndarray:
        """The places of the sought ones among `hashes`."""
        maybe = np.flatnonzero(self._has_top[hashes >> self._shift])
        places = np.minimum(self._hashes.searchsorted(hashes[maybe]), len(self._hashes) - 1)
        return maybe[self._hashes[places] == hashes[maybe]]
