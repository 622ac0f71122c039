"""How a delimited file is written, worked out from its start."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.params.options import Options
from shardmill.readers.column_names import fold
from shardmill.readers.limits import MAX_COLUMNS
from shardmill.readers.reading import Reading
from shardmill.readers.text.decoding import not_utf8
from shardmill.readers.text.header import (
    Row,
    declared_in,
    doubt_title,
    is_header,
    name_columns,
    refuse_second_header,
    title_rows,
)
from shardmill.readers.text.lines import after_line, count_lines
from shardmill.readers.text.syntax import UNCLOSED_QUOTE, Syntax
from shardmill.readers.thousands import SURELY_THOUSANDS

_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 200
_LARGEST_SAMPLE_BYTES = 16_000_000
_PADDING_SAMPLE_BYTES = 16384
_COMMA_NUMBER = re.compile(r"[-+]?(\d+|\d{1,3}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_SURELY_THOUSANDS = re.compile(SURELY_THOUSANDS)
_POINT_NUMBER = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_POINT_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


@dataclass(frozen=True)
class Dialect:
    """How a file is written, what its columns are called, and where its rows start.

    `names` has None for an empty column that a closing delimiter makes. `nameless` counts the blank
    cells with which the header starts. `is_decimal_known` is false where a point is only assumed,
    so that `1,250` could still mean two things.
    """

    syntax: Syntax
    names: list[str | None]
    decimal: str
    is_decimal_known: bool
    header: bytes
    body_start: int
    nameless: int = 0


def find_dialect(head: bytes, place: str, reading: Reading) -> Dialect | None:
    """Works out a file's dialect from `head`, its first whole lines. None means no header."""
    options = reading.source.options
    start, delimiter = _start_and_delimiter(head, place, reading)
    syntax = _syntax(head, start, delimiter, options)
    rows = _sample(head, start, syntax)
    if not rows:
        return None

    title = 0 if options.skip_lines is not None else title_rows(rows, reading.declared)
    first = rows[title]
    where = f"{place}, line {count_lines(head, 0, first.start) + 1}"
    if len(first.cells) > MAX_COLUMNS:
        raise Error(f"{where} has more than {MAX_COLUMNS:,} cells. Store such rows as arrays.")
    if not syntax.record.match(head, first.start):
        raise Error(f"{where}: {UNCLOSED_QUOTE}.")
    has_header = is_header(rows[title:], options, reading.declared, where)
    if has_header and (problem := not_utf8(head[first.start : first.end])):
        raise Error(f"{where}: {problem}.")
    if title:
        _report_title(has_header, where)
    body = [row.cells for row in rows[title + has_header :] if len(row.cells) == len(first.cells)]
    if options.header is None and has_header:
        refuse_second_header(rows[title:], reading.declared, where)
        if options.skip_lines is None and not options.column_names:
            doubt_title(rows[title:], reading.declared, where)
    names = name_columns(first.cells, has_header, body, options, where)
    decimal = options.decimal or _decimal_mark(names, body, syntax, reading.declared, place)
    is_known = bool(options.decimal) or decimal == "," or _has_commas(names, body, reading.declared)
    if not has_header:
        return Dialect(syntax, names, decimal, is_known, b"", start)
    header = head[first.start : first.end].rstrip(b"\r\n")
    nameless = 0 if options.column_names else next((i for i, c in enumerate(first.cells) if c), 0)
    return Dialect(syntax, names, decimal, is_known, header, first.end, nameless)


def _start_and_delimiter(head: bytes, place: str, reading: Reading) -> tuple[int, str]:
    """Returns the offset after the skipped lines and any `sep=` line, and the delimiter."""
    options, start = reading.source.options, 0
    for _ in range(min(options.skip_lines or 0, len(head))):
        start = after_line(head, start)
    delimiter = options.delimiter
    if hint := re.compile(rb'"?sep=([,;\t|])"?(\r\n|\r|\n)').match(head, start):  # Excel's
        delimiter, start = delimiter or hint[1].decode(), hint.end()
    if delimiter is None and reading.source.format == "tsv" and b"\t" in head:
        delimiter = "\t"
    return start, delimiter or _find_delimiter(head, start, place, reading)


def _report_title(has_header: bool, where: str) -> None:
    """Warns of rows that are taken for a title, or refuses them if no header shows that."""
    if not has_header:
        raise Error(
            f"{where} starts the rows, but what is above it may be a title or a bad row. Set "
            "options.skip_lines to the number of lines to pass over, which may be 0."
        )
    warn(
        "title",
        f"{where} is read as the header, and what is above it as a title. If that is wrong, "
        "set options.skip_lines.",
    )


def _syntax(head: bytes, start: int, delimiter: str, options: Options) -> Syntax:
    """Returns the syntax for a delimiter. It is padded if a space follows each one at the top."""
    quote = "" if options.quote == "none" else options.quote or '"'
    top = head[start : start + _PADDING_SAMPLE_BYTES]
    if quote:
        top = re.sub(f"{quote}[^{quote}]*+({quote}|$)".encode(), b"\n", top)
    following = re.findall(re.escape(delimiter.encode()) + rb"(?=(.))", top, re.DOTALL)
    is_padded = (
        delimiter in ",;|"
        and following[:1] == [b" "]
        and following.count(b" ") > 1
        and set(following) <= {b" ", b"\r", b"\n"}
    )
    return Syntax(delimiter, quote, is_padded, bool(options.escape), options.line_end == "lf")


def _sample(head: bytes, position: int, syntax: Syntax) -> list[Row]:
    """Returns the first rows from `position` that are not blank."""
    rows: list[Row] = []
    follows_blank = False
    while position < len(head) and len(rows) < _SAMPLE_ROWS:
        match = syntax.record.match(head, position)
        if not match and rows and syntax.open_quote.match(head, position):
            break  # the sample ends within a long cell
        end = match.end() if match else after_line(head, position)
        if rows and end - position > _LARGEST_SAMPLE_BYTES:
            break
        if syntax.blank.fullmatch(head, position, end):
            follows_blank = True
        else:
            cells = syntax.cells(head[position:end], is_well_formed=match is not None)
            rows.append(Row([cell.strip() for cell in cells], position, end, follows_blank))
            follows_blank = False
        position = end
    return rows


def _find_delimiter(head: bytes, start: int, place: str, reading: Reading) -> str:
    """Returns the delimiter that divides the header, and most rows into as many cells."""
    scores = {}
    for delimiter in _DELIMITERS:
        if delimiter.encode() not in head:
            continue
        syntax = _syntax(head, start, delimiter, reading.source.options)
        rows = _sample(head, start, syntax)
        table = rows[title_rows(rows, reading.declared) :]
        if table and (width := len(table[0].cells)) > 1:
            regular = sum(
                len(row.cells) == width and bool(syntax.record.match(head, row.start))
                for row in table
            )
            scores[delimiter] = (declared_in(table[0], reading.declared), regular / len(rows))
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and "\t" not in best:
        raise Error(
            f"{place}: its cells could be separated by {best[0]!r} or by {best[1]!r}. Set "
            "options.delimiter."
        )
    if "\t" in best:
        return "\t"
    return best[0] if best else ","


def _has_commas(
    names: list[str | None], body: list[list[str]], declared: Mapping[str, str]
) -> bool:
    """Whether a declared number shows that commas separate thousands, as 1,250.5 does."""
    numbers = {fold(name) for name, kind in declared.items() if kind == "number"}
    columns = [column for column, name in enumerate(names) if name and fold(name) in numbers]
    return any(_SURELY_THOUSANDS.fullmatch(row[column]) for row in body for column in columns)


def _marked_numbers(
    names: list[str | None], body: list[list[str]], declared: Mapping[str, str]
) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Returns the numbers that have a comma, and those with a point, each with its column."""
    not_numbers = {fold(name) for name, kind in declared.items() if kind != "number"}
    with_comma, with_point = [], []
    for name, cells in zip(names, zip(*body, strict=True), strict=False):
        if not name or fold(name) in not_numbers:
            continue
        commas = [(name, cell) for cell in cells if "," in cell]
        if commas and all(map(_COMMA_NUMBER.fullmatch, filter(None, cells))):
            with_comma += commas
        with_point += [(name, cell) for cell in filter(_POINT_NUMBER.fullmatch, cells)]
    return with_comma, with_point


def _decimal_mark(
    names: list[str | None],
    body: list[list[str]],
    syntax: Syntax,
    declared: Mapping[str, str],
    place: str,
) -> str:
    """Returns the decimal mark, or refuses numbers that could be read in two ways.

    Semicolons go with decimal commas. Elsewhere `8,20` may as well be a list of two.
    """
    found, with_point = _marked_numbers(names, body, declared)
    if not found:
        may_be_thousands = all(_POINT_THOUSANDS.fullmatch(cell) for _, cell in with_point)
        if syntax.delimiter == ";" and with_point and may_be_thousands:
            raise Error(
                f"{place}: the point in the numbers of column {with_point[0][0]!r} may or may not "
                "be a decimal mark. Set options.decimal to '.' if it is. If it separates "
                "thousands, set ',' and declare the column as {type: number}."
            )
        return "."
    if syntax.delimiter == ";" and not all(_THOUSANDS.fullmatch(cell) for _, cell in found):
        return ","
    raise Error(
        f"{place}: the comma in the numbers of column {found[0][0]!r} may or may not be a "
        "decimal mark. Set options.decimal to ',' if it is, and to '.' if it is not. Separators "
        "between thousands are read in a column that is declared as {type: number}."
    )
