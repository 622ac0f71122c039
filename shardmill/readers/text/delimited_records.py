"""The records of a delimited file: good ones to Arrow, and bad ones named with their cause."""

from codecs import BOM_UTF8
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from shardmill.base.errors import Error
from shardmill.readers.reading import NAMELESS, UNTYPED, BadRecord, Chunk
from shardmill.readers.text.decoding import not_utf8
from shardmill.readers.text.dialect import Dialect
from shardmill.readers.text.lines import (
    after_line,
    count_lines,
    find_lines,
    stray_return,
)
from shardmill.readers.text.stray_marks import StrayMarks
from shardmill.readers.text.syntax import UNCLOSED_QUOTE
from shardmill.readers.thousands import without_separators

_ESCAPED_QUOTE = (
    "a backslash comes before a quote, as Spark and MySQL write them. If it escapes that quote, "
    "set options.escape to backslash"
)


@dataclass(frozen=True)
class _Region:
    """A range of whole, well-formed records. Where each starts is found only if someone asks."""

    data: bytes
    start: int
    end: int
    first_line: int
    dialect: Dialect
    is_unusual: bool = False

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


class RecordParser:
    """Parses one file's records, at Arrow's speed wherever they are well formed."""

    def __init__(
        self, dialect: Dialect, strays: StrayMarks, place: str, declared: Mapping[str, str]
    ) -> None:
        self.declared = declared
        self.dialect, self.syntax, self.place = dialect, dialect.syntax, place
        self.strays, self.escaping = strays, replace(self.syntax, has_escapes=True)
        untyped = {UNTYPED: dialect.decimal}
        nameless = untyped | {NAMELESS: ""}
        self.schema = pa.schema(
            pa.field(name, pa.string(), metadata=nameless if number < dialect.nameless else untyped)
            for number, name in enumerate(dialect.names)
            if name
        )
        self.numbers = [str(number) for number in range(len(dialect.names))]
        self.converting = csv.ConvertOptions(column_types=dict.fromkeys(self.numbers, pa.string()))

    def parse(self, data: bytes, line: int, ended: bool) -> Generator[Chunk | BadRecord, None, int]:
        """Yields the whole records in `data`, and returns where they end."""
        end = self.syntax.whole_records(data, ended)
        if end is not None and not self._may_repeat_header(data):
            try:
                chunks = list(self._chunks(_Region(data, 0, end, line, self.dialect)))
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
        """Checks each record in turn, and gives Arrow the regions between the bad ones."""
        end = self.syntax.end_of_lines(data, ended)
        regular, is_utf8 = self.syntax.record_of(len(self.numbers)), not not_utf8(data[:end])
        start = position = 0
        is_unusual = self.syntax.is_unusual(data)
        while position < end:
            match = regular.match(data, position, end)
            if match and (is_utf8 or not not_utf8(match[0])) and not self._is_header(match[0]):
                position = match.end()
                continue
            readings = (self.syntax, self.escaping)
            if not ended and any(s.open_quote.match(data, position, end) for s in readings):
                break
            yield from self._chunks(_Region(data, start, position, line, self.dialect, is_unusual))
            line += count_lines(data, start, position)
            where = f"{self.place}, line {line}"
            start, reason = self._diagnose(data, position, end, where)
            if reason:
                self.strays.check_return(data, start, where)
                yield BadRecord(where, reason)
            line += count_lines(data, position, start)
            position = start
        yield from self._chunks(_Region(data, start, position, line, self.dialect, is_unusual))
        return position

    def _diagnose(self, data: bytes, start: int, end: int, where: str) -> tuple[int, str | None]:
        """Returns where an irregular record ends, and what is wrong with it unless it is blank."""
        if blank := self.syntax.blank.match(data, start, end):
            return blank.end(), None
        escaped = self.escaping.record_of(len(self.numbers)).match(data, start, end)
        if escaped and self.syntax.quote and f"\\{self.syntax.quote}".encode() in escaped[0]:
            return escaped.end(), not_utf8(escaped[0]) or _ESCAPED_QUOTE
        if record := self.syntax.record.match(data, start, end):
            if self.strays.hides_rows(record[0]):
                self.strays.report_quotes(record[0], lambda: where)
            if self._is_header(record[0]):
                return record.end(), "the header is repeated, as when files are joined end to end"
            return record.end(), not_utf8(record[0]) or (
                f"expected {len(self.numbers)} cells separated by {self.syntax.delimiter!r}, "
                f"found {len(self.syntax.cells(record[0]))}. Put quotes around a cell that holds "
                "the separator; if the header was misread, set options.delimiter or "
                "options.skip_lines"
            )
        return after_line(data, start), UNCLOSED_QUOTE

    def _chunks(self, region: _Region) -> Iterator[Chunk]:
        """Has Arrow parse a region, and leaves out its blank rows and unnamed columns."""
        if region.start == region.end:
            return
        content = pa.py_buffer(region.data)[region.start : region.end]
        quote = self.syntax.quote
        if region.is_unusual:
            content, quote = pa.py_buffer(self.syntax.standardised(content.to_pybytes())), '"'
        elif self.syntax.is_padded:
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
        parsing = csv.ParseOptions(
            delimiter=self.syntax.delimiter,
            quote_char=quote or False,
            newlines_in_values=True,
            ignore_empty_lines=False,
        )
        table = csv.read_csv(pa.BufferReader(content), reading, parsing, self.converting)
        (rows,) = table.combine_chunks().to_batches()
        self._check_marks(region, rows)
        records = np.arange(rows.num_rows)
        if blank := [row for row in _seemingly_blank(rows) if region.is_blank(row)]:
            records = np.delete(records, blank)
            rows = rows.take(records)

        def place(row: int) -> str:
            return self._place_of(region, records[row])

        columns = []
        for name, cells in zip(self.dialect.names, rows.columns, strict=True):
            if name:
                columns.append(cells)
            elif (row := pc.index(_is_blank(cells), False).as_py()) >= 0:
                raise Error(
                    f"{place(row)} has a value in a column that the header does not name. Name "
                    "it there, or give options.column_names with `header: true`."
                )
        chunk = Chunk(pa.RecordBatch.from_arrays(columns, schema=self.schema), place)
        if self.dialect.is_decimal_known:
            chunk = without_separators(chunk, self.declared, self.dialect.decimal)
        yield chunk

    def _place_of(self, region: _Region, record: int) -> str:
        return f"{self.place}, line {region.lines[record]}"

    def _check_marks(self, region: _Region, rows: pa.RecordBatch) -> None:
        data, strays = region.data, self.strays
        if strays.checks_quotes and data.find(b'"', region.start, region.end) >= 0:
            for row in strays.may_hide_rows(rows):
                if strays.hides_rows(record := strays.as_written(rows, row)):
                    strays.report_quotes(record, partial(self._place_of, region, row))
        if strays.checks_returns and stray_return(data, region.start, region.end) is not None:
            for end, line in zip(region.bounds[1:], region.lines, strict=False):
                strays.check_return(data, end, f"{self.place}, line {line}")


def _is_blank(cells: pa.Array) -> pa.Array:
    return pc.or_(pc.equal(pc.binary_length(cells), 0), pc.ascii_is_space(cells))


def _seemingly_blank(rows: pa.RecordBatch) -> list[int]:
    blank = None
    for cells in rows.columns:
        blank = _is_blank(cells) if blank is None else pc.and_(blank, _is_blank(cells))
        if not blank.true_count:
            return []
    return pc.indices_nonzero(blank).to_pylist()
