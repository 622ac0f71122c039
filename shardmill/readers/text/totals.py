"""Rows of totals, which spreadsheets put among a table's rows.

A label only raises the doubt. The file is then read once more, to see whether the figures are sums.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import Error
from shardmill.base.remarks import collecting, warn
from shardmill.readers.reading import UNTYPED, BadRecord, Chunk, Reading
from shardmill.readers.text.cell_forms import is_figure, is_missing

_WORDS = "total|totaal|sum|gesamt|razem|итого|всего|合计|合計|总计|總計|합계"
_LABEL = (
    rf"^\s*((?i:(grand |sub-? ?|ins|zwischen)?({_WORDS})(s|es?|t|a|me|summe|ergebnis)?):?"
    r"|.{1,40} Total)\s*$"
)
_LONGEST_LABEL = 20
_FOOTER_ROWS = 3
_LONGEST_FIGURE = 40
_ROUNDING = 1e-3  # a sheet shows its figures rounded, but adds them up as they are


@dataclass(frozen=True)
class _Suspect:
    """A row that may be one of totals.

    `figures` has NaN for its other cells. `above` is what `_sums` gives for the rows since the last
    suspect. `is_plain` says that it has nothing but a label such as Total, and figures.
    """

    place: str
    number: int
    figures: np.ndarray
    above: np.ndarray
    is_plain: bool

    def adds_up(self, sums: np.ndarray) -> bool:
        """Whether its figures are these sums. Beside a plain label, the others may be averages."""
        totals, addends = sums
        is_sum = np.isclose(self.figures, totals, _ROUNDING, 0) & (totals != 0)
        if self.is_plain:
            return bool((is_sum & (addends > 1)).any())
        return bool((is_sum & (addends > 2)).any() and is_sum[~np.isnan(self.figures)].all())


class Totals:
    """Leaves the rows of totals out of one file. `read_whole` reads that file from its start."""

    def __init__(
        self, read_whole: Callable[[], Iterable[Chunk | BadRecord]], reading: Reading
    ) -> None:
        self._read_whole, self._option = read_whole, reading.source.options.totals
        excerpt = reading.excerpt
        self._reaches_end = not excerpt or excerpt.stop is None
        self._is_first_part = bool(excerpt and excerpt.stop and not excerpt.mark.offset)

    def leave_out(self, records: Iterable[Chunk | BadRecord]) -> Iterator[Chunk | BadRecord]:
        held = None  # a chunk whose last row is a suspect if it is the file's last too
        for record in records:
            if held:
                yield self._without(held, _labelled(held.rows))
            held = None
            if isinstance(record, BadRecord) or self._option == "keep":
                yield record
            elif self._reaches_end and _may_end_with_totals(record.rows):
                held = record
            else:
                yield self._without(record, _labelled(record.rows))
        if held:
            yield self._without(held, [*_labelled(held.rows), len(held.rows) - 1])

    def _without(self, chunk: Chunk, suspects: list[int]) -> Chunk:
        if suspects and self._is_first_part:
            # The build then leaves the file to one worker, where each would have read it all.
            raise Error(f"{chunk.place(suspects[0])} may hold totals of the rows in other parts.")
        totals = [row for row in suspects if chunk.place(row) in self._places]
        if not totals:
            return chunk
        kept = np.delete(np.arange(len(chunk.rows)), totals)
        return Chunk(chunk.rows.take(kept), lambda row: chunk.place(int(kept[row])))

    @cached_property
    def _places(self) -> set[str]:
        """The places of the file's rows of totals."""
        with collecting():  # the first reading gives the warnings
            suspects, sums, count = _survey(self._read_whole())
        proven = [row for row in suspects if row.adds_up(row.above) or row.adds_up(sums)]
        plain = [row for row in suspects if row.is_plain]
        if self._option == "drop":
            return {row.place for row in proven + plain}
        if proven:
            warn(
                "totals",
                f"{proven[0].place} holds the sums of other rows, so the file's rows of totals are "
                "left out. To read them as data, set `totals: keep` in options.",
            )
            return {row.place for row in proven + plain}
        if plain and plain[-1].number >= count - _FOOTER_ROWS:
            raise Error(
                f"{plain[-1].place} is labelled as a Total, but does not hold the sums of the "
                "other rows. Set `totals: drop` in options to leave such rows out, or "
                "`totals: keep` if they are data."
            )
        return set()


def _survey(records: Iterable[Chunk | BadRecord]) -> tuple[list[_Suspect], np.ndarray, int]:
    """Returns a file's suspects, the sums of its other rows, and the number of its rows."""
    suspects: list[_Suspect] = []
    last: list[_Suspect] = []
    count = 0
    sums = above = np.zeros((2, 1))
    for chunk in records:
        if isinstance(chunk, BadRecord) or not len(chunk.rows):
            continue
        figures, start, last = _figures(chunk.rows), 0, []
        for row in _labelled(chunk.rows):
            above = above + _sums(figures[start:row])
            suspects.append(_Suspect(chunk.place(row), count + row, figures[row], above, True))
            sums, above, start = sums + above, np.zeros((2, 1)), row + 1
        count += len(figures)
        above = above + _sums(figures[start:])
        if start < len(figures) and _may_end_with_totals(chunk.rows):
            before = sums + above - _sums(figures[-1:])
            last = [_Suspect(chunk.place(len(figures) - 1), count - 1, figures[-1], before, False)]
    return suspects + last, sums + above, count


def _figures(rows: pa.RecordBatch) -> np.ndarray:
    """Reads every cell as a float, whatever its currency and separators, or else as NaN."""
    columns = []
    for field, cells in zip(rows.schema, rows.columns, strict=True):
        mark = field.metadata[UNTYPED].decode()
        short = pc.if_else(pc.less(pc.binary_length(cells), _LONGEST_FIGURE), cells, None)
        bare = pc.replace_substring_regex(short, rf"[^-\pL\d{mark}]", "")
        bare = pc.replace_substring(bare, mark, ".")
        is_number = pc.match_substring_regex(bare, r"^-?(\d+\.?\d*|\.\d+)$")
        floats = pc.if_else(is_number, bare, None).cast(pa.float64())
        columns.append(floats.to_numpy(zero_copy_only=False))
    return np.stack(columns, axis=1)


def _sums(figures: np.ndarray) -> np.ndarray:
    """Returns each column's sum, and below it the number of its figures that are not zero."""
    figures = np.nan_to_num(figures)
    return np.stack([figures.sum(axis=0), np.count_nonzero(figures, axis=0)])


def _labelled(rows: pa.RecordBatch) -> list[int]:
    """Returns the rows that have a label such as Total, and then only figures."""
    if rows.num_columns < 2:
        return []
    found = _labels_among(rows.column(0))
    if len(indented := np.flatnonzero(_lengths(rows.column(0)) == 0)):
        found += indented[_labels_among(rows.column(1).take(indented))].tolist()
    filled = {row: _filled_cells(rows, row) for row in sorted(found)}
    return [
        row for row, cells in filled.items() if _are_figures(cells[1:]) and not is_figure(cells[0])
    ]


def _labels_among(cells: pa.Array) -> list[int]:
    """Finds the labels in a column. The pattern is slow, so few cells are tried with it."""
    text = cells.buffers()[2]
    if not text or np.frombuffer(text, np.uint8).max() < ord("A"):
        return []
    is_group = pc.ends_with(cells, " Total").to_numpy(zero_copy_only=False)
    short = np.flatnonzero((_lengths(cells) <= _LONGEST_LABEL) | is_group)
    if not len(short) or not _mentions_totals(cells := cells.take(short)):
        return []
    return short[pc.match_substring_regex(cells, _LABEL).to_numpy(zero_copy_only=False)].tolist()


def _lengths(cells: pa.Array) -> np.ndarray:
    return pc.binary_length(cells).to_numpy()


def _mentions_totals(cells: pa.Array) -> bool:
    """Searches all of a column's text as one value, which is far faster than cell by cell."""
    text = cells.buffers()[2]
    ends = pa.py_buffer(np.array([0, pc.sum(pc.binary_length(cells)).as_py()], np.int64))
    whole = pa.Array.from_buffers(pa.large_string(), 1, [None, ends, text])
    return bool(pc.match_substring_regex(whole, f"(?i){_WORDS}").true_count)


def _may_end_with_totals(rows: pa.RecordBatch) -> bool:
    """Whether the last row has figures without a label, or after one that mentions totals."""
    if not len(rows):
        return False
    label = rows.column(0)[-1].as_py().strip()
    if label and not re.search(_WORDS, label[:100].lower()):
        return False
    cells = _filled_cells(rows, len(rows) - 1)
    return any(map(is_figure, cells)) if label else _are_figures(cells)


def _are_figures(cells: list[str]) -> bool:
    return bool(cells) and all(map(is_figure, cells))


def _filled_cells(rows: pa.RecordBatch, row: int) -> list[str]:
    cells = (column[row].as_py().strip() for column in rows.columns)
    return [cell for cell in cells if not is_missing(cell)]
