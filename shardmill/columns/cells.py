"""Numbers in cells of text, taken as numbers only when nothing would be lost."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# What a column's values were seen to be. Traits from any number of chunks and files unite.
INTEGER, NEGATIVE, FLOAT, NON_FINITE, TEXT = "integer", "negative", "float", "non-finite", "text"
BEYOND_FLOAT, BEYOND_INT64 = "beyond float64", "beyond int64"

INTEGER_PATTERN = r"^(0|-?[1-9][0-9]*)$"
_FLOAT_PATTERN = r"^-?((0|[1-9][0-9]*)(MARK[0-9]*)?|MARK[0-9]+)([eE][-+]?[0-9]{1,3})?$"
_SHORT_INTEGER_PATTERN = r"^(0|-?[1-9][0-9]{0,14})$"
_SHORT_FLOAT_PATTERN = r"^-?(0|[1-9][0-9]{0,14})[MARK][0-9]{1,30}([eE][-+]?[0-9]{1,2})?$"
_NON_FINITE_PATTERN = r"^-?(nan|NaN|inf|Inf|Infinity)$"
_NUMBER_LIKE_PATTERN = r"^[-+−($€£ ]*[0-9][0-9.,' \x{a0}\x{202f}]*([eE][-+]?[0-9]+)?[-%)€ ]*$"
_PROBE_ROWS = 64
_BULK_BYTES = 100_000  # a longer column pays for calls of its own, which spare it a copy
_LONGEST_NUMBER = 1_000_000


def trimmed(cells: pa.Array) -> pa.Array:
    """Strip the cells' outer spaces, and make null those that are then empty."""
    cells = pc.ascii_trim_whitespace(cells)
    empty = pc.equal(pc.binary_length(cells), 0)
    return pc.if_else(empty, pa.scalar(None, pa.string()), cells) if empty.true_count else cells


def traits_of_columns(columns: Sequence[pa.Array], decimal: str) -> list[set[str]]:
    """Find each column's `cell_traits`.

    Ordinary numbers are judged in one go, as there may be thousands of columns.
    """
    if any(column.nbytes > _BULK_BYTES for column in columns):
        return [cell_traits(column, decimal) for column in columns]
    cells = pa.concat_arrays(columns)

    def anywhere(flags: pa.Array) -> np.ndarray:
        return (
            flags.fill_null(False).to_numpy(zero_copy_only=False).reshape(len(columns), -1).any(1)
        )

    is_whole = pc.match_substring_regex(cells, _SHORT_INTEGER_PATTERN)
    others = pc.if_else(pc.or_(is_whole, pc.equal(cells, "")), None, cells)
    is_float = pc.match_substring_regex(others, _SHORT_FLOAT_PATTERN.replace("MARK", decimal))
    found = {
        INTEGER: anywhere(is_whole),
        NEGATIVE: anywhere(pc.and_(is_whole, pc.starts_with(cells, "-"))),
        FLOAT: anywhere(is_float),
    }
    return [
        cell_traits(columns[n], decimal) if is_odd else {t for t, has in found.items() if has[n]}
        for n, is_odd in enumerate(anywhere(pc.invert(is_float)))
    ]


def cell_traits(cells: pa.Array, decimal: str) -> set[str]:
    """Find what cells show of their column's type, such as INTEGER and NEGATIVE, or just TEXT."""
    if (pc.max(pc.binary_length(cells)).as_py() or 0) > _LONGEST_NUMBER:
        return {TEXT}
    if len(cells) > _PROBE_ROWS and TEXT in cell_traits(cells[:_PROBE_ROWS], decimal):
        return {TEXT}
    cells = trimmed(cells).drop_null()
    traits: set[str] = set()
    whole = pc.match_substring_regex(cells, INTEGER_PATTERN)
    if whole.true_count:
        traits = _integer_cell_traits(cells.filter(whole))
        cells = cells.filter(pc.invert(whole))
    fraction = _FLOAT_PATTERN.replace("MARK", f"[{decimal}]")
    for trait, pattern in ((FLOAT, fraction), (NON_FINITE, _NON_FINITE_PATTERN)):
        if len(cells) and (matches := pc.match_substring_regex(cells, pattern)).true_count:
            if trait == FLOAT and _any_beyond_float_range(cells.filter(matches), decimal):
                return {TEXT}
            traits.add(trait)
            cells = cells.filter(pc.invert(matches))
    return {TEXT} if len(cells) else traits


@dataclass
class OddCell:
    """Finds the cell that keeps as text a column which a person would take for numbers.

    It goes by a source's first rows, and not a chunk's, so that the memory budget plays no part.
    """

    decimal: str
    first: list[str | None]
    cell: str | None = None

    def look(self, cells: pa.Array, place: Callable[[int], str], *, has_text: bool) -> None:
        """Look for the odd cell in the next chunk, unless it has been found."""
        if room := _PROBE_ROWS - len(self.first):
            self.first += _starts(cells[:room]).to_pylist()
        is_early = len(self.first) < _PROBE_ROWS
        if has_text and not self.cell and (is_early or self._looks_like_numbers()):
            # Codes such as 007 are meant as text, and need no remark.
            number = _FLOAT_PATTERN.replace("MARK", f"[{self.decimal}]")
            plain = rf"{number}|^\+?[0-9]+$|{_NON_FINITE_PATTERN}"
            cells = _starts(cells)
            row = pc.index(pc.match_substring_regex(trimmed(cells), plain), False).as_py()
            self.cell = None if row < 0 else f"the cell in {place(row)}"

    def found(self) -> str | None:
        return self.cell if self.cell and self._looks_like_numbers() else None

    def _looks_like_numbers(self) -> bool:
        sample = trimmed(pa.array(self.first, pa.string())).drop_null()
        numbers = pc.match_substring_regex(sample, _NUMBER_LIKE_PATTERN).true_count
        # Nobody takes a cell of several lines for a mistyped number.
        return numbers * 2 > len(sample) and not pc.match_substring(sample, "\n").true_count


def _starts(cells: pa.Array) -> pa.Array:
    """Take enough of each cell to judge it by, which spares a huge cell its copies."""
    return pc.utf8_slice_codeunits(cells, 0, 99)


def _any_beyond_float_range(cells: pa.Array, decimal: str) -> bool:
    """Whether a cell, such as the code 12e456, would be read as infinity or wrongly as zero."""
    floats = parse_cells(cells, decimal, pa.float64())
    extreme = cells.filter(pc.or_(pc.is_inf(floats), pc.equal(floats, 0)))
    return bool(pc.match_substring_regex(extreme, "^[^eE]*[1-9]").true_count)


def _integer_cell_traits(cells: pa.Array) -> set[str]:
    negative = pc.starts_with(cells, "-")
    try:
        below = integer_traits(cells.filter(negative).cast(pa.int64()))
        return below | integer_traits(cells.filter(pc.invert(negative)).cast(pa.uint64()))
    except pa.ArrowInvalid:
        return {TEXT}


def integer_traits(integers: pa.Array) -> set[str]:
    """Find the traits of integers from the least and the greatest."""
    low, high = pc.min_max(integers).as_py().values()
    if low is None:
        return set()
    found = {
        INTEGER: True,
        NEGATIVE: low < 0,
        BEYOND_FLOAT: max(-low, high) > 2**53,
        BEYOND_INT64: high >= 2**63,
    }
    return {trait for trait, present in found.items() if present}


def type_of_cells(traits: set[str]) -> pa.DataType:
    """Choose the type that holds every cell exactly: null if all were empty, and text at worst."""
    if not traits:
        return pa.null()
    if TEXT in traits or traits == {NON_FINITE}:
        return pa.string()
    if traits & {FLOAT, NON_FINITE}:
        return pa.string() if BEYOND_FLOAT in traits else pa.float64()
    if BEYOND_INT64 in traits:
        return pa.string() if NEGATIVE in traits else pa.uint64()
    return pa.int64()


def parse_cells(cells: pa.Array, decimal: str, target: pa.DataType) -> pa.Array:
    """Parse cells as the type that their traits gave."""
    if target == pa.string():
        return cells
    if target == pa.null():
        return pa.nulls(len(cells))
    with suppress(pa.ArrowInvalid):  # most columns have no space, comma or empty cell
        return cells.cast(target)
    cells = trimmed(cells)
    if decimal != ".":
        cells = pc.replace_substring(cells, decimal, ".")
    return cells.cast(target)
