"""The part of a recording that a table's row gives by its start, end or duration."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.causes import cause_of
from shardmill.base.errors import Error
from shardmill.base.remarks import count, note_library
from shardmill.compute.waveform import Recording
from shardmill.readers.input_file import InputFile, reporting_damage
from shardmill.readers.reading import UNTYPED, BadRecord

_WORDS = {
    "start": "start", "begin": "start", "onset": "start", "offset": "start",
    "end": "end", "stop": "end", "duration": "duration", "dur": "duration",
}  # fmt: skip
_UNITS = {
    "seconds": "s|secs?|seconds?",
    "milliseconds": "ms|msecs?|millis|milliseconds?",
    "samples": "samples?",
}
_COLUMN = re.compile(
    rf"(?:segment|seg|utterance|utt|audio|clip|time)?({'|'.join(_WORDS)})(?:time)?(?:in)?"
    rf"(?:{'|'.join(f'(?P<{unit}>{spellings})' for unit, spellings in _UNITS.items())})?"
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# Tables round their times, and decoders of lossy formats differ on a recording's length.
_SAME_SECONDS = 0.1
_OVERSHOOT_SECONDS = 0.5
_REMEDY = (
    "Set options.segments to the unit of the table's times (seconds, milliseconds or samples), or "
    "to none if each file is to be read whole"
)


class _Column(NamedTuple):
    name: str
    unit: str


class Segments:
    """A table's columns of times, which cut each row's segment from the recording that it names."""

    def __init__(self, names: Iterable[str], unit: str | None, place: str) -> None:
        """`unit` is options.segments."""
        by_word: dict[str, _Column] = {}
        for name in names:
            match = _COLUMN.fullmatch(re.sub(r"[\W_]", "", name.lower()))
            if match and unit != "none":
                by_word.setdefault(match[1], _Column(name, match.lastgroup or unit or "seconds"))
        self._columns: dict[str, _Column] = {}
        for word, column in by_word.items():
            role = "end" if word == "offset" and "onset" in by_word else _WORDS[word]
            if (other := self._columns.setdefault(role, column)) is not column:
                raise Error(
                    f"{place}: its columns {other.name!r} and {column.name!r} could both be the "
                    f"{role} of a row's segment. Rename one, or set options.segments to none to "
                    "read each file whole."
                )
        self.names = [column.name for column in self._columns.values()]

    def times_in(self, rows: pa.RecordBatch) -> list[dict[str, object]]:
        """Returns each row's cells of these columns, with a decimal comma as a point."""
        times: list[dict[str, object]] = [{} for _ in range(rows.num_rows)]
        for field, cells in zip(rows.schema, rows.columns, strict=True):
            if field.name in self.names:
                if (field.metadata or {}).get(UNTYPED) == b",":
                    cells = pc.replace_substring(cells, ",", ".")
                for row, cell in zip(times, cells.to_pylist(), strict=True):
                    row[field.name] = cell
        return times

    def cut(
        self, files: Iterable[InputFile | BadRecord], rows: Iterable[Mapping[str, object]]
    ) -> Iterator[InputFile | BadRecord]:
        """Yields each row's segment as a file. A bad record takes its row's place."""
        opened: tuple[InputFile, Recording] | None = None  # neighbouring rows mostly share one
        for file, row in zip(files, rows, strict=True):
            if isinstance(file, BadRecord):
                yield file
                continue
            try:
                if opened is None or opened[0] is not file:
                    opened = file, _open(file)
                recording = opened[1]
                span = self._span(row, recording)
                if span == (0, recording.length):
                    yield file
                    continue
                content = recording.as_wav(*span)
            except ValueError as error:
                yield BadRecord("", f"{file.place}: {error}")
            except RuntimeError as error:  # libsndfile's
                yield BadRecord("", f"{file.place} cannot be decoded ({cause_of(error)})")
            else:
                note_library("soundfile")
                count(f"segments cut from recordings by {' and '.join(self.names)}")
                yield replace(file, open=partial(io.BytesIO, content), path=None)

    def _span(self, row: Mapping[str, object], recording: Recording) -> tuple[int, int]:
        """Returns the first sample of a row's segment, and the one after its last."""
        rate, length = recording.rate, recording.length
        times = {role: _seconds(row.get(c.name), c, rate) for role, c in self._columns.items()}
        start, end, duration = times.get("start"), times.get("end"), times.get("duration")
        if start is None and end is None:
            # A duration alone mostly describes the file, and may be cut to whole seconds.
            slack = 1 if duration and duration.is_integer() else _SAME_SECONDS
            is_shorter = duration and 0 < duration <= length / rate - slack
            return 0, round(duration * rate) if duration and is_shorter else length
        if start is None:
            start = end - duration if end and duration else 0
        if end is None or end < 0:  # Kaldi's -1 is the recording's end
            end = start + duration if duration else length / rate
        first, last = round(start * rate), round(end * rate)
        # A clip that was cut already keeps the times that it had in the longer recording.
        if last > length + 1 and abs(last - first - length) <= _SAME_SECONDS * rate:
            return 0, length
        if not 0 <= first < min(last, length) or last > length + _OVERSHOOT_SECONDS * rate:
            raise ValueError(
                f"the row's {' and '.join(self.names)} give no segment within its "
                f"{length / rate:,.2f} seconds. {_REMEDY}"
            )
        return first, min(last, length)


def _open(file: InputFile) -> Recording:
    with reporting_damage(file.place, "audio"):
        return Recording(file.content())


def _seconds(cell: object, column: _Column, rate: int) -> float | None:
    """Reads a number or a clock's time. A date, or a list of words' times, gives no segment."""
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    text = str(cell).strip()
    if cell is None or isinstance(cell, date | list | dict) or _DATE.match(text):
        return None
    if text.lower() in ("", "nan"):
        return None
    if re.fullmatch(r"(\d+:){1,2}\d+([.,]\d*)?", text):
        parts = text.replace(",", ".").split(":")
        return sum(float(part) * 60**n for n, part in enumerate(reversed(parts)))
    if not re.fullmatch(r"[-+]?(\d{1,20}\.?\d*|\.\d+)([eE][-+]?\d\d?)?", text):
        raise ValueError(f"the row's {column.name} is not a time. {_REMEDY}")
    return float(text) / {"seconds": 1, "milliseconds": 1000, "samples": rate}[column.unit]
