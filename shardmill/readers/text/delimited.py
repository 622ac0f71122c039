"""CSV and TSV. Every cell is read as text; the build decides which columns are numbers.

The file is cut at record ends here, and Arrow parses each piece as one block. Left to cut for
itself, it drops the LF of a quoted CRLF that straddles two blocks, and fails on long records.
"""

import logging
from codecs import BOM_UTF8
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from shardmill.base.errors import Error
from shardmill.readers.input_file import InputFile, damaged
from shardmill.readers.layouts.kinds import kind_by_content
from shardmill.readers.limits import MAX_RECORD_BYTES, record_too_large
from shardmill.readers.reading import UNTYPED, BadRecord, Chunk, Reading
from shardmill.readers.text.decoding import not_utf8, open_text
from shardmill.readers.text.dialect import Dialect, find_dialect
from shardmill.readers.text.lines import (
    after_last_line,
    after_line,
    count_lines,
    find_lines,
    read_more,
)
from shardmill.readers.text.syntax import UNCLOSED_QUOTE

log = logging.getLogger(__name__)

_HEAD_BYTES = 1 << 17
_HEAD_LINES = 30
_UNCLOSED = "If a quote is not closed, correct it; if quotes are plain text, set `quote: none`."


def read(file: InputFile, reading: Reading) -> Iterator[Chunk | BadRecord]:
    with open_text(file, reading.source.options.encoding) as stream:
        data, ended = _read_head(stream, file.place, reading.source.options.skip_lines or 0)
        head = data if ended else data[: after_last_line(data)]
        dialect = find_dialect(head, file.place, reading)
        if dialect is None and ended:
            return
        if dialect is None:
            raise damaged(file.place, "csv", "no header is near its start")
        parser, parsed = _Parser(dialect, file.place), 0
        line, data = count_lines(data, 0, dialect.body_start) + 1, data[dialect.body_start :]
        while True:
            used = yield from parser.parse(data, line, ended)
            line, data, parsed = line + count_lines(data, 0, used), data[used:], parsed + used
            if ended:
                break
            if len(data) > MAX_RECORD_BYTES:
                raise record_too_large(f"{file.place}, line {line}", _UNCLOSED)
            # Short cells double in size when each gains an offset.
            data, ended = read_more(stream, data, max(1, reading.chunk_bytes // 2))
        if not parsed:
            yield Chunk(pa.RecordBatch.from_pylist([], parser.schema), lambda _: file.place)


def _read_head(stream: IO[bytes], place: str, skipped: int) -> tuple[bytes, bool]:
    """The same bytes under any budget, so that the dialect is the same too."""
    data, ended = read_more(stream, b"", _HEAD_BYTES)
    while not ended and count_lines(data) < _HEAD_LINES + skipped:
        if len(data) - after_last_line(data) > MAX_RECORD_BYTES:
            raise record_too_large(place)
        if len(data) > 16 * _HEAD_BYTES and count_lines(data) > 2 + skipped:
            break
        data, ended = read_more(stream, data, _HEAD_BYTES)
    start = data[:512].lstrip().lower()
    if start.startswith((b"<!doctype html", b"<html")):
        raise damaged(place, "csv", "it is a web page, as a server sends in place of a download")
    if start.startswith(b"version https://git-lfs"):
        raise Error(f"{place} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if b"\0" in start and (kind := kind_by_content(data[:512])):
        raise damaged(place, "csv", f"it looks like {kind}")
    return data, ended


@dataclass(frozen=True)
class _Piece:
    """Whole, well-formed records. Where each starts is found only if someone asks."""

    data: bytes
    start: int
    end: int
    first_line: int
    dialect: Dialect

    @cached_property
    def bounds(self) -> list[int]:
        records = self.dialect.syntax.record.finditer(self.data, self.start, self.end)
        return [*(record.start() for record in records), self.end]

    @cached_property
    def lines(self) -> np.ndarray:
        starts = find_lines(self.data[self.start : self.end], self.end - self.start)[0]
        return self.first_line + np.searchsorted(self.start + starts, self.bounds)

    def is_blank(self, record: int) -> bool:
        return bool(self.dialect.syntax.blank.match(self.data, self.bounds[record], self.end))


class _Parser:
    def __init__(self, dialect: Dialect, place: str) -> None:
        self.dialect, self.syntax, self.place = dialect, dialect.syntax, place
        # Prose has commas and semicolons on most lines, so there a count of them tells nothing.
        self.doubts_quotes = bool(self.syntax.quote) and self.syntax.delimiter not in ",; "
        untyped = {UNTYPED: dialect.decimal}
        self.schema = pa.schema(
            [pa.field(name, pa.string(), metadata=untyped) for name in dialect.names if name]
        )
        self.numbers = [str(number) for number in range(len(dialect.names))]
        self.converting = csv.ConvertOptions(column_types=dict.fromkeys(self.numbers, pa.string()))
        self.parsing = csv.ParseOptions(
            delimiter=self.syntax.delimiter,
            quote_char=self.syntax.quote or False,
            newlines_in_values=True,
            ignore_empty_lines=False,
        )

    def parse(self, data: bytes, line: int, ended: bool) -> Generator[Chunk | BadRecord, None, int]:
        """Yields the whole records in `data`, and returns where they end."""
        end = self.syntax.whole_records(data, ended)
        if end is not None and not self._may_repeat_header(data):
            try:
                chunks = list(self._chunks(_Piece(data, 0, end, line, self.dialect)))
            except pa.ArrowInvalid:
                pass
            else:
                yield from chunks
                return end
        return (yield from self._parse_around_bad_records(data, line, ended))

    def _may_repeat_header(self, data: bytes) -> bool:
        return len(self.numbers) > 1 and bool(self.dialect.header) and self.dialect.header in data

    def _is_header(self, record: bytes) -> bool:
        bare = record.removeprefix(BOM_UTF8).rstrip(b"\r\n")
        return len(self.numbers) > 1 and bare == self.dialect.header != b""

    def _parse_around_bad_records(
        self, data: bytes, line: int, ended: bool
    ) -> Generator[Chunk | BadRecord, None, int]:
        end = len(data) if ended else after_last_line(data)
        regular, is_utf8 = self.syntax.record_of(len(self.numbers)), not not_utf8(data[:end])
        start = position = 0
        while position < end:
            match = regular.match(data, position, end)
            if match and (is_utf8 or not not_utf8(match[0])) and not self._is_header(match[0]):
                position = match.end()
                continue
            if not ended and self.syntax.open_quote.match(data, position, end):
                break
            yield from self._chunks(_Piece(data, start, position, line, self.dialect))
            line += count_lines(data, start, position)
            start, reason = self._diagnose(data, position, end)
            if reason:
                yield BadRecord(f"{self.place}, line {line}", reason)
            line += count_lines(data, position, start)
            position = start
        yield from self._chunks(_Piece(data, start, position, line, self.dialect))
        return position

    def _diagnose(self, data: bytes, start: int, end: int) -> tuple[int, str | None]:
        """Where an irregular record ends, and what is wrong with it unless it is blank."""
        if blank := self.syntax.blank.match(data, start, end):
            return blank.end(), None
        if record := self.syntax.record.match(data, start, end):
            if self._is_header(record[0]):
                return record.end(), "the header is repeated, as when files are joined end to end"
            return record.end(), not_utf8(record[0]) or (
                f"expected {len(self.numbers)} cells separated by {self.syntax.delimiter!r}, "
                f"found {len(self.syntax.cells(record[0]))}. Put quotes around a cell that holds "
                "the separator; if the header was misread, set options.delimiter or "
                "options.skip_lines"
            )
        return after_line(data, start), UNCLOSED_QUOTE

    def _chunks(self, piece: _Piece) -> Iterator[Chunk]:
        if piece.start == piece.end:
            return
        content = pa.py_buffer(piece.data)[piece.start : piece.end]
        if self.syntax.is_padded:
            content = pa.py_buffer(self.syntax.without_padding(content.to_pybytes()))
        # Arrow would take a leading U+FEFF for a byte-order mark, so give it a line to skip.
        has_mark = content[:3] == BOM_UTF8
        if has_mark or not content.size:
            content = pa.py_buffer(b"\n" + content.to_pybytes())
        reading = csv.ReadOptions(
            use_threads=False,
            block_size=content.size + 1,
            column_names=self.numbers,
            skip_rows=has_mark,
        )
        table = csv.read_csv(pa.BufferReader(content), reading, self.parsing, self.converting)
        (rows,) = table.combine_chunks().to_batches()
        records = np.arange(rows.num_rows)
        if blank := [row for row in _seemingly_blank(rows) if piece.is_blank(row)]:
            records = np.delete(records, blank)
            rows = rows.take(records)

        def place(row: int) -> str:
            return f"{self.place}, line {piece.lines[records[row]]}"

        if self.doubts_quotes and (merged := self._merged_records(piece, rows, records)):
            self.doubts_quotes = False
            log.warning(
                "%s: a quoted cell runs over lines that each look like a whole row, and they are "
                "read as one. If quotes are plain text in this file, set `quote: none` in options.",
                place(merged[0]),
            )
        columns = []
        for name, cells in zip(self.dialect.names, rows.columns, strict=True):
            if name:
                columns.append(cells)
            elif (row := pc.index(_is_blank(cells), False).as_py()) >= 0:
                raise Error(
                    f"{place(row)} has a value in a column that the header does not name. Name "
                    "it there, or give options.column_names with `header: true`."
                )
        yield Chunk(pa.RecordBatch.from_arrays(columns, schema=self.schema), place)

    def _merged_records(
        self, piece: _Piece, rows: pa.RecordBatch, records: np.ndarray
    ) -> list[int]:
        """The rows of several lines, each with as many delimiters as the header."""
        delimiter = self.syntax.delimiter
        if piece.data.find(self.syntax.quote.encode(), piece.start, piece.end) < 0:
            return []
        holders = (pc.indices_nonzero(pc.match_substring(c, delimiter)) for c in rows.columns)
        merged = []
        for row in sorted({row for found in holders for row in found.to_pylist()}):
            start, end = piece.bounds[records[row] : records[row] + 2]
            counts = [line.count(delimiter.encode()) for line in piece.data[start:end].splitlines()]
            if len(counts) > 1 and set(counts) == {rows.num_columns - 1}:
                merged.append(row)
        return merged


def _is_blank(cells: pa.Array) -> pa.Array:
    return pc.or_(pc.equal(pc.binary_length(cells), 0), pc.ascii_is_space(cells))


def _seemingly_blank(rows: pa.RecordBatch) -> list[int]:
    blank = None
    for cells in rows.columns:
        blank = _is_blank(cells) if blank is None else pc.and_(blank, _is_blank(cells))
        if not blank.true_count:
            return []
    return pc.indices_nonzero(blank).to_pylist()
