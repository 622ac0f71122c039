"""A split's dropped rows: each place on record, with the row that its source has there."""

import logging
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.base.wording import counted
from shardmill.compute.unify import common_type, widen
from shardmill.dropped.pinned_sources import PinnedSources, Unavailable
from shardmill.formats.manifest import ORIGIN, Generation, SourceRecord
from shardmill.readers.column_names import fold, match_declared
from shardmill.readers.reading import TYPE, UNTYPED, BadRecord, Chunk, batch_of
from shardmill.report.listing.listing import Role
from shardmill.report.listing.plain_values import as_text
from shardmill.revisions.dropped_places import NOTES, DroppedPlaces
from shardmill.revisions.revision import Revision
from shardmill.rows.python_rows import plain_rows, with_class_names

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


class RowReader:
    """Reads the rows at given positions of a revision's sources, less the hidden columns."""

    def __init__(self, revision: Revision) -> None:
        self._sources = PinnedSources(revision)
        read_as, self._stored = self._sources.read_as, revision.manifest.columns
        self._declared, self._hidden = read_as.types, set(map(fold, read_as.hidden))
        self.known_columns = list(filter(self._is_shown, {**self._stored, **self._declared}))

    def cursor(self, split: str, generation: Generation, source: SourceRecord) -> "_Cursor":
        return _Cursor(source, self._sources.read(split, generation, source), self)

    def read(
        self, split: str, generation: Generation, source: SourceRecord, positions: Sequence[int]
    ) -> list[pa.RecordBatch | None]:
        """A batch of one row for each of these ascending positions, or None for a bad record."""
        cursor = self.cursor(split, generation, source)
        taken = list(cursor.take(np.array(positions)))
        if cursor.failure:
            raise cursor.failure
        return [rows and rows.slice(row, 1) for count, rows in taken for row in range(count)]

    def shown(self, rows: pa.RecordBatch) -> pa.RecordBatch | None:
        """The columns that may be shown, with labels by name and each field's `Role`."""
        names = match_declared(rows.schema.names, self._declared)
        kept = [number for number, name in enumerate(names) if self._is_shown(name)]
        rows, columns = plain_rows(rows.select(kept)), []
        for number, field, values in zip(kept, rows.schema, rows.columns, strict=True):
            metadata, values = field.metadata or {}, with_class_names(field, values)
            role = Role(metadata[TYPE].decode() if TYPE in metadata else None)
            shown = role.field(names[number], values.type)
            if UNTYPED in metadata:
                shown = shown.with_metadata({**shown.metadata, UNTYPED: metadata[UNTYPED]})
            columns.append((shown, values))
        return batch_of(columns) if columns else None

    def _is_shown(self, name: str) -> bool:
        return name != ORIGIN and (name in self._stored or fold(name) not in self._hidden)


class _Cursor:
    """Goes through one source once. After a `failure` it gives no more rows."""

    def __init__(
        self, source: SourceRecord, items: Iterator[Chunk | BadRecord], reader: RowReader
    ) -> None:
        self.source, self._items, self._reader = source, items, reader
        self.failure: Unavailable | None = None
        self._rows: pa.RecordBatch | None = None
        self._start = self._stop = 0

    def take(self, positions: np.ndarray) -> Iterator[tuple[int, pa.RecordBatch | None]]:
        """Give the rows at ascending positions, some at a time and after their number."""
        while len(positions):
            while self._stop <= positions[0] and not self.failure:
                self._advance()
            count = len(positions) if self.failure else int(positions.searchsorted(self._stop))
            if self._rows is None:
                yield count, None
            else:
                yield count, self._reader.shown(self._rows.take(positions[:count] - self._start))
            positions = positions[count:]

    def _advance(self) -> None:
        self._rows = None
        try:
            item = next(self._items)
        except Unavailable as error:
            self.failure = error
            return
        except StopIteration:
            raise Error(
                f"{self.source.name} ends before a row that the build dropped from it. Run "
                "`shardmill verify --repair`."
            ) from None
        if isinstance(item, Chunk):
            self._rows = item.rows
        size = 1 if self._rows is None else len(self._rows)
        self._start, self._stop = self._stop, self._stop + size


def _say_what_is_missing(places: DroppedPlaces) -> None:
    if places.is_holdout:
        log.warning("%s is held out of train, which has their dropped rows.", places.split)
    if not (count := places.unrecorded()):
        return
    message = (
        f"{places.revision.name} has no record of {counted(count, 'row')} that an earlier release "
        f"dropped from {places.split}. A generation gets one when a change builds it again."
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
