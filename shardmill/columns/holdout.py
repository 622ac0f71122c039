"""The split that each row of train goes to. That depends on its record alone, never on others."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error, suggest
from shardmill.base.remarks import count, note_library
from shardmill.columns.fingerprint import Hashed, ReadColumn, group_hashes, holdout_hashes
from shardmill.compute.conditions import Condition
from shardmill.params.row_keys import Holdout
from shardmill.readers.column_names import fold
from shardmill.readers.reading import Chunk


@dataclass(frozen=True)
class HoldoutInput:
    """The rows of a chunk that `kept` numbers, with all their columns and with their content.

    `known` has the hashes that corpus steps made of the content, which may serve again.
    """

    chunk: Chunk
    kept: np.ndarray
    columns: Mapping[str, ReadColumn]
    content: Mapping[str, ReadColumn]
    known: Iterable[Hashed]

    @cached_property
    def records(self) -> np.ndarray | None:
        """The record that each row was made from, or None if none gave several."""
        records = None if self.chunk.records is None else self.chunk.records[self.kept]
        return None if records is None or np.diff(records).all() else records


@dataclass(frozen=True)
class Sides:
    """The split of each row of a chunk.

    `numbers` is 0 for a row that stays in train, and else counts `Holdout.names` from 1.
    `groups` holds the hashes of `by`, where a condition could part a group. `failed` gives each
    row that a condition could not judge, with the way to find out why.
    """

    numbers: np.ndarray
    groups: np.ndarray | None
    failed: dict[int, Callable[[], str]]


class SplitAssigner:
    """Assigns one source's rows to splits, chunk by chunk: by conditions, and then by shares."""

    def __init__(self, holdout: Holdout) -> None:
        self._holdout, self._conditions = holdout, _conditions(holdout)
        if self._conditions:
            note_library("duckdb")

    def __call__(self, given: HoldoutInput) -> Sides:
        columns, rows = given.columns, len(given.kept)
        numbers, failed = np.zeros(rows, np.int32), dict[int, Callable[[], str]]()
        for number, condition in self._conditions.items():
            batch, untyped = _for_condition(condition, columns, rows)
            verdict = condition.judge(batch, untyped)
            for row in np.flatnonzero(verdict.failed & (numbers == 0)).tolist():
                failed.setdefault(row, partial(condition.failure, batch[row : row + 1], untyped))
            numbers[verdict.chosen & (numbers == 0)] = number

        if not self._holdout.by:
            self._require_whole_records(given, numbers, failed)

        groups = self._groups(columns, rows)
        if shares := self._holdout.shares:
            draws = groups[:, 1]
            if (alone := (groups[:, 0] | draws) == 0).any():
                draws = np.where(alone, _draws_by_record(given), draws)
            ends = [int(total * 2**64) for total in accumulate(shares.values())]
            places = np.array(ends, np.uint64).searchsorted(draws, "right")
            by_place = np.array([*(self._holdout.names.index(name) + 1 for name in shares), 0])
            numbers = np.where(numbers, numbers, by_place[places])
        return Sides(numbers, groups if self._holdout.by and self._conditions else None, failed)

    def _require_whole_records(
        self, given: HoldoutInput, numbers: np.ndarray, failed: Collection[int]
    ) -> None:
        """Refuse conditions that send the rows which were made from one record to two splits."""
        if given.records is None:
            return
        rows = np.delete(np.arange(len(numbers)), list(failed))
        is_parted = (np.diff(given.records[rows]) == 0) & (np.diff(numbers[rows]) != 0)
        for place in np.flatnonzero(is_parted)[:1]:
            pair, names = rows[place : place + 2], ["train", *self._holdout.names]
            raise Error(
                f"rows.holdout: the rows made from {given.chunk.place(int(given.kept[pair[0]]))} "
                f"would go to {' and to '.join(names[number] for number in numbers[pair])}. Use "
                "conditions that hold for all of them or for none. If they are unrelated, name "
                "the column that does relate rows in rows.holdout.by."
            )

    def _groups(self, columns: Mapping[str, ReadColumn], rows: int) -> np.ndarray:
        """The hash of each row's `by`, which is zero for a row in no group."""
        groups = np.zeros((rows, 2), np.uint64)
        if by := self._holdout.by:
            alike = (column for name, column in columns.items() if fold(name) == fold(by))
            if column := columns.get(by) or next(alike, None):
                groups = group_hashes(column)
            alone = int(np.count_nonzero(~groups.any(axis=1)))
            count(f"rows have no {by!r}, and were given a split one by one", alone)
        return groups


def _draws_by_record(given: HoldoutInput) -> np.ndarray:
    """For each row, the sum of the hashes of the distinct rows that its record gave.

    Records that a map makes equal thus share a side too, which a hash of the record would not give.
    """
    draws = holdout_hashes(given.content, given.known)[:, 1]
    if given.records is None:
        return draws
    _, records = np.unique(given.records, return_inverse=True)
    distinct = np.unique(np.column_stack([records.astype(np.uint64), draws]), axis=0)
    sums = np.zeros(records.max() + 1, np.uint64)
    np.add.at(sums, distinct[:, 0].astype(np.intp), distinct[:, 1])
    return sums[records]


def require_columns(holdout: Holdout, source: str, names: Collection[str]) -> None:
    """Refuse a holdout that names a column which a whole source lacks. One JSON row may lack it."""
    if (by := holdout.by) and fold(by) not in map(fold, names):
        raise Error(f"rows.holdout.by: {source} has no column {by!r}. {suggest(by, names)}")
    for condition in _conditions(holdout).values():
        try:
            condition.columns(names)
        except Error as error:
            raise Error(f"{source}: {error}") from None


def _conditions(holdout: Holdout) -> dict[int, Condition]:
    return {
        holdout.names.index(name) + 1: Condition(text, f"rows.holdout.splits.{name}")
        for name, text in holdout.conditions.items()
    }


def _for_condition(
    condition: Condition, columns: Mapping[str, ReadColumn], rows: int
) -> tuple[pa.RecordBatch, dict[str, str]]:
    """The rows as their source has them but with labels by name, and their untyped columns."""
    arrays, untyped = {}, {}
    for name, column in columns.items():
        is_named = column.type == "label" and _is_text(column.converted)
        arrays[name] = column.converted if is_named else column.values
        is_text = column.type == "text" and not column.is_dropped  # that type is only a default
        if not is_text and (column.decimal or column.type == "number"):
            untyped[name] = column.decimal or "."
    known = {name.lower() for name in arrays}
    arrays |= {name: pa.nulls(rows) for name in condition.names if name.lower() not in known}
    return pa.record_batch(arrays), {n: mark for n, mark in untyped.items() if _is_text(arrays[n])}


def _is_text(array: pa.Array) -> bool:
    return array.type == pa.string()
