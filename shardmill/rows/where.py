"""The step `where`, which keeps the rows that meet a SQL condition."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.base.remarks import note_library
from shardmill.columns.numbers import tidy_cells
from shardmill.compute.conditions import Condition
from shardmill.compute.rejected import Rejected
from shardmill.params.step_keys import StepParams, Text
from shardmill.readers.column_names import match_declared
from shardmill.readers.reading import UNTYPED
from shardmill.rows.python_rows import with_class_names
from shardmill.rows.step import RowStep, StepInput, StepOutput


class Where(RowStep):
    """A filter. A row for which the condition cannot be worked out is a bad record."""

    class Params(StepParams):
        where: Text

    correction = 1

    @cached_property
    def _condition(self) -> Condition:
        return Condition(self.params.where, self.name)

    def check(self) -> None:
        _ = self._condition  # refuses bad SQL, or says how to install DuckDB

    def columns_read(self) -> Sequence[tuple[str, str]]:
        return [(self.name, name) for name in self._condition.names]

    def begin_source(self) -> None:
        self.check()
        note_library("duckdb")

    def apply(self, chunk: StepInput) -> StepOutput:
        try:
            rows, untyped = self._as_compared(chunk.rows)
            chosen, failed = self._condition.judge(rows, untyped)
        except Error as error:
            raise Error(f"{chunk.source}: {error}") from None
        # Each reason costs a query, so one is asked for only when its row is quarantined.
        bad = {
            row: partial(self._condition.failure, rows.slice(row, 1), untyped)
            for row in np.flatnonzero(failed).tolist()
        }
        return StepOutput.keeping(chunk, chosen, bad, why="it does not meet the condition")

    def _as_compared(self, rows: pa.RecordBatch) -> tuple[pa.RecordBatch, dict[str, str]]:
        """The columns that the condition reads, and the decimal mark of those that are cells."""
        declared = self.context.columns
        numbers = {name: n for n, name in enumerate(match_declared(rows.schema.names, declared))}
        arrays, untyped = {"": pa.nulls(len(rows))}, {}
        for name in self._condition.columns({**numbers, **declared}):
            if name not in numbers:  # declared, and so a column of the revision
                arrays[name] = pa.nulls(len(rows))
                continue
            field, column = rows.schema.field(numbers[name]), declared.get(name)
            arrays[name] = with_class_names(field, rows.column(numbers[name]))
            if UNTYPED in (field.metadata or {}):
                untyped[name] = field.metadata[UNTYPED].decode() or "."
                if column and column.type == "number":
                    with suppress(Rejected):  # the cast then fails, for those rows alone
                        arrays[name], untyped[name] = tidy_cells(arrays[name], untyped[name]), "."
        return pa.record_batch(arrays), untyped
