"""JSON records to rows.

Arrow's parser is fast, but left to infer types it turns date-like text into timestamps and large
ids into floats. So it is only given types that Python's parser has already met, and whatever it
refuses is halved until a few records remain for Python.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from shardmill.base.causes import cause_of
from shardmill.base.errors import Error
from shardmill.readers.bookmark import Bookmark
from shardmill.readers.json.json_fields import FieldNamer
from shardmill.readers.json.json_records import nan_as_null
from shardmill.readers.json.json_types import (
    EXACT_IN_A_FLOAT,
    JsonType,
    TypeConflict,
    count_fields,
    holds_objects,
    is_changed,
    may_be_changed,
    to_arrow,
    widen,
)
from shardmill.readers.limits import MAX_JSON_FIELDS
from shardmill.readers.reading import MERGED, TYPE, BadRecord, Chunk, Reading
from shardmill.readers.record_chunks import to_batch
from shardmill.readers.text.lines import Spans

_FEW_RECORDS = 16
_DOUBTFUL_NUMBER = re.compile(rb"[^.\d]\d{16,}+(?![.eE])|Inf(?!inity)|\d[eE]\+?\d{3}")
# Each wider type starts a chunk and a schema of its own. Once those have had this many fields
# between them, a pass over the file to find its last type costs less than going on so.
_FIELDS_BEFORE_LOOKING_AHEAD = 20_000
_LEAST_COST_OF_A_SCHEMA = 400
# Arrow does not tell a null from an absent key, nor 2.0 from 2. Python looks at this many of a
# column's doubtful records, as it is too slow for them all.
_MOST_CHECKS, _CHECKS = 1000, "looks at "


class RowMaker:
    """Makes one file's rows. A record that contradicts the types before it is a bad one.

    `blocks` reads the file's records from its start. They are stripped, and only white space lies
    between those of a block.
    """

    def __init__(self, blocks: Callable[[], Iterator[Spans]], place: str, reading: Reading) -> None:
        self._blocks, self._place, self._chunk_bytes = blocks, place, reading.chunk_bytes
        self._namer, self._first_line = FieldNamer(place, reading), reading.source.first_line
        self._fields_so_far = 0
        self._first_lines: dict[str, int] = {}  # of each column's first value
        self._checks_left: dict[str, int] = defaultdict(lambda: _MOST_CHECKS)
        self._set_types({})

    def __iter__(self) -> Iterator[Chunk | BadRecord]:
        return self.rows_from(Bookmark(), self._blocks())

    def rows_from(self, mark: Bookmark, blocks: Iterator[Spans]) -> Iterator[Chunk | BadRecord]:
        """Yields the rows of the blocks that follow `mark`, and moves that past them."""
        namer, most_fields = self._namer, _FIELDS_BEFORE_LOOKING_AHEAD + 1
        if saved := mark.learned.get("json"):
            namer.is_at_start, namer.names = saved["first"], tuple(saved["names"]) or None
            self._set_types(saved["types"])
            self._first_lines = dict(saved["lines"])
        for name, share in mark.used_shares.items():
            if name.startswith(_CHECKS):
                self._checks_left[name.removeprefix(_CHECKS)] = int((1 - share) * _MOST_CHECKS)
        self._fields_so_far = int(mark.used_shares.get("fields", 0) * most_fields)
        for records in map(namer.without_header, blocks):
            yield from self._rows(records[records.lines.searchsorted(self._first_line) :])
        names = list(namer.names or ())
        mark.learned["json"] = {
            "first": namer.is_at_start,
            "names": names,
            "types": self._known,
            "lines": self._first_lines,
        }
        mark.used_shares["fields"] = Fraction(min(self._fields_so_far, most_fields), most_fields)
        mark.used_shares |= {
            _CHECKS + n: 1 - Fraction(k, _MOST_CHECKS) for n, k in self._checks_left.items()
        }

    def _set_types(self, known: dict[str, JsonType]) -> None:
        self._known, self._width = known, count_fields(known)
        self._schema = pa.schema(
            pa.field(name, pa.string(), metadata={TYPE: "json"})
            if self._namer.is_json(name)
            else pa.field(name, to_arrow(kind))
            for name, kind in known.items()
        )
        self._suits_arrow = self._namer.names is None and not any(map(self._namer.is_json, known))

    def _rows(self, records: Spans) -> Iterator[Chunk | BadRecord]:
        """Parses records by Arrow if it takes them, by Python if they are few, or in halves."""
        while len(records) and not self._known:
            yield from self._rows_by_python(records[:_FEW_RECORDS])
            records = records[_FEW_RECORDS:]
        if (rows := self._rows_by_arrow(records)) is not None:
            yield self._chunk(rows, records)
        elif len(records) <= _FEW_RECORDS or (self._fit_a_chunk(records) and not self._suits_arrow):
            yield from self._rows_by_python(records)
        else:
            yield from self._rows(records[: len(records) // 2])
            yield from self._rows(records[len(records) // 2 :])

    def _fit_a_chunk(self, records: Spans) -> bool:
        """Whether the records fit as columns, in which absent fields take room too."""
        return len(records) * 4 * self._width <= self._chunk_bytes

    def _rows_by_arrow(self, records: Spans) -> pa.RecordBatch | None:
        """Returns the records as Arrow parses them, or None unless that is surely right."""
        if not (len(records) > 1 and self._suits_arrow and self._fit_a_chunk(records)):
            return None
        octets = np.frombuffer(records.data, np.uint8)
        if ((octets[records.starts] != ord("{")) | (octets[records.ends - 1] != ord("}"))).any():
            return None
        start, end = records.starts[0], records.ends[-1]
        content = pa.py_buffer(records.data)[start:end]
        rows = self._parsed(content)
        may_have_nan = rows is None or any(map(_has_nan, rows.columns))
        if may_have_nan and records.data.find(b"NaN", start, end) >= 0:
            rows = self._parsed(pa.py_buffer(nan_as_null(records.data[start:end])))
        if rows is None or rows.num_rows != len(records):
            return None
        # Arrow rounds a long whole number in a column of floats, and takes `Inf` or 1e400 for one.
        if any(map(_has_huge_float, rows.columns)) and _DOUBTFUL_NUMBER.search(content):
            return None
        return rows

    def _parsed(self, content: pa.Buffer) -> pa.RecordBatch | None:
        """Has Arrow parse a text under the known types. None means that it does not fit them."""
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(content),
                pyarrow.json.ReadOptions(use_threads=False, block_size=content.size + 1),
                pyarrow.json.ParseOptions(self._schema, unexpected_field_behavior="error"),
            )
            table.validate(full=True)
        except pa.ArrowException:
            return None
        return next(iter(table.combine_chunks().to_batches()), None)

    def _rows_by_python(self, records: Spans) -> Iterator[Chunk | BadRecord]:
        """Parses each record with Python, and widens the types as it goes."""
        values: list[dict] = []
        for position, (text, line) in enumerate(records.views()):
            try:
                value = self._namer.fields(text, self._known)
                wider = widen(self._known, value)
            except ValueError as error:
                yield from self._convert(values, records, position)
                reason = str(error)
                if isinstance(error, TypeConflict):
                    reason = error.reason(self._first_lines)
                yield BadRecord(f"{self._place}, line {line}", reason)
                continue
            if wider != self._known:
                # So a row has the same columns wherever the chunks are cut.
                yield from self._convert(values, records, position)
                for name, item in value.items():
                    if item is not None and self._known.get(name, "null") == "null":
                        self._first_lines[name] = line
                self._widen_to(self._within_limit(wider, line))
            values.append(value)
            del value
        yield from self._convert(values, records, len(records))

    def _within_limit(self, known: JsonType, line: int) -> dict[str, JsonType]:
        assert isinstance(known, dict)
        if count_fields(known) > MAX_JSON_FIELDS:
            widest = max(known, key=lambda name: count_fields(known[name]))
            remedy = f"declare columns.{widest} as {{type: json}}"
            if count_fields(known[widest]) < len(known):
                remedy = "put them under one key, and declare that column as {type: json}"
            raise Error(
                f"{self._place}, line {line}: the records have more than {MAX_JSON_FIELDS:,} "
                f"different fields. Where keys are data, {remedy}."
            )
        return known

    def _widen_to(self, wider: dict[str, JsonType]) -> None:
        """Takes on wider types. After too many steps, it looks ahead for the file's last."""
        before = self._fields_so_far
        self._set_types(wider)
        self._fields_so_far += max(self._width, _LEAST_COST_OF_A_SCHEMA)
        if before <= _FIELDS_BEFORE_LOOKING_AHEAD < self._fields_so_far:
            # A declared column tells a null from an absent key, so it must not come early.
            last = self._last_type().items()
            self._set_types(wider | {n: kind for n, kind in last if not self._namer.is_declared(n)})

    def _last_type(self) -> dict[str, JsonType]:
        """Reads the whole file to find the types that hold all its records."""
        known = self._known
        for records in self._blocks():
            if self._rows_by_arrow(records) is not None:
                continue  # they fit the types that are known
            for text, line in records:
                with suppress(ValueError):  # a bad record, which is reported in its turn
                    if (wider := widen(known, self._namer.fields(text, known))) != known:
                        known = self._within_limit(wider, line)
        return known

    def _convert(self, values: list[dict], records: Spans, end: int) -> Iterator[Chunk]:
        """Yields a chunk of `values`, the records just before `end`, and empties that list."""
        if not values:
            return
        records = records[end - len(values) : end]
        try:
            rows = to_batch(values, self._schema)
        except (pa.ArrowException, OverflowError) as error:
            raise Error(
                f"{self._place}, lines {records.lines[0]} to {records.lines[-1]}: no number type "
                f"holds all of a field's values exactly ({cause_of(error)}). Write them as text."
            ) from None
        values.clear()
        yield self._chunk(rows, records)

    def _chunk(self, rows: pa.RecordBatch, records: Spans) -> Chunk:
        """Makes a chunk, and marks a column in which an object is found to be changed."""
        lines = records.lines
        for position, (name, kind) in enumerate(self._known.items()):
            if not (holds_objects(kind) and self._checks_left[name]):
                continue
            values = rows.column(position)
            doubted = np.flatnonzero(may_be_changed(values))[: self._checks_left[name]]
            self._checks_left[name] -= len(doubted)
            for row, (text, _) in zip(doubted.tolist(), records[doubted], strict=True):
                if is_changed(self._namer.fields(text, self._known)[name], values[row]):
                    self._checks_left[name] = 0
                    field = rows.field(position).with_metadata({MERGED: ""})
                    rows = rows.set_column(position, field, values)
                    break
        return Chunk(rows, lambda row: f"{self._place}, line {lines[row]}")


def _floats_in(values: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_struct(values.type):
        for field in values.flatten():
            yield from _floats_in(field)
    elif pa.types.is_list(values.type):
        yield from _floats_in(values.values)
    elif pa.types.is_floating(values.type):
        yield values


def _has_nan(values: pa.Array) -> bool:
    return any(pc.is_nan(floats).true_count for floats in _floats_in(values))


def _has_huge_float(values: pa.Array) -> bool:
    bounds = (bound for floats in _floats_in(values) for bound in pc.min_max(floats).values())
    return any(abs(bound.as_py() or 0) >= EXACT_IN_A_FLOAT for bound in bounds)
