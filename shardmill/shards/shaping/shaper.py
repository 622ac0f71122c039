"""A source's rows after `rows.map` and `rows.where`, each with the source row that it came from."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.base.errors import Error
from shardmill.base.remarks import count, note_library, note_part
from shardmill.columns.convert import Converter, Recipe
from shardmill.columns.numbers import tidy_cells
from shardmill.compute.conditions import Condition
from shardmill.compute.rejected import BAD_VALUES, Rejected, find_bad_rows
from shardmill.formats.manifest import ORIGIN
from shardmill.params.column_keys import ColumnParams
from shardmill.readers.column_names import match_declared
from shardmill.readers.reading import UNTYPED, BadRecord, Chunk
from shardmill.shards.budget import Budget
from shardmill.shards.shaping.map_process import MapFailure, Mapped
from shardmill.shards.shaping.mapper import Mapper
from shardmill.shards.shaping.python_rows import NUMBER_CELLS, with_class_names

# Which keys a JSON row has, and whether its 2 is 2.0, depends on the rows read with it. The user's
# code can see that, so with it chunks have one size, whatever the memory budget.
_CHUNK_BYTES = 1_000_000

# A column of the spill. There ORIGIN numbers the shaped rows, so that each has its own place in
# the shuffle and in dedup, and this holds the origin that is stored.
SOURCE_ORIGIN = "__source_origin"


@dataclass(frozen=True)
class _Piece:
    """A chunk, and the position in the source of each of its rows."""

    chunk: Chunk
    positions: np.ndarray

    def picked(self, numbers: np.ndarray, rows: pa.RecordBatch | None = None) -> "_Piece":
        """The rows with these numbers, or other `rows` that were made from them."""
        rows = self.chunk.rows.take(numbers) if rows is None else rows
        place = self.chunk.place
        return _Piece(Chunk(rows, lambda row: place(int(numbers[row]))), self.positions[numbers])


_Item = _Piece | BadRecord


class Shaper:
    """Shapes sources one after another. With neither key it hands their chunks on."""

    def __init__(
        self, mapper: Mapper | None, where: str | None, columns: Mapping[str, ColumnParams]
    ) -> None:
        self._mapper, self._columns = mapper, columns
        self._condition = Condition(where, "rows.where") if where else None
        self.is_active = bool(mapper or where)
        self._start, self._positions = 0, np.empty(0, int)

    def chunk_bytes(self, budget: Budget) -> int:
        return _CHUNK_BYTES if self.is_active else budget.chunk_bytes

    def shape(self, source: str, items: Iterable[Chunk | BadRecord]) -> Iterator[Chunk | BadRecord]:
        if not self.is_active:
            yield from items
            return
        pieces = _numbered(items)
        if self._mapper:
            note_part("map")
            pieces = self._mapped(self._mapper, source, self._with_numbers(pieces))
        if self._condition:
            note_part("where")
            note_library("duckdb")
            pieces = self._chosen(self._condition, source, pieces)
        self._start = 0
        for piece in pieces:
            if isinstance(piece, BadRecord):
                yield piece
                self._start += 1
            elif len(piece.positions):
                self._positions = piece.positions
                yield piece.chunk
                self._start += len(piece.positions)

    def source_positions(self, positions: np.ndarray) -> np.ndarray | None:
        """Where rows of the latest chunk lay in the source, by where they lie in what is shaped."""
        return self._positions[positions - self._start] if self.is_active else None

    def _declared(self, rows: pa.RecordBatch) -> list[tuple[str, ColumnParams | None]]:
        names = match_declared(rows.schema.names, self._columns)
        return [(name, self._columns.get(name)) for name in names]

    def _with_numbers(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """Cells that are declared as numbers become numbers, or bad records."""
        for item in items:
            declared = self._declared(item.chunk.rows) if isinstance(item, _Piece) else []
            for number, (name, column) in enumerate(declared):
                assert isinstance(item, _Piece)
                field = item.chunk.rows.schema.field(number)
                if not (column and column.type == "number" and UNTYPED in (field.metadata or {})):
                    continue
                convert = Converter(Recipe(column), field)
                while True:
                    try:
                        values = convert(cells := item.chunk.rows.column(number))
                        break
                    except BAD_VALUES as error:
                        bad = dict(find_bad_rows(convert, cells, error))
                    for row, reason in bad.items():
                        yield BadRecord(item.chunk.place(row), f"number column {name!r}: {reason}")
                    item = item.picked(np.delete(np.arange(len(cells)), list(bad)))
                marks = {NUMBER_CELLS: ""} if values.type == pa.string() else None
                field = pa.field(field.name, values.type, metadata=marks)
                rows = item.chunk.rows.set_column(number, field, values)
                item = _Piece(Chunk(rows, item.chunk.place), item.positions)
            yield item

    def _mapped(self, mapper: Mapper, source: str, items: Iterable[_Item]) -> Iterator[_Item]:
        """Several chunks are under way at a time, so that one large file uses every process."""
        waiting: deque[Callable[[], _Item]] = deque()
        for item in items:
            if isinstance(item, BadRecord):  # it keeps its place among the rows
                waiting.append(partial(replace, item))
            elif len(item.positions):
                seed = xxhash.xxh3_64_intdigest(f"{source!a} {item.positions[0]}".encode())
                future = mapper.submit(item.chunk.rows, seed)
                waiting.append(partial(_answered, mapper, source, item, future))
            if len(waiting) > mapper.size:
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()

    def _chosen(self, condition: Condition, source: str, items: Iterable[_Item]) -> Iterator[_Item]:
        for item in items:
            if isinstance(item, BadRecord):
                yield item
            elif len(item.positions):
                try:
                    rows, untyped = self._as_compared(condition, item.chunk.rows)
                    chosen, failed = condition.judge(rows, untyped)
                except Error as error:
                    raise Error(f"{source}: {error}") from None
                for row in np.flatnonzero(failed).tolist():
                    reason = condition.failure(rows.slice(row, 1), untyped)
                    yield BadRecord(item.chunk.place(row), reason)
                count("rows left out by rows.where", int((~chosen & ~failed).sum()))
                yield item if chosen.all() else item.picked(np.flatnonzero(chosen))

    def _as_compared(
        self, condition: Condition, rows: pa.RecordBatch
    ) -> tuple[pa.RecordBatch, dict[str, str]]:
        """The columns that the condition reads, and the decimal mark of those that are cells."""
        declared = self._declared(rows)
        numbers = {name: number for number, (name, _) in enumerate(declared)}
        arrays, untyped = {"": pa.nulls(len(rows))}, {}
        for name in condition.columns({**numbers, **self._columns}):
            if name not in numbers:  # declared, and so a column of the revision
                arrays[name] = pa.nulls(len(rows))
                continue
            field, column = rows.schema.field(numbers[name]), self._columns.get(name)
            arrays[name] = with_class_names(field, rows.column(numbers[name]))
            if UNTYPED in (field.metadata or {}):
                untyped[name] = field.metadata[UNTYPED].decode() or "."
                if column and column.type == "number":
                    with suppress(Rejected):  # the cast then fails, for those rows alone
                        arrays[name], untyped[name] = tidy_cells(arrays[name], untyped[name]), "."
        return pa.record_batch(arrays), untyped


def _numbered(items: Iterable[Chunk | BadRecord]) -> Iterator[_Item]:
    position = 0
    for item in items:
        if isinstance(item, BadRecord):
            yield item
            position += 1
            continue
        rows = item.rows.select(
            [n for n, name in enumerate(item.rows.schema.names) if name != ORIGIN]
        )
        if rows.num_columns:
            yield _Piece(Chunk(rows, item.place), np.arange(len(rows)) + position)
        position += len(item.rows)


def _answered(
    mapper: Mapper, source: str, piece: _Piece, future: Future[Mapped | MapFailure]
) -> _Piece:
    if isinstance(answer := future.result(), MapFailure):
        place = source if answer.row is None else piece.chunk.place(answer.row)
        raise Error(f"{place}: the rows.map function {mapper.code.function} {answer.message}")
    made = np.bincount(answer.came_from, minlength=len(piece.positions))
    count("rows left out by rows.map", int((made == 0).sum()))
    count("rows added by rows.map", np.maximum(made - 1, 0).sum())
    return piece.picked(answer.came_from, answer.rows)
