"""Quotes and carriage returns that a delimited file may not mean as they are read."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.params.options import Options
from shardmill.readers.text.cell_forms import is_figure
from shardmill.readers.text.lines import ends_lines_with_feeds
from shardmill.readers.text.syntax import Syntax

# Prose has these on most lines, so a count of them tells little.
_IN_PROSE = ",; "
_LEAST_SHARE_OF_WHOLE_ROWS = 0.8
_MOST_REPEATS = 50  # in a pattern, which would otherwise grow with the table's width
_STRETCH_BYTES = 1 << 20
_PLAIN_QUOTES = "If quotes are plain text in this file, set `quote: none` in options."


class StrayMarks:
    """The checks for stray quotes and carriage returns in one delimited file.

    An option that is set, even to what it would be anyway, turns its check off.
    """

    def __init__(self, syntax: Syntax, width: int, options: Options, head: bytes) -> None:
        self._syntax, self._width = syntax, width
        self.checks_returns = options.line_end is None and ends_lines_with_feeds(head)
        self.checks_quotes = options.quote is None and width > 1
        self.has_warned = False

    def may_hide_rows(self, rows: pa.RecordBatch) -> list[int]:
        """Returns the only rows for which `hides_rows` need be asked, since that is slow."""
        delimiter = self._syntax.delimiter
        suspects: set[int] = set()
        for column, cells in enumerate(rows.columns):
            if not len(broken := _with_line_ends(cells)):
                continue
            pattern = self._start_of_rows(column) if delimiter in _IN_PROSE else _escaped(delimiter)
            found = pc.match_substring_regex(cells.take(broken), pattern)
            suspects.update(broken[found.to_numpy(zero_copy_only=False)].tolist())
        return sorted(suspects)

    def _start_of_rows(self, column: int) -> str:
        """A pattern for a cell that starts with the rest of its row, and goes on with another."""
        delimiter = _escaped(self._syntax.delimiter)
        text = rf"[^{delimiter}\r\n]*"

        def line(delimiters: int) -> str:
            count = delimiters if delimiters < _MOST_REPEATS else f"{_MOST_REPEATS},"
            return f"{text}({delimiter}{text}){{{count}}}"

        rest, whole = line(self._width - 1 - column), line(self._width - 1)
        return rf"^{rest}[\r\n]+({whole}[\r\n]|{line(column)}$)"

    def as_written(self, rows: pa.RecordBatch, row: int) -> bytes:
        """Spells a row as a record again, which is far cheaper than to find it in the file."""
        delimiter = self._syntax.delimiter
        cells = (column[row].as_py() for column in rows.columns)
        special = re.compile(rf"[{_escaped(delimiter)}\r\n]")
        quoted = ('"' + c.replace('"', '""') + '"' if special.search(c) else c for c in cells)
        return delimiter.join(quoted).encode()

    def hides_rows(self, record: bytes) -> bool:
        """Whether a record's lines look like rows, between two quotes that are plain text."""
        delimiter = self._syntax.delimiter.encode()
        lines = [line for line in record.splitlines() if line.strip(b" " + delimiter)]
        whole = [line.count(delimiter) == self._width - 1 for line in lines]
        is_regular = sum(whole) >= _LEAST_SHARE_OF_WHOLE_ROWS * len(whole)
        return self.checks_quotes and len(whole) > 1 and whole[0] and is_regular

    def report_quotes(self, record: bytes, where: Callable[[], str]) -> None:
        """Refuses a record that `hides_rows` where no writer would have made it, or else warns."""
        delimiter = self._syntax.delimiter
        inner = [line for line in record.splitlines()[1:-1] if line.strip()]
        # A cell of indented code or of a table is told from rows by its empty first cells.
        has_whole_row = bool(inner) and not any(line[:1].isspace() for line in inner)
        cells = [cell for cell in self._syntax.cells(record) if "\n" in cell or "\r" in cell]
        has_lone_quote = any(delimiter in (cell[0], cell[-1]) for cell in cells)
        signs = has_whole_row + has_lone_quote + (delimiter not in _IN_PROSE)
        cause = "a quoted cell runs over lines that each look like a whole row"
        if signs > 1 or self._has_columns(record):
            raise Error(
                f"{where()}: {cause}. {_PLAIN_QUOTES} If it is one cell, set `quote: '\"'`."
            )
        if not self.has_warned and (has_lone_quote or delimiter not in _IN_PROSE):
            self.has_warned = True
            warn("stray quotes", f"{where()}: {cause}, and they are read as one. {_PLAIN_QUOTES}")

    def _has_columns(self, record: bytes) -> bool:
        """Whether a record's lines are alike column by column, as rows are and prose is not."""
        lines = record.decode(errors="replace").splitlines()
        rows = [line.split(self._syntax.delimiter) for line in lines]
        rows = [row for row in rows if len(row) == self._width]
        if len(rows) < 2:
            return False
        figures = [
            [is_figure(cell.strip()) for cell in cells if cell.strip()]
            for cells in zip(*rows, strict=True)
        ]
        if any(len(column) > 1 and all(column) for column in figures):
            return True
        if len(rows) < 3 or any(column[:1] == [True] for column in figures):
            return False
        # In prose, a space or the end of the line follows each comma.
        tight = sum(any(cell[:1].strip() for cell in row[1:]) for row in rows)
        is_tight = self._syntax.is_padded or tight >= _LEAST_SHARE_OF_WHOLE_ROWS * len(rows)
        return is_tight and not any(row[0][:1].isspace() or not row[0] for row in rows)

    def check_return(self, data: bytes, end: int, where: str) -> None:
        """Warns if a record ends with a lone CR, in a file whose other lines do not."""
        if (
            self.checks_returns
            and data[end - 1] == ord("\r")
            and data[end : end + 1] not in b"\r\n"
        ):
            self.checks_returns = False
            warn_of_return(where, is_kept=False)


def _with_line_ends(cells: pa.Array) -> np.ndarray:
    """Returns the cells that have LF, CR or a lower byte, from one scan of all their text."""
    _, offsets, text = cells.buffers()
    starts = np.frombuffer(offsets, np.int32)[cells.offset :][: len(cells) + 1]
    octets = np.frombuffer(text, np.uint8)[: starts[-1]]
    found = [
        at + np.flatnonzero(octets[at:][:_STRETCH_BYTES] <= ord("\r"))
        for at in range(starts[0], starts[-1] + 1, _STRETCH_BYTES)
    ]
    return np.unique(starts.searchsorted(np.concatenate(found), "right") - 1)


def _escaped(delimiter: str) -> str:
    return f"\\x{ord(delimiter):02x}"


def warn_of_return(where: str, is_kept: bool) -> None:
    taken, other = ("as text", "any") if is_kept else ("as the end of a line", "lf")
    warn(
        "stray carriage return",
        f"{where} has a carriage return with no line feed, which is read {taken}. If that is "
        f"wrong, set `line_end: {other}` in options.",
    )
