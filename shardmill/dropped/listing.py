"""The listing of `shardmill rows --dropped`.

Sources differ in their columns, and none is known before it is read. So `row` is JSON, and a
condition is worked out on each stretch of rows with the types that it was read with.
"""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pyarrow as pa

from shardmill.base.errors import Error, suggest
from shardmill.base.sizes import format_size
from shardmill.base.text import visible
from shardmill.compute.conditions import Condition
from shardmill.dropped.rows import ROW, DroppedRows, Stretch, column_as
from shardmill.readers.reading import UNTYPED
from shardmill.report.listing.listing import Role, RowStream
from shardmill.report.listing.plain_values import json_text, json_values
from shardmill.revisions.dropped_places import NOTES

log = logging.getLogger(__name__)

_JSON = Role("json")


class DroppedListing:
    """Lists dropped rows. Beside its own columns, `--where` and `--columns` take the rows'.

    With `is_for_eyes`, `row` has a file's size in place of its bytes.
    """

    schema = NOTES.append(_JSON.field(ROW, pa.string()))

    def __init__(self, dropped: DroppedRows, is_for_eyes: bool) -> None:
        self._dropped, self._is_for_eyes = dropped, is_for_eyes

    def chosen(self, columns: list[str], where: str | None, limit: int | None) -> RowStream:
        """The first `limit` rows that meet `where`."""
        schema = pa.schema(map(self._field, columns))
        condition, judged = None, []
        if where is not None:
            condition = Condition(where, "--where")
            is_own = set(condition.names) <= set(self.schema.names)
            judged = condition.columns(self.schema.names if is_own else self._names)
        return RowStream(schema, self._batches(schema, condition, judged, limit))

    @cached_property
    def _first_fields(self) -> dict[str, pa.Field]:
        """The columns of the first dropped rows that can be read."""
        read = (rows for _, rows in self._dropped.stretches(needs_rows=True) if rows is not None)
        return {field.name: field for field in next(read, pa.record_batch({})).schema}

    @property
    def _names(self) -> list[str]:
        known = [*self.schema.names, *self._first_fields, *self._dropped.known_columns]
        return list(dict.fromkeys(known))

    def _field(self, name: str) -> pa.Field:
        """Text and files are shown as such. Other values are JSON, which fits any later type."""
        if name in self.schema.names:
            return self.schema.field(name)
        if name not in self._names:
            hint = suggest(name, map(visible, self._names))
            raise Error(f"--columns: there is no column {name!r}. {hint}")
        field = self._first_fields.get(name)
        if field is not None and field.type in (pa.string(), pa.binary()):
            return field
        return _JSON.field(name, pa.string())

    def _batches(
        self, schema: pa.Schema, condition: Condition | None, judged: list[str], limit: int | None
    ) -> Iterator[pa.RecordBatch]:
        if limit == 0:
            return
        unseen = {*schema.names, *judged}.difference(NOTES.names)
        needs_rows = not set(judged) <= set(NOTES.names)
        dropped, has_read = self._dropped, False
        for stretch in dropped.stretches(needs_rows=needs_rows) if unseen else dropped.notes():
            notes, rows = stretch
            if rows is not None:
                unseen, has_read = unseen.difference([ROW, *rows.schema.names]), True
            if condition:
                meets = _meets(condition, judged, stretch)
                notes, rows = notes.filter(meets), rows and rows.filter(meets)
            if not len(notes):
                continue
            stretch = Stretch(notes[:limit], rows and rows[:limit])
            yield pa.record_batch([self._shown(field, stretch) for field in schema], schema)
            if limit is not None and not (limit := limit - len(stretch.notes)):
                return
        if unseen and has_read:
            log.warning(
                "No dropped row has %r. They are as they were read, without what steps add.",
                min(unseen),
            )

    def _shown(self, field: pa.Field, stretch: Stretch) -> pa.Array:
        (notes, rows), name = stretch, field.name
        if name in NOTES.names:
            return notes[name]
        if rows is not None and name == ROW:
            columns = zip(*map(self._json_values, rows.schema, rows.columns), strict=True)
            values = [dict(zip(rows.schema.names, row, strict=True)) for row in columns]
        elif rows is not None and name in rows.schema.names and Role.of(field) == _JSON:
            values = self._json_values(rows.schema.field(name), rows[name])
        else:
            return column_as(rows, field, len(notes))
        return pa.array([None if v is None else json_text(v) for v in values], pa.string())

    def _json_values(self, field: pa.Field, values: pa.Array) -> list[Any]:
        if not (self._is_for_eyes and field.type == pa.binary()):
            return json_values(field, values)
        kind = Role.of(field).type or "bytes"
        return [file and f"<{kind}, {format_size(len(file))}>" for file in values.to_pylist()]


def _meets(condition: Condition, names: list[str], stretch: Stretch) -> pa.Array:
    """Which rows meet the condition. One for which it cannot be worked out does not.

    A row may have been dropped for just the cell that is no number.
    """
    (notes, rows), untyped = stretch, {}
    if rows is None and ROW in names:
        return pa.repeat(False, len(notes))
    columns = {"": pa.nulls(len(notes))}
    for name in names:
        if name in NOTES.names:
            columns[name] = notes[name]
        elif rows is not None and name == ROW:
            columns[name] = rows.to_struct_array()
        elif rows is not None and name in rows.schema.names:
            columns[name], metadata = rows[name], rows.schema.field(name).metadata
            if UNTYPED in metadata:
                untyped[name] = metadata[UNTYPED].decode() or "."
        else:
            columns[name] = pa.nulls(len(notes))
    return pa.array(condition.judge(pa.record_batch(columns), untyped).chosen)
