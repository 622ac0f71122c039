"""Rows as lines of text. Whatever a value holds, it cannot break a line or control the terminal."""

import sys
import time
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.sizes import format_size
from shardmill.base.text import visible
from shardmill.compute.lists import is_listlike, is_numeric, leaf_type
from shardmill.report.listing.listing import Role, RowStream
from shardmill.report.listing.plain_values import as_text

_GAP = "  "
_NARROWEST_CUT = 16
_NUMBERS_SHOWN = 8
_ROWS_A_TABLE = 100
_PATIENCE_SECONDS = 3


def print_tabbed(rows: RowStream) -> None:
    """Print a header and a line for each row, with whole texts and tabs between, for a pipe."""
    _print(["\t".join(map(_whole, rows.schema.names))])
    for batch in rows.batches:
        _print(map("\t".join, _cells(rows.schema, batch)))


def print_fitted(rows: RowStream, width: int) -> int:
    """Print tables cut to a screen's width, and return the number of rows.

    A lone row, or one that is too wide, gets a line for each value.
    """
    header, shown = list(map(visible, rows.schema.names)), 0
    for page in _pages(rows):
        _print([""] if shown else [])
        shown += len(page)
        if shown > 1 and (widths := _column_widths([header, *page], width)):
            _print(_GAP.join(map(_fitted, row, widths)).rstrip() for row in (header, *page))
        else:
            _print(_records(header, page))
    return shown


def _print(lines: Iterable[str]) -> None:
    text = "".join(f"{line}\n" for line in lines)
    sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.buffer.flush()


def _pages(rows: RowStream) -> Iterator[list[tuple[str, ...]]]:
    """Group rows into tables. A few rows do not wait long for a search to find more."""
    page: list[tuple[str, ...]] = []
    for batch in rows.batches:
        if not page:
            deadline = time.monotonic() + _PATIENCE_SECONDS
        for row in _cells(rows.schema, batch):
            page.append(row)
            if len(page) == _ROWS_A_TABLE:
                yield page
                page = []
        if page and time.monotonic() > deadline:
            yield page
            page = []
    if page:
        yield page


def _column_widths(rows: Sequence[Sequence[str]], width: int) -> list[int] | None:
    """Narrow the widest columns until all fit, or return None if too little of them is left."""
    needed = [max(_width(cell[:width]) for cell in column) for column in zip(*rows, strict=True)]
    room = width - len(_GAP) * (len(needed) - 1)
    choices = ([min(own, most) for own in needed] for most in range(width, _NARROWEST_CUT, -1))
    return next((widths for widths in choices if sum(widths) <= room), None)


def _records(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    width = max(map(_width, header))
    for number, row in enumerate(rows):
        if number:
            yield ""
        for name, cell in zip(header, row, strict=True):
            yield f"{_fitted(name, width)}{_GAP}{cell}"


def _cells(schema: pa.Schema, batch: pa.RecordBatch) -> Iterator[tuple[str, ...]]:
    return zip(*map(_column_cells, schema, batch.columns), strict=True)


def _column_cells(field: pa.Field, values: pa.Array) -> list[str]:
    """Spell a column's values. A file shows its size, and an array its first numbers."""
    if values.type == pa.binary():
        kind, sizes = Role.of(field).type or "bytes", pc.binary_length(values).to_pylist()
        return ["null" if size is None else f"<{kind}, {format_size(size)}>" for size in sizes]
    if is_listlike(values.type) and is_numeric(leaf_type(values.type)):
        return [_numbers(value.values) if value.is_valid else "null" for value in values]
    return ["null" if text is None else _whole(text) for text in as_text(values).to_pylist()]


def _numbers(items: pa.Array) -> str:
    shape = [len(items)]
    while pa.types.is_fixed_size_list(items.type):
        shape.append(items.type.list_size)
        items = items.flatten()
    first = ", ".join(text or "null" for text in as_text(items[:_NUMBERS_SHOWN]).to_pylist())
    if len(shape) == 1 and len(items) <= _NUMBERS_SHOWN:
        return f"[{first}]"
    return f"<{'x'.join(map(str, shape))}> {first}{', …' * (len(items) > _NUMBERS_SHOWN)}"


def _whole(text: str) -> str:
    return visible(text, sys.maxsize)


def _fitted(text: str, width: int) -> str:
    """Pad or cut text to take this many of a terminal's cells."""
    if _width(text) > width:
        text = text[: width - 1]
        while _width(text) >= width:
            text = text[:-1]
        text += "…"
    return text + " " * (width - _width(text))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in spacing)
