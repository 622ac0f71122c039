"""JSON objects to rows.

Arrow's parser is fast, but left to infer types it turns date-like text into timestamps and large
ids into floats. So it is only given types that Python's parser has already met, and whatever it
refuses is halved until a few records remain for Python.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from shardmill.base.errors import Error
from shardmill.readers.json.json_types import (
    EXACT_IN_A_FLOAT,
    JsonType,
    has_too_many_fields,
    to_arrow,
    widen,
)
from shardmill.readers.limits import MAX_JSON_FIELDS, MAX_NESTING
from shardmill.readers.reading import BadRecord, Chunk
from shardmill.readers.record_chunks import to_batch
from shardmill.readers.text.decoding import not_utf8
from shardmill.readers.text.lines import Spans

_FEW_RECORDS = 16
_DOUBTFUL_NUMBER = re.compile(rb"[^.\d]\d{16,}+(?![.eE])|Inf(?!inity)|\d[eE]\+?\d{3}")
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


def parse_value(text: bytes) -> Any:
    """Raises ValueError, with a reason that a user can act on."""
    if problem := not_utf8(text):
        raise ValueError(problem)
    try:
        value = _DECODER.decode(text.decode())
        if _SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        near = error.doc[max(0, error.pos - 20) : error.pos + 20]
        raise ValueError(
            f"it is not JSON: {error.msg.removesuffix(' at')}, near {near!r}"
        ) from None
    except UnicodeEncodeError:
        raise ValueError("its text holds half of a surrogate pair, which is no character") from None
    except RecursionError:
        raise ValueError(f"values are nested more than {MAX_NESTING} deep") from None
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"field {key!r} is given twice. Remove one")
    return fields


def _float(text: str) -> float:
    if math.isinf(value := float(text)):
        raise ValueError(f"{text[:40]} is too large for a float. Write it as text")
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float)


class RowMaker:
    """Makes one file's rows. A record that contradicts the types before it is a bad one."""

    def __init__(self, place: str, chunk_bytes: int) -> None:
        self.place, self.chunk_bytes = place, chunk_bytes
        self.known: JsonType = {}
        self.schema = pa.schema([])

    def rows(self, records: Spans) -> Iterator[Chunk | BadRecord]:
        """`records` are stripped, and only white space lies between them."""
        while len(records) and not self.known:
            yield from self._rows_by_python(records[:_FEW_RECORDS])
            records = records[_FEW_RECORDS:]
        # Absent fields take room too, so sparse records can be far larger as columns.
        fits = len(records) * 4 * len(self.schema) <= self.chunk_bytes
        if len(records) > 1 and fits and (rows := self._rows_by_arrow(records)) is not None:
            yield self._chunk(rows, records.lines)
        elif len(records) <= _FEW_RECORDS:
            yield from self._rows_by_python(records)
        else:
            yield from self.rows(records[: len(records) // 2])
            yield from self.rows(records[len(records) // 2 :])

    def _chunk(self, rows: pa.RecordBatch, lines: np.ndarray | list[int]) -> Chunk:
        return Chunk(rows, lambda row: f"{self.place}, line {lines[row]}")

    def _rows_by_arrow(self, records: Spans) -> pa.RecordBatch | None:
        octets = np.frombuffer(records.data, np.uint8)
        if ((octets[records.starts] != ord("{")) | (octets[records.ends - 1] != ord("}"))).any():
            return None
        content = pa.py_buffer(records.data)[records.starts[0] : records.ends[-1]]
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(content),
                pyarrow.json.ReadOptions(use_threads=False, block_size=content.size + 1),
                pyarrow.json.ParseOptions(self.schema, unexpected_field_behavior="error"),
            )
            table.validate(full=True)
        except pa.ArrowException:
            return None
        if table.num_rows != len(records):
            return None
        (rows,) = table.combine_chunks().to_batches()
        # Arrow rounds a long whole number in a column of floats, and takes `Inf` or 1e400 for one.
        if any(map(_has_huge_float, rows.columns)) and _DOUBTFUL_NUMBER.search(content):
            return None
        return rows

    def _rows_by_python(self, records: Spans) -> Iterator[Chunk | BadRecord]:
        values: list[dict] = []
        lines: list[int] = []
        for text, line in records:
            try:
                value = parse_value(text)
                if not isinstance(value, dict):
                    raise ValueError('a record must be an object, such as {"text": "..."}')
                wider = widen(self.known, value)
            except ValueError as error:
                yield from self._convert(values, lines)
                yield BadRecord(f"{self.place}, line {line}", str(error))
                values, lines = [], []
                continue
            if wider != self.known:
                if has_too_many_fields(wider):
                    raise Error(
                        f"{self.place}, line {line}: the records have more than {MAX_JSON_FIELDS:,}"
                        " different fields. Where keys are data, write a list of pairs instead."
                    )
                # So a row has the same columns wherever the chunks are cut.
                yield from self._convert(values, lines)
                values, lines = [], []
                self.known, self.schema = wider, pa.schema(to_arrow(wider))
            values.append(value)
            lines.append(line)
        yield from self._convert(values, lines)

    def _convert(self, values: list[dict], lines: list[int]) -> Iterator[Chunk]:
        if not values:
            return
        try:
            rows = to_batch(values, self.schema)
        except (pa.ArrowException, OverflowError) as error:
            raise Error(
                f"{self.place}, lines {lines[0]} to {lines[-1]}: no number type holds all of a "
                f"field's values exactly ({error}). Write them as text."
            ) from None
        yield self._chunk(rows, lines)


def _has_huge_float(values: pa.Array) -> bool:
    if pa.types.is_struct(values.type):
        return any(map(_has_huge_float, values.flatten()))
    if pa.types.is_list(values.type):
        return _has_huge_float(values.values)
    if not pa.types.is_floating(values.type):
        return False
    return any(abs(bound.as_py() or 0) >= EXACT_IN_A_FLOAT for bound in pc.min_max(values).values())
