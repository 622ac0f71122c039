"""The step `join`, which adds to each row the columns of its partner in a table."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.base.errors import Error
from shardmill.compute.lists import offsets_of
from shardmill.compute.unify import changes_objects, common_type, widen
from shardmill.formats.manifest import ORIGIN
from shardmill.params.addresses import plain_path
from shardmill.params.step_keys import ColumnNames, StepParams, Text
from shardmill.readers.column_names import fold
from shardmill.readers.reading import MERGED, Chunk, batch_of
from shardmill.rows.lookup_step import LookupStep
from shardmill.rows.python_rows import plain_rows, to_columns
from shardmill.rows.step import StepInput, StepOutput

_KEY, _NO_KEY = np.dtype("S16"), b""


class Join(LookupStep):
    """A left join. Its lookup has the hash of each row's key, and then the columns to add."""

    class Params(StepParams):
        join: Text
        by: ColumnNames
        columns: ColumnNames | None = None

    params: Params

    def data_paths(self) -> Sequence[str]:
        return [plain_path(self.params.join)]

    def columns_read(self) -> Sequence[tuple[str, str]]:
        return [(self.name, name) for name in self.params.by]

    def columns_added(self) -> Sequence[str]:
        return list(self.open_lookup().schema.names[1:])

    def write_lookup(self, chunks: Callable[[], Iterable[Chunk]], path: Path) -> None:
        fields: dict[str, pa.Field] = {}
        keys = [np.empty(0, _KEY)]
        for chunk in chunks():
            keys.append(self._keys(chunk.rows, self.params.join))
            for field in self._added(chunk).schema:
                fields[field.name] = self._for_both(fields.get(field.name, field), field, chunk)
        if not fields:
            raise Error(f"{self.name}: {self.params.join} has no rows, or no column besides `by`.")
        self._refuse_repeats(np.concatenate(keys), chunks)

        schema = pa.schema([pa.field("", pa.binary(_KEY.itemsize)), *fields.values()])
        with pa.ipc.new_file(path, schema) as file:
            for chunk, own in zip(chunks(), keys[1:], strict=True):
                rows, nulls = self._added(chunk), pa.nulls(len(own))
                have = dict(zip(rows.schema.names, rows.columns, strict=True))
                arrays = [widen(have.get(name, nulls), f.type, name) for name, f in fields.items()]
                hashes = pa.Array.from_buffers(schema.types[0], len(own), [None, pa.py_buffer(own)])
                file.write_batch(pa.RecordBatch.from_arrays([hashes, *arrays], schema=schema))

    def _added(self, chunk: Chunk) -> pa.RecordBatch:
        """The columns that a chunk of the table adds."""
        rows, table = plain_rows(chunk.rows), self.params.join
        if self.params.columns:
            return rows.select(self.column_numbers(rows, self.params.columns, table))
        by = self.column_numbers(rows, self.params.by, table)
        return rows.select(
            [n for n, f in enumerate(rows.schema) if n not in by and f.name != ORIGIN]
        )

    def _for_both(self, earlier: pa.Field, field: pa.Field, chunk: Chunk) -> pa.Field:
        """A field that holds the values of a column's earlier chunks, and those of this one."""
        if pa.null() in (earlier.type, field.type):
            return field if earlier.type == pa.null() else earlier
        kind = common_type(earlier.type, field.type)
        first, second = ({**(own.metadata or {})} for own in (earlier, field))
        is_merged = [first.pop(MERGED, None), second.pop(MERGED, None)] != [None, None]
        if kind is None or first != second:
            raise Error(
                f"{self.name}: {chunk.place(0)}: from here on, the column {field.name!r} holds "
                "another kind of value. Give it one type, or leave it out with `columns`."
            )
        is_merged = is_merged or any(changes_objects(own.type, kind) for own in (earlier, field))
        return pa.field(field.name, kind, metadata=first | ({MERGED: b""} if is_merged else {}))

    def _refuse_repeats(self, keys: np.ndarray, chunks: Callable[[], Iterable[Chunk]]) -> None:
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        repeats = np.flatnonzero((keys[1:] == keys[:-1]) & (keys[1:] != _NO_KEY))
        if not len(repeats):
            return
        pair, start, places = order[repeats[0] : repeats[0] + 2].tolist(), 0, []
        for chunk in chunks():
            places += [
                chunk.place(row - start) for row in pair if 0 <= row - start < len(chunk.rows)
            ]
            start += len(chunk.rows)
        raise Error(
            f"{self.name}: {' and '.join(places)} have the same {' and '.join(self.params.by)}, so "
            "a row would have two partners. Remove one, or add a column to `by`."
        )

    def _keys(self, rows: pa.RecordBatch, place: str) -> np.ndarray:
        """A hash of each row's key. A row that lacks a part of it has `_NO_KEY`."""
        numbers = self.column_numbers(rows, self.params.by, place)
        columns = to_columns(plain_rows(rows.select(numbers)))
        keys = zip(*(map(_spelling, values) for values in columns.values()), strict=True)
        hashes = [
            xxhash.xxh3_128_digest(ascii(key).encode()) if all(key) else _NO_KEY for key in keys
        ]
        return np.array(hashes, _KEY)

    @cached_property
    def _table(self) -> "_Table":
        return _Table(self.open_lookup())

    def apply(self, chunk: StepInput) -> StepOutput:
        partners = self._table.find(self._keys(chunk.rows, chunk.source))
        added = self._table.take(partners)
        taken = set(map(fold, chunk.rows.schema.names))
        if clashing := [name for name in added.schema.names if fold(name) in taken]:
            raise Error(
                f"{self.name}: {chunk.source} and {self.params.join} both have a column "
                f"{clashing[0]!r}. List the columns to add under `columns`, or rename one."
            )
        columns = zip(
            [*chunk.rows.schema, *added.schema], chunk.rows.columns + added.columns, strict=True
        )
        counts = {"rows without a partner": int((partners < 0).sum())}
        return StepOutput(batch_of(list(columns)), np.arange(len(partners)), counts=counts)


def _spelling(value: object) -> str:
    """A key's value as text, so that the cell 17 of a CSV file meets the numbers 17 and 17.0."""
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


class _Table:
    """A join's lookup, with its keys sorted in memory and its columns left in the file."""

    def __init__(self, table: pa.Table) -> None:
        parts = [np.frombuffer(part.buffers()[1], _KEY, len(part)) for part in table[0].chunks]
        keys = np.concatenate(parts)
        self._rows = np.argsort(keys)
        self._keys = keys[self._rows]
        self._batches = table.remove_column(0).to_batches()
        self._starts = offsets_of(np.array(list(map(len, self._batches))))

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The number of the row that has each key, or -1."""
        places = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
        return np.where((self._keys[places] == keys) & (keys != _NO_KEY), self._rows[places], -1)

    def take(self, rows: np.ndarray) -> pa.RecordBatch:
        """These rows, with nulls for -1. Arrow's own `take` would copy the whole table first."""
        wanted = np.unique(rows[rows >= 0])
        bounds = wanted.searchsorted(self._starts)
        parts = [
            self._batches[n].take(wanted[bounds[n] : bounds[n + 1]] - self._starts[n])
            for n in np.flatnonzero(np.diff(bounds))
        ]
        found = pa.concat_batches(parts or [self._batches[0][:0]])
        return found.take(pa.array(wanted.searchsorted(rows), mask=rows < 0))
