"""Rows of totals, which spreadsheets put among a table's rows.

A label, or a last row that outweighs those above it, only raises the doubt. The file is then read
once more, to see whether the figures are sums.
"""

import re
from collections import Counter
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
_MARGINS = "all"  # the label that pandas gives
_LONGEST_FIGURE = 40
_ROUNDING = 1e-3  # a sheet shows its figures rounded, but adds them up as they are
_FLOAT_ERROR = 1e-12
_WEIGHED_ROWS, _WEIGHED_COLUMNS = 1000, 3
_MOST_ADDENDS_BY_CHANCE = 4


@dataclass(frozen=True)
class _Suspect:
    """A row that may be one of totals.

    `figures` has NaN for its other cells. `above` is what `_sums` gives for the rows since the last
    suspect. `is_plain` says that it has nothing but a label such as Total, and figures.
    """

    place: str
    label: str
    figures: np.ndarray
    above: np.ndarray
    is_plain: bool

    def addends(self, sums: np.ndarray) -> np.ndarray:
        """Counts, for each column, the figures of which this row holds the sum.

        Beside a plain label, the other columns may hold averages. Beside any other, all must be
        sums, and exact ones unless the label hints at totals.
        """
        totals, counts = sums
        tolerance = _ROUNDING if self.is_plain or _hints_at_totals(self.label) else _FLOAT_ERROR
        is_sum = np.isclose(self.figures, totals, tolerance, 0)
        if not self.is_plain and not is_sum[~np.isnan(self.figures)].all():
            return np.zeros(len(is_sum))
        return counts * (is_sum & (totals != 0))

    def adds_up(self, sums: np.ndarray) -> bool:
        """Whether its figures are these sums. The less its label says, the more that takes."""
        addends = self.addends(sums)
        if self.is_plain or self.label == _MARGINS:
            return bool((addends > 1).any())
        return bool(np.count_nonzero(addends > 2) >= (1 if _hints_at_totals(self.label) else 2))

    @property
    def repeats_above(self) -> bool:
        """Whether it could be the total of a group of one row, or of zeros, which proves little."""
        is_same = np.isclose(self.figures, self.above[0], _ROUNDING, 0)
        return bool(is_same[~np.isnan(self.figures)].all())


@dataclass(frozen=True)
class _Survey:
    """A file's suspects, and the sums of its other rows.

    `is_closed` says that no figures follow the last row with a plain label.
    """

    suspects: list[_Suspect]
    sums: np.ndarray
    is_closed: bool

    @cached_property
    def plain(self) -> list[_Suspect]:
        return [row for row in self.suspects if row.is_plain]

    @cached_property
    def proven(self) -> list[_Suspect]:
        return [row for row in self.suspects if row.adds_up(row.above) or row.adds_up(self.sums)]

    @cached_property
    def misfits(self) -> list[_Suspect]:
        """The rows with a plain label that do not add up."""
        proven = {row.place for row in self.proven}
        return [row for row in self.plain if row.place not in proven and not row.repeats_above]

    @cached_property
    def likely(self) -> list[_Suspect]:
        """The last suspect, if in some column it holds the sum of many figures."""
        last = self.suspects[-1:]
        return [row for row in last if row.addends(row.above).max() > _MOST_ADDENDS_BY_CHANCE]

    def names(self) -> set[str]:
        """Returns the labels that recur as ordinary data, as that of a shop named Total does."""
        counts = Counter(row.label for row in self.plain)
        misses = Counter(row.label for row in self.misfits)
        return {label for label, n in misses.items() if n > 1 and 2 * n >= counts[label]}

    def doubt(self) -> str | None:
        """Says which row cannot be told from data, if there is one."""
        wrong = "is labelled as a Total, but does not hold the sums of the other rows"
        weak = "holds the sum of the rows above it in one column, which may be chance"
        match self.proven:
            case [_, *_] if self.misfits:
                return f"{self.misfits[0].place} {wrong}"
            case [row] if row.is_plain and len(self.plain) == 1 and not self.is_closed:
                is_sure = row.adds_up(self.sums) or np.count_nonzero(row.addends(row.above)) > 1
                return None if is_sure else f"{row.place} {weak}"
            case [] if self.plain and self.is_closed:
                return f"{self.plain[-1].place} {wrong}"
            case [] if self.likely:
                return f"{self.likely[0].place} {weak}"
        return None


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
            survey = _survey(self._read_whole(), set())
            if self._option != "drop" and (names := survey.names()):
                survey = _survey(self._read_whole(), names)
        if self._option == "drop":
            return {row.place for row in survey.proven + survey.plain + survey.likely}
        if doubt := survey.doubt():
            raise Error(
                f"{doubt}. Set `totals: drop` in options to leave such rows out, or "
                "`totals: keep` if they are data."
            )
        if not survey.proven:
            return set()
        warn(
            "totals",
            f"{survey.proven[0].place} holds the sums of other rows, so the file's rows of totals "
            "are left out. To read them as data, set `totals: keep` in options.",
        )
        return {row.place for row in survey.proven + survey.plain}


def _survey(records: Iterable[Chunk | BadRecord], names: set[str]) -> _Survey:
    """Finds a file's suspects. Rows that are labelled with one of `names` are data."""
    suspects: list[_Suspect] = []
    last: list[_Suspect] = []
    sums = above = np.zeros((2, 1))
    weights = np.zeros(1)
    for chunk in records:
        if isinstance(chunk, BadRecord) or not len(chunk.rows):
            continue
        figures, start, last = _figures(chunk.rows), 0, []
        for row in _labelled(chunk.rows):
            if (label := _filled_cells(chunk.rows, row)[0].lower()) in names:
                continue
            above = above + _sums(figures[start:row])
            suspects.append(_Suspect(chunk.place(row), label, figures[row], above, True))
            sums, above, start = sums + above, np.zeros((2, 1)), row + 1
        above = above + _sums(figures[start:])
        weights = weights + _weights(figures)
        label = _last_label(chunk.rows)
        if (
            start < len(figures)
            and label not in names
            and _may_end_with_totals(chunk.rows)
            and (_hints_at_totals(label) or _outweighs(figures[-1], weights))
        ):
            before = sums + above - _sums(figures[-1:])
            last = [_Suspect(chunk.place(len(figures) - 1), label, figures[-1], before, False)]
    return _Survey(suspects + last, sums + above, not above[1].any())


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
    """Whether the last row has figures, and a label that hints at totals or a size that does."""
    if not len(rows):
        return False
    label = _last_label(rows)
    if is_figure(label):
        return False
    if _hints_at_totals(label):
        cells = _filled_cells(rows, len(rows) - 1)
        return any(map(is_figure, cells)) if label else _are_figures(cells)
    corner = rows[-_WEIGHED_ROWS:].select(range(1, rows.num_columns)[-_WEIGHED_COLUMNS:])
    if not _are_figures(_filled_cells(corner, len(corner) - 1)):
        return False
    figures = _figures(corner)
    return _outweighs(figures[-1], _weights(figures)) and _are_figures(
        _filled_cells(rows, len(rows) - 1)[1:]
    )


def _last_label(rows: pa.RecordBatch) -> str:
    return str(rows.column(0)[-1].as_py().strip()[:100].lower())


def _hints_at_totals(label: str) -> bool:
    return label in ("", _MARGINS) or bool(re.search(_WORDS, label))


def _weights(figures: np.ndarray) -> np.ndarray:
    """Returns each column's sum without signs, which more rows can only raise."""
    return np.asarray(np.nansum(np.abs(figures), axis=0))


def _outweighs(row: np.ndarray, weights: np.ndarray) -> bool:
    """Whether a row makes up half of `weights` in one of the last columns, as a sum would.

    What is true of a whole file is true of its last rows, so those spare most files a survey.
    """
    is_half = (2 * np.abs(row) >= weights * (1 - _ROUNDING)) & (row != 0)
    return bool(is_half[-_WEIGHED_COLUMNS:].any())


def _are_figures(cells: list[str]) -> bool:
    return bool(cells) and all(map(is_figure, cells))


def _filled_cells(rows: pa.RecordBatch, row: int) -> list[str]:
    cells = (column[row].as_py().strip() for column in rows.columns)
    return [cell for cell in cells if not is_missing(cell)]
