"""What a cell looks like, by which a row of data is told from names, units and prose."""

import re

from shardmill.readers.layouts.kinds import kind_by_name

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
ADDRESS = re.compile(r"[^\s@]+@[\w-]+(\.[\w-]+)+|[a-z][a-z0-9]+://\S+")

_MISSING = ("", "na", "n/a", "nan", "null", "none", "?", "-", "inf", "-inf")
_FIGURE = re.compile(r"\W*+\d(?:[\W\d]|(?<=\d)[TZ])*+")
_DIGEST = re.compile(r"[0-9a-fA-F-]{16,}")
_SENTENCE_MARK = re.compile(r"[.!?]$|[。，！？]")
_LEAST_WORDS_OF_PROSE = 5


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_figure(cell: str) -> bool:
    """Whether a cell is digits with signs around them, as a number, a price or a date is."""
    return bool(NUMBER.fullmatch(cell) or _FIGURE.fullmatch(cell))


def form_of(cell: str) -> str | None:
    """Names a form that values have and names seldom do. Plain words have none."""
    if is_figure(cell):
        return "number" if NUMBER.fullmatch(cell) else "figure"
    if _DIGEST.fullmatch(cell):
        return "digest"
    if "." in cell and kind_by_name(cell):
        return "file name"
    if _SENTENCE_MARK.search(cell) or cell.count(" ") + 1 >= _LEAST_WORDS_OF_PROSE:
        return "prose"
    if re.search(r"\d", cell):  # a series, such as user_1 and user_2
        return re.sub(r"\d+", "0", cell)
    return None
