"""Excel workbooks. A sheet is written out as TSV, so that one set of rules finds its table."""

import datetime
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

from shardmill.base.errors import Error, require, suggest
from shardmill.params.options import Options
from shardmill.readers.input_file import InputFile, damaged
from shardmill.readers.reading import BadRecord, Chunk, Reading
from shardmill.readers.text import delimited

# As a database's dump, so that a line's number is its row's in the sheet.
_ESCAPES = str.maketrans({"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"})
_AS_WRITTEN = {"encoding": "utf-8", "delimiter": "\t", "quote": "none", "escape": "backslash"}
# What openpyxl lets through from a file that it does not understand. XML's errors are SyntaxErrors.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, SyntaxError)


def read(file: InputFile, reading: Reading) -> Iterator[Chunk | BadRecord]:
    """Yields the rows of a workbook's only sheet, or of the one that options.sheet names."""
    options = reading.source.options
    reading.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=reading.scratch) as folder:
        path = Path(folder, "sheet.tsv")
        with file.on_disk(reading.scratch) as book, _reporting_malformed(file.place):
            with zipfile.ZipFile(book) as archive:
                file.expansion.add(sum(member.file_size for member in archive.infolist()))
            _write_tsv(_rows(book, options, file.place), path)
        source = replace(reading.source, options=options.model_copy(update=_AS_WRITTEN))
        as_text = replace(file, open=lambda: path.open("rb"), path=path, is_ranged=False)
        yield from delimited.read(as_text, replace(reading, source=source))


@contextmanager
def _reporting_malformed(place: str) -> Iterator[None]:
    warnings.filterwarnings("ignore", module="openpyxl")  # of styles and the like that it omits
    try:
        yield
    except _MALFORMED as error:
        raise damaged(place, "xlsx", error) from None


def _rows(book: Path, options: Options, place: str) -> Iterator[list[str]]:
    """Yields each row's cells as text. Formulas and their results take a reading each."""
    openpyxl = require("openpyxl", "excel", f"Reading {place}")
    load = partial(openpyxl.load_workbook, read_only=True, keep_links=False)
    with (
        book.open("rb") as stream,
        closing(load(stream, data_only=True)) as results,
        closing(load(stream)) as formulas,
    ):
        if (name := _sheet_name(results, options.sheet, place)) is None:
            return
        merged = _MergedCells(results[name])
        for row, written in zip(_cells(results[name]), _cells(formulas[name]), strict=True):
            for cell, formula in zip(row, written, strict=True):
                if formula.data_type == "f" and cell.value is None and cell.data_type != "str":
                    raise Error(
                        f"{place}: the formula in cell {formula.coordinate} was never calculated. "
                        "Open the file in a spreadsheet program, and save it."
                    )
            yield merged.filled([_as_text(cell, options.decimal or ".") for cell in row])


class _MergedCells:
    """Gives the value of a cell that spans several rows to each of them, as the sheet shows it."""

    def __init__(self, sheet: Any) -> None:
        from openpyxl.utils.cell import range_boundaries

        self._starting: dict[int, list[tuple[int, int]]] = {}  # by first row: column and last row
        self._open: dict[int, tuple[str, int]] = {}  # by column: value and last row
        self._row = 0
        # openpyxl lists merged cells only for a sheet that it holds whole in memory.
        with sheet._get_source() as xml:
            for _, element in iterparse(xml):
                if element.tag.endswith("}mergeCell"):
                    column, first, _, last = range_boundaries(element.attrib["ref"])
                    self._starting.setdefault(first, []).append((column - 1, last))
                element.clear()

    def filled(self, cells: list[str]) -> list[str]:
        """Completes the sheet's next row."""
        self._row += 1
        for column, (value, last) in self._open.items():
            if self._row <= last and any(cells):
                cells += [""] * (column + 1 - len(cells))
                cells[column] = value
        for column, last in self._starting.get(self._row, ()):
            if column < len(cells):
                self._open[column] = cells[column], last
        return cells


def _cells(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some writers state too few rows
    return sheet.iter_rows()


def _sheet_name(book: Any, chosen: str | None, place: str) -> str | None:
    """Returns the name of the sheet to read, or None if all are empty or hidden."""
    names = [sheet.title for sheet in book.worksheets]
    if chosen is not None:
        if chosen not in names:
            raise Error(f"{place} has no sheet {chosen!r}. {suggest(chosen, names)}")
        return chosen
    filled = [
        sheet.title
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
        and any(cell.value is not None for row in _cells(sheet) for cell in row)
    ]
    if len(filled) > 1:
        raise Error(
            f"{place} has the sheets {', '.join(map(repr, filled))}. Set options.sheet to the one "
            "to read. To read several, give the file once for each."
        )
    return filled[0] if filled else None


def _as_text(cell: Any, decimal: str) -> str:
    """Spells a cell's value in full, however the sheet rounds it for display."""
    from openpyxl.styles.numbers import is_datetime
    from openpyxl.utils.escape import unescape

    match value := cell.value:
        case None:
            return ""
        case str():
            return unescape(value)
        case bool():
            return str(value).lower()
        case int() if re.fullmatch("00+", cell.number_format):  # a code, such as 00501
            return str(value).zfill(len(cell.number_format))
        case int() | float():
            return str(value).replace(".", decimal)
        case datetime.datetime() if value.time() == datetime.time():
            is_day = is_datetime(cell.number_format.lower()) == "date"
            return str(value.date() if is_day else value)
    return str(value)


def _write_tsv(rows: Iterator[list[str]], path: Path) -> None:
    """Writes a line for each row, with the columns from the first to the last that is used."""
    used: set[int] = set()
    with tempfile.TemporaryFile("w+", encoding="utf-8", dir=path.parent) as ragged:
        for row in rows:
            used.update(column for column, cell in enumerate(row) if cell.strip())
            ragged.write("\t".join(cell.translate(_ESCAPES) for cell in row) + "\n")
        ragged.seek(0)
        first, end = min(used, default=0), max(used, default=0) + 1
        with path.open("w", encoding="utf-8") as out:
            for line in ragged:
                cells = line.removesuffix("\n").split("\t") + [""] * end
                out.write("\t".join(cells[first:end]) + "\n")
