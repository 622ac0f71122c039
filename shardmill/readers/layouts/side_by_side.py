"""Records of several files, joined row by row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.readers.reading import BadRecord, Chunk, batch_of


@dataclass
class Side:
    """One file's records, taken a few at a time. `role` names its column, if it has only one."""

    role: str | None
    place: str
    records: Iterator[Chunk | BadRecord]
    current: Chunk | BadRecord | None = None
    start: int = 0
    taken: int = 0

    def available(self) -> int:
        """Returns how many records `take` can give at once, which is 0 at the end."""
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
        if rows.num_columns == 1 and self.role:
            rows = rows.set_column(0, rows.field(0).with_name(self.role), rows.column(0))
        return Chunk(rows, lambda row: current.place(start + row))

    def total(self) -> int:
        """Reads to the end, and returns the number of all the file's records."""
        while count := self.available():
            self.take(count)
        return self.taken


def _count(record: Chunk | BadRecord) -> int:
    return 1 if isinstance(record, BadRecord) else record.rows.num_rows


def side_by_side(sides: Sequence[Side]) -> Iterator[Chunk | BadRecord]:
    """Joins the records of several files by position.

    A bad record in one file takes its partners with it, so later rows stay aligned.
    """
    while count := min(side.available() for side in sides):
        parts = [side.take(count) for side in sides]
        chunks = [part for part in parts if isinstance(part, Chunk)]
        bad = [part for part in parts if isinstance(part, BadRecord)]
        placed = [record for record in bad if record.place]
        if not bad:
            yield _join(chunks)
        else:
            yield placed[0] if placed else BadRecord(chunks[-1].place(0), bad[0].reason)
    if len({side.total() for side in sides}) > 1:
        counts = ", ".join(f"{side.place} has {side.taken:,}" for side in sides)
        raise Error(
            f"Paired files must have as many rows as each other, but {counts}. Check that they "
            "belong together, and that none is cut short."
        )


def _join(parts: list[Chunk]) -> Chunk:
    """Joins the columns of chunks of one length.

    A column that several have, such as an id, shows whether their rows are in step.
    """
    columns: dict[str, tuple[pa.Field, pa.Array]] = {}

    def place(row: int) -> str:
        return " with ".join(part.place(row) for part in parts)

    for part in parts:
        for field, values in zip(part.rows.schema, part.rows.columns, strict=True):
            first = columns.setdefault(field.name, (field, values))[1]
            if first is values or first.equals(values):
                continue
            for row, pair in enumerate(zip(first.to_pylist(), values.to_pylist(), strict=True)):
                if str(pair[0]) != str(pair[1]):
                    raise Error(
                        f"{place(row)}: these are paired, but differ in their column "
                        f"{field.name!r}. If it identifies the rows, sort the files by it. If it "
                        "means something else in each, rename it in one."
                    )
    return Chunk(batch_of(list(columns.values())), place)
