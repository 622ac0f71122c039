"""A split's dropped rows: each place on record, with the row that its source has there."""

import logging
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.base.wording import counted
from shardmill.compute.unify import common_type, widen
from shardmill.dropped.row_reader import RowReader
from shardmill.formats.manifest import Generation
from shardmill.report.listing.plain_values import as_text
from shardmill.revisions.dropped_places import NOTES, DroppedPlaces
from shardmill.revisions.revision import Revision

log = logging.getLogger(__name__)

ROW = "row"


class Stretch(NamedTuple):
    """Some dropped rows, as `NOTES` and as they were read. `rows` is None if they cannot be."""

    notes: pa.RecordBatch
    rows: pa.RecordBatch | None


class DroppedRows:
    """The rows that one split's sources lost, to all steps or to one."""

    def __init__(self, revision: Revision, split: str, step: str | None = None) -> None:
        self._places, self._step = DroppedPlaces(revision, split), step
        self._reader = RowReader(revision)
        self.known_columns = self._reader.known_columns
        _say_what_is_missing(self._places)
        if step is not None:
            self._places.require_step(step)

    def notes(self) -> Iterator[Stretch]:
        """Give the places and reasons alone, which reads no source."""
        for generation, records in self._records():
            yield Stretch(self._places.notes(generation, records), None)

    def stretches(self, *, needs_rows: bool = False) -> Iterator[Stretch]:
        """Read the rows in their sources' order, each source as far as its last dropped row.

        A source that cannot be had is an error with `needs_rows`, and otherwise gives no rows.
        """
        places, cursor, has_warned = self._places, None, False
        for generation, records in self._records():
            for own in _by_source(records):
                source = places.source(places.split, generation.number, own["source"][0].as_py())
                if cursor is None or cursor.source is not source:
                    cursor = self._reader.cursor(places.split, generation, source)
                for count, rows in cursor.take(own["position"].to_numpy()):
                    if cursor.failure and needs_rows:
                        raise cursor.failure
                    if cursor.failure and not has_warned:
                        log.warning("%s Its dropped rows are shown as null.", cursor.failure)
                        has_warned = True
                    yield Stretch(places.notes(generation, own[:count]), rows)
                    own = own[count:]

    def to_arrow(self) -> pa.Table:
        """All of them, with each row as a struct. Values that share no type become text."""
        stretches, types = list(self.stretches()), dict[str, pa.DataType]()
        for _, rows in stretches:
            for field in () if rows is None else rows.schema:
                common = common_type(types.get(field.name, pa.null()), field.type)
                types[field.name] = common or pa.string()
        row_type = pa.struct(types) if types else pa.null()
        batches = [n.append_column(ROW, _as_struct(r, len(n), row_type)) for n, r in stretches]
        return pa.Table.from_batches(batches, NOTES.append(pa.field(ROW, row_type)))

    def _records(self) -> Iterator[tuple[Generation, pa.RecordBatch]]:
        for generation in self._places.generations:
            for records in self._places.batches(generation, self._step):
                yield generation, records


def _say_what_is_missing(places: DroppedPlaces) -> None:
    if places.is_holdout:
        log.warning("%s is held out of train, which has their dropped rows.", places.split)
    if not (count := places.unrecorded()):
        return
    message = (
        f"{places.revision.name} has no record of {counted(count, 'row')} that an earlier release "
        f"dropped from {places.split}. A generation gets one when a change builds it again, as "
        "a refresh with another `shuffle.seed` does for all of them."
    )
    if not any(generation.dropped_files() for generation in places.generations):
        raise Error(message)
    log.warning("%s", message)


def _by_source(records: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    starts = np.flatnonzero(np.diff(records["source"].to_numpy(), prepend=-1)).tolist()
    return (records[start:stop] for start, stop in pairwise([*starts, len(records)]))


def _as_struct(rows: pa.RecordBatch | None, count: int, row_type: pa.DataType) -> pa.Array:
    if rows is None:
        return pa.nulls(count, row_type)
    columns = [column_as(rows, field, count) for field in row_type]
    return pa.StructArray.from_arrays(columns, type=row_type)


def column_as(rows: pa.RecordBatch | None, field: pa.Field, count: int) -> pa.Array:
    """A column with the field's type, which is text or a wider one. An absent column is null."""
    if rows is None or field.name not in rows.schema.names:
        return pa.nulls(count, field.type)
    values = rows[field.name]
    return as_text(values) if field.type == pa.string() else widen(values, field.type, field.name)
