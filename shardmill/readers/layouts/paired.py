"""Files that hold different columns of the same rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shardmill.base.errors import Error
from shardmill.readers.reading import BadRecord, Chunk, batch_of


@dataclass
class Side:
    """One file's records, taken a few at a time."""

    role: str
    place: str
    records: Iterator[Chunk | BadRecord]
    current: Chunk | BadRecord | None = None
    start: int = 0
    taken: int = 0

    def available(self) -> int:
        while self.current is None or self.start == _count(self.current):
            self.current, self.start = next(self.records, None), 0
            if self.current is None:
                return 0
        return _count(self.current) - self.start

    def take(self, count: int) -> Chunk | BadRecord:
        current, start = self.current, self.start
        assert current is not None
        self.start += count
        self.taken += count
        if isinstance(current, BadRecord):
            return current
        rows = current.rows.slice(start, count)
        if rows.num_columns == 1:
            rows = rows.set_column(0, rows.field(0).with_name(self.role), rows.column(0))
        return Chunk(rows, lambda row: current.place(start + row))

    def total(self) -> int:
        while count := self.available():
            self.take(count)
        return self.taken


def _count(record: Chunk | BadRecord) -> int:
    return 1 if isinstance(record, BadRecord) else record.rows.num_rows


def side_by_side(sides: Sequence[Side]) -> Iterator[Chunk | BadRecord]:
    """A bad record in one file takes its partners with it, so later rows stay aligned."""
    while count := min(side.available() for side in sides):
        parts = [side.take(count) for side in sides]
        bad = [part for part in parts if isinstance(part, BadRecord)]
        yield bad[0] if bad else _join([part for part in parts if isinstance(part, Chunk)], sides)
    if len({side.total() for side in sides}) > 1:
        counts = ", ".join(f"{side.place} has {side.taken:,}" for side in sides)
        raise Error(
            f"Paired files must have as many rows as each other, but {counts}. Check that they "
            "belong together, and that none is cut short."
        )


def _join(parts: list[Chunk], sides: Sequence[Side]) -> Chunk:
    rows = batch_of(
        [pair for p in parts for pair in zip(p.rows.schema, p.rows.columns, strict=True)]
    )
    if len(set(rows.schema.names)) < rows.num_columns:
        raise Error(
            f"{' and '.join(side.place for side in sides)} are paired, but share a column's name "
            f"({', '.join(rows.schema.names[:12])}). Rename it in one of them."
        )
    return Chunk(rows, lambda row: " with ".join(part.place(row) for part in parts))
