"""The grammar of delimited text: where its records end, and which are well formed."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardmill.readers.text.lines import after_last_line

UNCLOSED_QUOTE = (
    "a quoted cell is not closed, or text follows its closing quote. Double each quote inside a "
    "cell; if quotes are plain text in this file, set options.quote to none"
)
_END = r"(?:\r\n|\r|\n|\Z)"


@dataclass(frozen=True)
class Syntax:
    """RFC 4180, except that a quote inside a cell that did not start with one is plain text."""

    delimiter: str
    quote: str
    is_padded: bool = False  # a space follows each delimiter, and is no part of the cell

    @cached_property
    def _separator(self) -> str:
        return f"\\x{ord(self.delimiter):02x}"

    @cached_property
    def _cell(self) -> str:
        plain, q = rf"[^{self._separator}\r\n]*+", self.quote
        cell = f"(?>{q}[^{q}]*+(?:{q}{q}[^{q}]*+)*+{q}|(?!{q}){plain})" if q else plain
        return self._padding + cell

    @property
    def _padding(self) -> str:
        return " *+" if self.is_padded else ""

    def without_padding(self, records: bytes) -> bytes:
        cell = rf" *+({self._cell}(?:{self._separator}|{_END}))"
        return b"".join(re.findall(cell.encode(), records))

    @cached_property
    def record(self) -> re.Pattern[bytes]:
        return re.compile(f"{self._cell}(?:{self._separator}{self._cell})*+{_END}".encode())

    @cached_property
    def blank(self) -> re.Pattern[bytes]:
        return re.compile(rf"[ \t{self._separator}]*+{_END}".encode())

    @cached_property
    def open_quote(self) -> re.Pattern[bytes]:
        """A record whose last cell's quote is still open at the end of the data."""
        q = self.quote or "(?!)"
        inside = f"[^{q}]*+(?:{q}{q}[^{q}]*+)*+" if self.quote else ""
        return re.compile(
            rf"(?:{self._cell}{self._separator})*+{self._padding}{q}{inside}\Z".encode()
        )

    def record_of(self, width: int) -> re.Pattern[bytes]:
        more = f"(?:{self._separator}{self._cell}){{{width - 1}}}"
        return re.compile(f"{self._cell}{more}{_END}".encode())

    def cells(self, record: bytes, is_well_formed: bool = True) -> list[str]:
        text, q = record.decode(errors="replace").rstrip("\r\n"), self.quote
        if not (is_well_formed and q and q in text):
            return text.split(self.delimiter)
        cells = re.findall(f"{self._padding}({self._cell}){self._separator}", text + self.delimiter)
        return [cell[1:-1].replace(q + q, q) if cell[:1] == q else cell for cell in cells]

    def whole_records(self, data: bytes, ended: bool) -> int | None:
        """Where the last whole record ends, by counting quotes. None if that would not tell,
        because some quote neither starts a cell, ends one nor doubles another."""
        end = len(data) if ended else after_last_line(data)
        if not self.quote or data.find(self.quote.encode(), 0, end) < 0:
            return end
        octets = np.frombuffer(data, np.uint8, end)
        quotes = np.flatnonzero(octets == ord(self.quote))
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
