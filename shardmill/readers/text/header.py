"""Which row of a delimited file is its header, and what it names the columns."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.params.options import Options
from shardmill.readers.column_names import fold
from shardmill.readers.text.cell_forms import ADDRESS, NUMBER, form_of, is_figure, is_missing

_MAX_TITLE_ROWS = 20
_MAX_PLAIN_TITLES = 4
_LEAST_SHARE_OF_A_CLASS = 0.01
_LEAST_ROWS_OF_CLASSES = 10
_USUAL_NAME = re.compile(
    r"(?i)([a-z]+_)*(id|name|label|class|category|target|sample|user|item"
    r"|text|message|sms|email|body|content|sentence|review|comment|tweet|title|subject)"
)
_UNIT = re.compile(
    r"[(\[].+[)\]]|[%‰$€£¥]|°.?|[^\W\d]{1,4}[23²³]?/[^\W\d]{1,4}[23²³]?"
    r"|[kMGcmµμn]?(m[23²³]?|g|s|l|L|Hz|Pa|Wh?|V|J|mol|bar)|[kMGT]B|USD|EUR|GBP|ppm|rpm|mph|dB|kcal"
    r"|(?i:deg ?[CF]?|ft|lbs?|oz|min|sec|pcs|percent|(year|month|day|hour|minute|second|unit)s)"
)


@dataclass(frozen=True)
class Row:
    """A row near the top of a file, with the offsets at which it starts and ends."""

    cells: list[str]
    start: int
    end: int
    follows_blank: bool

    @property
    def is_title(self) -> bool:
        return not any(self.cells[1:])

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#")


def _usual_width(rows: list[Row]) -> int:
    """The commonest number of cells, and the larger on a tie."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=1)


def declared_in(row: Row, declared: Mapping[str, str]) -> int:
    """Counts the declared columns that a row names."""
    return len({fold(cell) for cell in row.cells} & set(map(fold, declared))) if declared else 0


def title_rows(rows: list[Row], declared: Mapping[str, str]) -> int:
    """Counts the rows above the header. A row that is merely too short is not a title."""
    top = rows[: _MAX_TITLE_ROWS + 1]
    named = [declared_in(row, declared) for row in top]
    if len(top) < 2 or named[0] or _names_the_only_column(top[0], top[1]):
        return 0
    width = _usual_width([row for row in rows if not (row.is_title or row.is_comment)])
    header = _likely_header(top, named, width)
    if header == 0 or _is_full(top[0], width):  # then only a declared name can have moved it
        return header
    if not _is_table(rows[header:], width):
        return 0
    if named[header] or top[header].follows_blank or _are_titles(top[:header]):
        return header
    return 0


def _is_full(row: Row, width: int) -> bool:
    return len(row.cells) == width and not row.is_title


def _likely_header(top: list[Row], named: list[int], width: int) -> int:
    """Finds the first full row, or one soon after it whose declared names mark it as the header.

    `named` counts the declared columns that each row names.
    """
    full = [i for i, row in enumerate(top) if _is_full(row, width)]
    for i in full[:4]:
        if named[i] and top[i].follows_blank:
            return i
        # A title with a delimiter in it looks like a header, unless declared names say not.
        if named[i] > 1 and full[0] == 0:
            return i
    return full[0] if full else 0


def _names_the_only_column(first: Row, second: Row) -> bool:
    """Whether the first row is one word, with no blank line between it and the second."""
    is_one_word = len(first.cells) == 1 and bool(re.fullmatch(r"[\w.-]+", first.cells[0]))
    return is_one_word and not second.follows_blank


def _is_table(rows: list[Row], width: int) -> bool:
    """Whether these are a header and at least one more row, most of them of this width."""
    return len(rows) > 1 and sum(len(row.cells) == width for row in rows) > len(rows) / 2


def _are_titles(rows: list[Row]) -> bool:
    if not all(row.is_title or row.is_comment for row in rows):
        return False
    # Many plain lines are more likely the rows of a single column.
    return sum(len(row.cells) == 1 and not row.is_comment for row in rows) <= _MAX_PLAIN_TITLES


def is_header(rows: list[Row], options: Options, declared: Mapping[str, str], where: str) -> bool:
    """Whether the first row names the columns. One that looks like data is refused, unquoted."""
    first = rows[0]
    if options.header is not None:
        return options.header
    if options.column_names:
        return list(map(fold, first.cells)) == list(map(fold, options.column_names))
    if declared_in(first, declared) or (column := _first_value(rows)) is None:
        return True
    raise Error(
        f"{where} should name the columns, but cell {column + 1} looks like data. If the file has "
        "no header, give options.column_names or set `header: false` in options. If this is the "
        "header, set `header: true`."
    )


def _cells_below(rows: list[Row], column: int) -> Iterator[str]:
    """Yields the cells below one of the first row's, without gaps and repeats of that row."""
    top = rows[0].cells
    body = (row.cells for row in rows[1:] if len(row.cells) == len(top))
    cells = (cells[column] for cells in body if len(top) == 1 or cells != top)
    return (cell for cell in cells if not is_missing(cell))


def _tops_figures(rows: list[Row], column: int, is_one: Callable[[str], object]) -> bool:
    """Whether the first row has text above a column whose every cell `is_one`."""
    cell = rows[0].cells[column]
    if is_missing(cell) or is_one(cell):
        return False
    below = _cells_below(rows, column)
    return bool(is_one(next(below, ""))) and all(map(is_one, below))


def _first_value(rows: list[Row]) -> int | None:
    """Returns a column whose top cell looks like a value and not like a name, if there is one."""
    top = rows[0].cells
    for column, cell in enumerate(top):
        if ADDRESS.fullmatch(cell):
            return column
    if numbers := [column for column, cell in enumerate(top) if NUMBER.fullmatch(cell)]:
        return None if _are_numbered_names(rows, numbers) else numbers[0]
    if _has_usual_name(rows) or _has_name_above_figures(rows):
        return None
    columns = {n: list(_cells_below(rows, n)) for n, cell in enumerate(top) if cell}
    columns = {column: below for column, below in columns.items() if below}
    for column, below in columns.items():
        if below.count(top[column]) >= _LEAST_SHARE_OF_A_CLASS * len(below):
            return column
    if any(map(_are_classes, columns.values())):  # and the top cell is none of them
        return None
    for column, below in columns.items():
        form = form_of(top[column])
        if form and 2 * sum(form_of(cell) == form for cell in below) >= len(below):
            return column
    return None


def _has_usual_name(rows: list[Row]) -> bool:
    """Whether the first row has a word such as `id` or `text`, which is none of the values."""
    return any(
        _USUAL_NAME.fullmatch(cell)
        and not any(map(_USUAL_NAME.fullmatch, _cells_below(rows, column)))
        for column, cell in enumerate(rows[0].cells)
    )


def _has_name_above_figures(rows: list[Row]) -> bool:
    return any(_tops_figures(rows, column, is_figure) for column in range(len(rows[0].cells)))


def _are_classes(cells: list[str]) -> bool:
    """Whether every value repeats, so that a further row is unlikely to bring a new one."""
    return len(cells) >= _LEAST_ROWS_OF_CLASSES and min(Counter(cells).values()) > 1


def _are_numbered_names(rows: list[Row], columns: list[int]) -> bool:
    """Whether the first row's numbers are years above other values, a count or a scale."""
    numbers = [rows[0].cells[column] for column in columns]
    if columns[0] and all(map(_is_year, numbers)):
        below = (list(_cells_below(rows, column)) for column in columns)
        return not all(cells and all(map(_is_year, cells)) for cells in below)
    # pandas numbers unnamed columns.
    if len(numbers) > 2 and numbers == [str(n) for n in range(len(numbers))]:
        return True
    return _are_a_scale(rows, columns)


def _are_a_scale(rows: list[Row], columns: list[int]) -> bool:
    """Whether the first row's numbers rise, as wavelengths do, with another sign of a header."""
    values = [_value(rows[0].cells[column]) for column in columns]
    steps = {round(after - before, 6) for before, after in pairwise(values)}
    if not steps or min(steps) <= 0:
        return False
    if _has_usual_name(rows):
        return True
    if len(values) < 3 or len(steps) > 1:
        return False
    below = [cell for column in columns for cell in _cells_below(rows, column)]
    are_fractions = all(NUMBER.fullmatch(cell) and abs(_value(cell)) < 1 for cell in below)
    return _has_name_above_figures(rows) or (bool(below) and are_fractions and values[0] > 1)


def _value(number: str) -> float:
    return float(number.replace(",", "."))


def _is_year(cell: str) -> bool:
    return bool(re.fullmatch(r"(1[89]|20)\d\d|2100", cell))


def doubt_title(rows: list[Row], declared: Mapping[str, str], where: str) -> None:
    """Refuses or warns of a header that may be a title.

    A title as wide as the table differs from a header only by the blank line below it.
    """
    gaps = [i for i, row in enumerate(rows) if i and row.follows_blank]
    is_double_spaced = len(gaps) > 1 and gaps[1] == gaps[0] + 1
    if not gaps or gaps[0] > _MAX_PLAIN_TITLES or is_double_spaced:
        return
    cells = rows[gaps[0]].cells
    could_be_names = len(cells) == len(rows[0].cells) and not any(map(NUMBER.fullmatch, cells))
    if not could_be_names or declared_in(rows[0], declared):
        return
    doubt = (
        f"{where} is taken for the header, but may be a title: after a blank line comes a row "
        "that could name the columns. Set options.skip_lines to the number of lines above the "
        "header, which may be 0."
    )
    if gaps[0] == 1 and len(cells) > 1:
        raise Error(doubt)
    # Blank lines further down, or in a single column, are common in ordinary data.
    warn("title", doubt)


def refuse_second_header(rows: list[Row], declared: Mapping[str, str], where: str) -> None:
    """Refuses names or units in the second row, which would turn numbers into text."""
    table = [row for row in rows if len(row.cells) == len(rows[0].cells)]
    if len(table) < 3 or any(map(NUMBER.fullmatch, table[1].cells)):
        return
    first, second = table[:2]
    strays = [
        column
        for column in range(len(second.cells))
        if _tops_figures(table[1:], column, NUMBER.fullmatch)
        and fold(first.cells[column]) not in map(fold, declared)
    ]
    is_set_apart = second.follows_blank or not all(first.cells) or not all(second.cells)
    has_unit = any(_UNIT.fullmatch(second.cells[column]) for column in strays)
    # The fewer the rows, the more it takes to tell such a row from data.
    signs = len(strays) + (is_set_apart and len(table) > 4)
    if has_unit or (signs > 1 and len(table) > 3):
        raise Error(
            f"{where} is taken for the header, but cell {strays[0] + 1} of the next row is text "
            "above a column of numbers, as in a second header or a row of units. Pass over lines "
            "with options.skip_lines, and give options.column_names if the names are among them. "
            "If that row is data, set `header: true` in options."
        )


def name_columns(
    cells: list[str], has_header: bool, body: list[list[str]], options: Options, where: str
) -> list[str | None]:
    """Returns each column's name, or None for an empty column that has none."""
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
            names.append(cell if position else cell.removeprefix("# "))  # NumPy's savetxt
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
