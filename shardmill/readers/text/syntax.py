"""The grammar of delimited text: where its records end, and which are well formed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardmill.readers.text.lines import after_last_line, offsets_of

UNCLOSED_QUOTE = (
    "a quoted cell is not closed, or text follows its closing quote. Double each quote inside a "
    "cell; if quotes are plain text in this file, set options.quote to none"
)
# As a database's dump of unquoted cells means them. \N is a null.
_CONTROLS = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"N": b""}


@dataclass(frozen=True)
class Syntax:
    """The delimiter and quoting of a file, with regular expressions for its records.

    It follows RFC 4180, except that a quote inside a cell that did not start with one is plain
    text.
    """

    delimiter: str
    quote: str
    is_padded: bool = False  # a space follows each delimiter, and is no part of the cell
    has_escapes: bool = False
    keeps_returns: bool = False  # a CR ends no line, unless an LF follows

    @cached_property
    def _separator(self) -> str:
        return f"\\x{ord(self.delimiter):02x}"

    @property
    def _end(self) -> str:
        return r"(?:\r*+\n|\r*+\Z)" if self.keeps_returns else r"(?:\r\n|\r|\n|\Z)"

    @property
    def _inside(self) -> str:
        """What may lie between a cell's quotes."""
        q = self.quote
        if self.has_escapes:
            return rf"(?:[^{q}\\]++|\\[\s\S]|{q}{q})*+"
        return f"[^{q}]*+(?:{q}{q}[^{q}]*+)*+"

    @cached_property
    def _cell(self) -> str:
        q, plain = self.quote, rf"[^{self._separator}\r\n]*+"
        if self.has_escapes and not q:
            plain = rf"(?:[^{self._separator}\r\n\\]++|\\[\s\S]?)*+"
        if self.keeps_returns:
            plain = rf"{plain}(?:\r++(?!\n|\Z){plain})*+"
        return self._padding + (f"(?>{q}{self._inside}{q}|(?!{q}){plain})" if q else plain)

    @property
    def _padding(self) -> str:
        return " *+" if self.is_padded else ""

    def is_unusual(self, data: bytes) -> bool:
        """Whether `data` has what neither Arrow nor a count of quotes would understand."""
        return (self.has_escapes and b"\\" in data) or (
            self.keeps_returns and data.count(b"\r") > data.count(b"\r\n")
        )

    def without_padding(self, records: bytes) -> bytes:
        cell = rf" *+({self._cell}(?:{self._separator}|{self._end}))"
        return b"".join(re.findall(cell.encode(), records))

    def standardised(self, records: bytes) -> bytes:
        """The same records, with every cell in double quotes and no other escape."""
        lines = (
            self.delimiter.encode().join(
                b'"%s"' % cell.replace(b'"', b'""') for cell in self._values(record[0])
            )
            for record in self.record.finditer(records)
            if record[0]
        )
        return b"\n".join(lines)

    @cached_property
    def record(self) -> re.Pattern[bytes]:
        return re.compile(f"{self._cell}(?:{self._separator}{self._cell})*+{self._end}".encode())

    @cached_property
    def blank(self) -> re.Pattern[bytes]:
        return re.compile(rf"[ \t{self._separator}]*+{self._end}".encode())

    @cached_property
    def open_quote(self) -> re.Pattern[bytes]:
        """A record whose last cell's quote is still open at the end of the data."""
        opened = self.quote + self._inside if self.quote else "(?!)"
        return re.compile(rf"(?:{self._cell}{self._separator})*+{self._padding}{opened}\Z".encode())

    def record_of(self, width: int) -> re.Pattern[bytes]:
        """Returns a pattern for a record of exactly `width` cells."""
        more = f"(?:{self._separator}{self._cell}){{{width - 1}}}"
        return re.compile(f"{self._cell}{more}{self._end}".encode())

    def cells(self, record: bytes, is_well_formed: bool = True) -> list[str]:
        if is_well_formed and (self.has_escapes or (self.quote and self.quote.encode() in record)):
            return [cell.decode(errors="replace") for cell in self._values(record)]
        return record.decode(errors="replace").rstrip("\r\n").split(self.delimiter)

    @cached_property
    def _cell_and_border(self) -> re.Pattern[bytes]:
        border = f"(?:({self._separator})|{self._end})"
        return re.compile(f"{self._padding}({self._cell}){border}".encode())

    def _values(self, record: bytes) -> Iterator[bytes]:
        q = self.quote.encode()
        for cell, separator in self._cell_and_border.findall(record):
            if not (self.has_escapes and b"\\" in cell):
                yield cell[1:-1].replace(q + q, q) if q and cell[:1] == q else cell
            elif not q:
                yield re.sub(rb"\\([\s\S])", lambda found: _CONTROLS.get(found[1], found[1]), cell)
            elif cell[:1] == q:
                yield re.sub(rb"\\([\\%s])|%s(%s)" % (q, q, q), rb"\1\2", cell[1:-1])
            else:
                yield re.sub(rb"\\([\\%s])" % q, rb"\1", cell)
            if not separator:
                return

    def end_of_lines(self, data: bytes, ended: bool) -> int:
        """Where the last line ends that no more data can add to."""
        end = len(data) if ended else after_last_line(data, self.keeps_returns)
        may_escape_ends = self.has_escapes and not (self.quote or ended)
        while may_escape_ends and data[:end].rstrip(b"\r\n").endswith(b"\\"):
            end = after_last_line(data[:end].rstrip(b"\r\n"), self.keeps_returns)
        return end

    def whole_records(self, data: bytes, ended: bool) -> int | None:
        """Returns where the last whole record ends, by counting quotes.

        None means that a count would not tell, because some quote neither starts a cell, ends one
        nor doubles another.
        """
        if self.is_unusual(data):
            return None
        end = self.end_of_lines(data, ended)
        if not self.quote or data.find(self.quote.encode(), 0, end) < 0:
            return end
        octets = np.frombuffer(data, np.uint8, end)
        quotes = offsets_of(ord(self.quote), octets)
        opening, closing = quotes[::2], quotes[1::2]
        borders = np.zeros(256, bool)
        borders[list(f"{self.delimiter}{self.quote}\r\n".encode())] = True
        before, after = opening[opening > 0] - 1, closing[closing < end - 1] + 1
        if not (borders[octets[before]].all() and borders[octets[after]].all()):
            return None
        if len(opening) == len(closing):
            return end
        if ended:
            return None
        for pair in reversed(range(len(opening))):
            gap = (closing[pair - 1] if pair else 0), opening[pair]
            if (line_end := max(data.rfind(b"\n", *gap), data.rfind(b"\r", *gap))) >= 0:
                return line_end + 1
        return 0
