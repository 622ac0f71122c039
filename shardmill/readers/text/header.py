"""Which row of a delimited file is its header, and what it names the columns."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.params.options import Options
from shardmill.readers.column_names import fold

_MAX_TITLE_ROWS = 20
_MAX_PLAIN_TITLES = 4
_MISSING = ("", "na", "n/a", "nan", "null", "none", "?", "-", "inf", "-inf")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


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
    if len(top) < 2 or named[0]:
        return 0
    if (
        re.fullmatch(r"[\w.-]+", top[0].cells[0])
        and len(top[0].cells) == 1
        and not top[1].follows_blank
    ):
        return 0  # one word, hard against the rows: the name of the only column
    width = _usual_width([row for row in rows if not (row.is_title or row.is_comment)])
    full = [i for i, row in enumerate(top) if len(row.cells) == width and not row.is_title]
    if not full or full[0] == 0:
        # A title with a delimiter in it looks like a header, unless a declared name says not.
        return next((i for i in full[:4] if named[i] > 1 or named[i] * top[i].follows_blank), 0)
    header = next((i for i in full[:4] if named[i] and top[i].follows_blank), full[0])
    below = rows[header:]
    if sum(len(row.cells) == width for row in below) <= len(below) / 2 or len(below) < 2:
        return 0
    is_apart = top[header].follows_blank
    are_titles = all(row.is_title or row.is_comment for row in top[:header])
    # Many plain lines are more likely the rows of a single column.
    plain = sum(len(row.cells) == 1 and not row.is_comment for row in top[:header])
    if named[header] or is_apart or (are_titles and plain <= _MAX_PLAIN_TITLES):
        return header
    return 0


def is_header(first: Row, options: Options, declared: Mapping[str, str], where: str) -> bool:
    """Whether the first row names the columns. One that looks like data is refused."""
    if options.header is not None:
        return options.header
    if options.column_names:
        return list(map(fold, first.cells)) == list(map(fold, options.column_names))
    numbers = [cell for cell in first.cells if _NUMBER.fullmatch(cell)]
    if not numbers or declared_in(first, declared):
        return True
    if all(re.fullmatch(r"\d{1,5}", number) for number in numbers):
        values = list(map(int, numbers))
        counts_up = values[0] == 0 and all(b == a + 1 for a, b in pairwise(values))
        are_years = all(1900 <= value <= 2100 for value in values) and first.cells[0] != numbers[0]
        if are_years or (counts_up and len(values) > 2):  # pandas numbers unnamed columns
            return True
    raise Error(
        f"{where} should name the columns, but cell {first.cells.index(numbers[0]) + 1} looks like "
        "data. If the file has no header, give options.column_names or set `header: false` in "
        "options. If this is the header, set `header: true`."
    )


def doubt_title(rows: list[Row], declared: Mapping[str, str], where: str) -> None:
    """Refuses or warns of a header that may be a title.

    A title as wide as the table differs from a header only by the blank line below it.
    """
    gaps = [i for i, row in enumerate(rows) if i and row.follows_blank]
    is_double_spaced = len(gaps) > 1 and gaps[1] == gaps[0] + 1
    if not gaps or gaps[0] > _MAX_PLAIN_TITLES or is_double_spaced:
        return
    cells = rows[gaps[0]].cells
    could_be_names = len(cells) == len(rows[0].cells) and not any(map(_NUMBER.fullmatch, cells))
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
    if len(table) < 5 or any(map(_NUMBER.fullmatch, table[1].cells)):
        return
    first, second, *body = table
    strays = [
        column
        for column, cell in enumerate(second.cells)
        if cell.lower() not in _MISSING
        and fold(first.cells[column]) not in map(fold, declared)
        and all(_NUMBER.fullmatch(row.cells[column]) for row in body)
    ]
    is_set_apart = second.follows_blank or not all(first.cells) or not all(second.cells)
    if len(strays) > 1 or (strays and is_set_apart):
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
