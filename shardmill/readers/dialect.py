"""How a delimited file is written, worked out from its start."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

from shardmill.errors import Error
from shardmill.readers.base import Reading
from shardmill.readers.decoding import LINE, count_lines, not_utf8
from shardmill.readers.limits import MAX_COLUMNS
from shardmill.readers.options import Options
from shardmill.readers.syntax import Syntax

log = logging.getLogger(__name__)

_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 20
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_COMMA_NUMBER = re.compile(r"[-+]?(\d+|\d{1,3}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Row:
    cells: list[str]
    start: int
    end: int
    follows_blank: bool

    @property
    def is_title(self) -> bool:
        return self.cells[0].startswith("#") or not any(self.cells[1:])


@dataclass(frozen=True)
class Dialect:
    """`names` has None for an empty column that a closing delimiter makes."""

    syntax: Syntax
    names: list[str | None]
    decimal: str
    body_start: int


def find_dialect(head: bytes, place: str, reading: Reading) -> Dialect | None:
    """None if there is not even a header. `head` is whole lines from the start of the file."""
    options, start = reading.source.options, 0
    for _ in range(min(options.skip_lines or 0, len(head))):
        start = LINE.match(head, start).end()  # type: ignore[union-attr]
    delimiter = options.delimiter
    if hint := re.compile(rb'"?sep=([,;\t|])"?(\r\n|\r|\n)').match(head, start):  # Excel's
        delimiter, start = delimiter or hint[1].decode(), hint.end()
    quote = "" if options.quote == "none" else options.quote
    if delimiter is None and reading.source.format == "tsv" and b"\t" in head:
        delimiter = "\t"
    syntax = Syntax(delimiter or _find_delimiter(head, start, quote, place, reading), quote)
    rows = _sample(head, start, syntax)
    if not rows:
        return None

    title = 0 if options.skip_lines is not None else _title_rows(rows, reading.declared)
    first, *rest = rows[title:]
    where = f"{place}, line {count_lines(head, 0, first.start) + 1}"
    if len(first.cells) > MAX_COLUMNS:
        raise Error(f"{where} has more than {MAX_COLUMNS:,} cells. Store such rows as arrays.")
    has_header = _has_header(first, options, reading.declared, where)
    if has_header and (problem := not_utf8(head[first.start : first.end])):
        raise Error(f"{where}: {problem}.")
    if title and not has_header:
        raise Error(
            f"{where} starts the rows, but what is above it may be a title or a bad row. Set "
            "options.skip_lines to the number of lines to pass over, which may be 0."
        )
    if title:
        log.warning(
            "%s is read as the header, and what is above it as a title. If that is wrong, set "
            "options.skip_lines.", where,
        )  # fmt: skip
    body = [row.cells for row in rows[title + has_header :] if len(row.cells) == len(first.cells)]
    names = _names(first.cells, has_header, body if rest else [], options, where)
    decimal = options.decimal or _decimal_mark(names, body, syntax, reading.declared, place)
    return Dialect(syntax, names, decimal, first.end if has_header else start)


def _sample(head: bytes, position: int, syntax: Syntax) -> list[Row]:
    rows: list[Row] = []
    follows_blank = False
    while position < len(head) and len(rows) < _SAMPLE_ROWS:
        match = syntax.record.match(head, position)
        end = (match or LINE.match(head, position)).end()  # type: ignore[union-attr]
        if syntax.blank.fullmatch(head, position, end):
            follows_blank = True
        else:
            cells = syntax.cells(head[position:end], is_well_formed=match is not None)
            rows.append(Row([cell.strip() for cell in cells], position, end, follows_blank))
            follows_blank = False
        position = end
    return rows


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells, the larger on a tie, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda item: item[::-1], default=(1, 0))


def _find_delimiter(head: bytes, start: int, quote: str, place: str, reading: Reading) -> str:
    """The one that divides the header, and most rows into as many cells."""
    scores = {}
    for delimiter in _DELIMITERS:
        if delimiter.encode() not in head:
            continue
        syntax = Syntax(delimiter, quote)
        rows = _sample(head, start, syntax)
        table = rows[_title_rows(rows, reading.declared) :]
        if table and (width := len(table[0].cells)) > 1:
            regular = sum(
                len(row.cells) == width and bool(syntax.record.match(head, row.start))
                for row in table
            )
            scores[delimiter] = (_declared_in(table[0], reading.declared), regular / len(rows))
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and "\t" not in best:
        raise Error(
            f"{place}: its cells could be separated by {best[0]!r} or by {best[1]!r}. Set "
            "options.delimiter."
        )
    return "\t" if "\t" in best else best[0] if best else ","


def _declared_in(row: Row, declared: Mapping[str, str]) -> int:
    return len({_plain(cell) for cell in row.cells} & set(map(_plain, declared))) if declared else 0


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def _title_rows(rows: list[Row], declared: Mapping[str, str]) -> int:
    """How many rows are above the header. A row that is merely too short is not a title."""
    top = rows[: _MAX_TITLE_ROWS + 1]
    named = [_declared_in(row, declared) for row in top]
    if any(named[:1]):
        return 0
    width, _ = _usual_width([row for row in rows if not row.is_title])
    full = [i for i, row in enumerate(top) if len(row.cells) == width and not row.is_title]
    if not full or not any(row.is_title or len(row.cells) != width for row in top[:1]):
        # A title with a delimiter in it looks like a header, unless a declared name says not.
        return next((i for i in full[:4] if named[i] > 1 or named[i] * top[i].follows_blank), 0)
    header = next((i for i in full[:4] if named[i] and top[i].follows_blank), full[0])
    below = rows[header:]
    if sum(len(row.cells) == width for row in below) <= len(below) / 2 or len(below) < 2:
        return 0
    is_apart = top[header].follows_blank and header > 0
    return header if named[header] or is_apart or all(r.is_title for r in top[:header]) else 0


def _has_header(first: Row, options: Options, declared: Mapping[str, str], where: str) -> bool:
    if options.header is not None:
        return options.header
    if options.column_names:
        return list(map(_plain, first.cells)) == list(map(_plain, options.column_names))
    numbers = [cell for cell in first.cells if _NUMBER.fullmatch(cell)]
    if not numbers or _declared_in(first, declared):
        return True
    if all(re.fullmatch(r"\d{1,5}", number) for number in numbers):
        values = list(map(int, numbers))
        counts_up = values[0] == 0 and all(b == a + 1 for a, b in pairwise(values))
        are_years = all(1900 <= value <= 2100 for value in values) and first.cells[0] != numbers[0]
        if are_years or (counts_up and len(values) > 2):  # pandas numbers unnamed columns
            return True
    raise Error(
        f"{where} should name the columns, but {numbers[0]!r} looks like data. If the file has no "
        "header, give options.column_names or set `header: false` in options. If this is the "
        "header, set `header: true`."
    )


def _names(
    cells: list[str], has_header: bool, body: list[list[str]], options: Options, where: str
) -> list[str | None]:
    if given := options.column_names:
        if len(given) != len(cells):
            raise Error(
                f"{where} has {len(cells)} cells, but options.column_names gives {len(given)} "
                "names. Give one for each, or set options.delimiter."
            )
        return list(given)
    names: list[str | None] = []
    for position, cell in enumerate(cells):
        if has_header and cell:
            names.append(cell)
        elif has_header and not any(row[position] for row in body) and any(cells):
            names.append(None)
        else:
            names.append(f"column_{position + 1}")
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise Error(
            f"{where} names two columns {twice[0]!r}. Rename one, or give options.column_names "
            "with `header: true`."
        )
    return names


def _decimal_mark(
    names: list[str | None],
    body: list[list[str]],
    syntax: Syntax,
    declared: Mapping[str, str],
    place: str,
) -> str:
    """Semicolons go with decimal commas. Elsewhere `8,20` may as well be a list of two."""
    not_numbers = {_plain(name) for name, kind in declared.items() if kind != "number"}
    found = []
    for name, cells in zip(names, zip(*body, strict=True), strict=False):
        with_comma = [cell for cell in cells if "," in cell]
        is_numeric = with_comma and all(_COMMA_NUMBER.fullmatch(cell) for cell in cells if cell)
        if name and is_numeric and _plain(name) not in not_numbers:
            found += [(name, cell) for cell in with_comma]
    if not found:
        return "."
    if syntax.delimiter == ";" and not all(_THOUSANDS.fullmatch(cell) for _, cell in found):
        return ","
    raise Error(
        f"{place}: the comma in {found[0][1]!r}, in column {found[0][0]!r}, may or may not be a "
        "decimal mark. Set options.decimal to ',' if it is, and to '.' if it is not."
    )
