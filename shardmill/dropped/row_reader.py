"""Picking the rows at given positions out of a revision's sources."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.dropped.pinned_sources import PinnedSources, Unavailable
from shardmill.formats.manifest import ORIGIN, Generation, SourceRecord
from shardmill.readers.column_names import fold, match_declared
from shardmill.readers.reading import TYPE, UNTYPED, BadRecord, Chunk, batch_of
from shardmill.report.listing.listing import Role
from shardmill.revisions.revision import Revision
from shardmill.rows.python_rows import plain_rows, with_class_names


class RowReader:
    """Reads the rows at given positions of a revision's sources, less the hidden columns."""

    def __init__(self, revision: Revision) -> None:
        self._sources = PinnedSources(revision)
        read_as, self._stored = self._sources.read_as, revision.manifest.columns
        self._declared, self._hidden = read_as.types, set(map(fold, read_as.hidden))
        self.known_columns = list(filter(self._is_shown, {**self._stored, **self._declared}))

    def cursor(self, split: str, generation: Generation, source: SourceRecord) -> "Cursor":
        return Cursor(source, self._sources.read(split, generation, source), self)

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


class Cursor:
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
