"""The rows that were changed, removed or added between two revisions."""

import json
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.compute.unify import common_type, widen
from shardmill.report.listing.listing import Listing, Role, unused_name
from shardmill.report.listing.plain_values import as_text, json_text, json_values
from shardmill.report.listing.stored import ROW_ID, StoredRows
from shardmill.revisions.row_matching import RowMatching


class DifferingRows:
    """Lists each row with its `change`. A changed row has its former values in `before`."""

    def __init__(self, matching: RowMatching, tokens: bool) -> None:
        self._matching = matching
        old, new = matching.old.manifest.columns, matching.new.manifest.columns
        self._shared = [name for name in new if name in old]
        self._change, id_name, self._before = (
            unused_name(name, [*old, *new]) for name in ("change", ROW_ID, "before")
        )
        self._old = StoredRows(matching.old, tokens, id_name)
        self._new = StoredRows(matching.new, tokens, id_name)
        fields = {field.name: field for field in self._new.schema}
        for field in self._old.schema:
            fields[field.name] = _common_field(fields.get(field.name, field), field)
        change = Role("label", ["added", "removed", "changed"]).field(self._change, pa.string())
        before = Role("json").field(self._before, pa.string())
        self.schema = pa.schema([change, *fields.values(), before])

    def listing(self) -> Listing:
        return Listing(self.schema, self._read)

    def _read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        """Give the changed rows first and the added ones last, as those are usually the most."""
        found = [
            (some.old[some.is_changed], some.new[some.is_changed], some.removed, some.added)
            for some in self._matching.matches()
        ]
        if not found:
            return
        were, changed, removed, added = map(np.concatenate, zip(*found, strict=True))
        if self._before in names:
            yield from self._with_former_values(names, were, changed)
        else:
            yield from self._rows(self._new, names, changed, "changed")
        yield from self._rows(self._old, names, removed, "removed")
        yield from self._rows(self._new, names, added, "added")

    def _rows(
        self, stored: StoredRows, names: list[str], ids: np.ndarray, change: str
    ) -> Iterator[pa.RecordBatch]:
        """Show these rows in stored order, with the types that both revisions' rows fit."""
        for rows in map(stored.show, stored.read(names, np.sort(ids))):
            rows = rows.append_column(self._change, pa.repeat(change, len(rows)))
            yield pa.record_batch({n: _fitted(rows, self.schema.field(n)) for n in names})

    def _with_former_values(
        self, names: list[str], old_ids: np.ndarray, new_ids: np.ndarray
    ) -> Iterator[pa.RecordBatch]:
        """The two revisions are in different orders, so the old rows wait in a file."""
        with tempfile.TemporaryFile() as file:
            sizes = [
                file.write(f"{json_text(values)}\n".encode())
                for rows in self._rows(self._old, self._shared, old_ids, "changed")
                for values in self._shared_values(rows)
            ]
            offsets = np.empty(len(old_ids), np.int64)
            offsets[np.argsort(old_ids)] = np.cumsum([0, *sizes])[:-1]
            in_new_order = iter(offsets[np.argsort(new_ids)])
            needed = list(dict.fromkeys([*names, *self._shared]))
            for rows in self._rows(self._new, needed, new_ids, "changed"):
                former = []
                for values in self._shared_values(rows):
                    file.seek(next(in_new_order))
                    was, now = json.loads(file.readline()), json.loads(json_text(values))
                    former.append(json_text({n: v for n, v in was.items() if v != now[n]}))
                yield rows.set_column(needed.index(self._before), self._before, pa.array(former))

    def _shared_values(self, rows: pa.RecordBatch) -> list[dict[str, Any]]:
        columns = [json_values(self.schema.field(name), rows[name]) for name in self._shared]
        return [dict(zip(self._shared, row, strict=True)) for row in zip(*columns, strict=True)]


def _common_field(new: pa.Field, old: pa.Field) -> pa.Field:
    """A field that holds a column of both revisions. Values that share no type become text."""
    role, old_role = Role.of(new), Role.of(old)
    arrow_type = common_type(new.type, old.type)
    if arrow_type is None or role.type != old_role.type:
        role = Role()
    elif role.classes is not None:
        role = Role(role.type, list(dict.fromkeys([*role.classes, *(old_role.classes or ())])))
    return role.field(new.name, arrow_type or pa.string())


def _fitted(rows: pa.RecordBatch, field: pa.Field) -> pa.Array:
    if field.name not in rows.schema.names:
        return pa.nulls(len(rows), field.type)
    values = rows[field.name]
    return as_text(values) if field.type == pa.string() else widen(values, field.type, field.name)
