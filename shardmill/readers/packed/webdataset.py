"""WebDataset: the members of an archive that share a name up to its first dot are one row."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.readers.arrays.array_rows import as_steps, to_column
from shardmill.readers.arrays.npy import read_header
from shardmill.readers.input_file import InputFile
from shardmill.readers.json.json_records import parse_value
from shardmill.readers.json.json_types import JsonType, has_too_many_fields, to_arrow, widen
from shardmill.readers.layouts.kinds import ARCHIVES, MEDIA, kind_by_name
from shardmill.readers.reading import TYPE, BadRecord, Chunk, Reading
from shardmill.readers.record_chunks import Record, gather
from shardmill.readers.text.decoding import not_utf8

KEY = "key"
_FEW_SAMPLES = 8
_LABEL_SUFFIXES = ("cls", "cls2", "class", "label")


def _key_and_suffix(name: str) -> tuple[str, str]:
    dot = name.find(".", name.rfind("/") + 1)
    return (name, "") if dot < 0 else (name[:dot], name[dot + 1 :])


def fits(names: Sequence[str]) -> bool:
    """Whether most members have a fellow of another kind, and none is a table of its own."""
    kinds: dict[str, set[str | None]] = defaultdict(set)
    for name in names:
        kinds[_key_and_suffix(name)[0]].add(kind_by_name(name))
    tables = {"csv", "tsv", "jsonl", "parquet", "arrow", "idx", *ARCHIVES}
    present = set().union(*kinds.values())
    # A few pairs such as train.txt and train.json are more likely files of many rows.
    are_samples = len(kinds) > _FEW_SAMPLES or not present <= {"text", "json"}
    paired = sum(len(found) > 1 for found in kinds.values())
    return are_samples and not present & tables and paired > len(kinds) / 2


def read(members: Sequence[InputFile], place: str, reading: Reading) -> Iterator[Chunk | BadRecord]:
    samples: dict[str, dict[str, InputFile]] = defaultdict(dict)
    for member in members:
        key, suffix = _key_and_suffix(member.name)
        if suffix:
            samples[key][suffix] = member
    decoder = _Decoder(reading)
    records = (decoder.record(key, parts, place) for key, parts in samples.items())
    try:
        yield from gather(records, reading.chunk_bytes)
    except OverflowError as error:
        raise Error(
            f"{place}: no number type holds all of a JSON field's values ({error})."
        ) from None


class _Decoder:
    """A part that contradicts the type of its column so far makes its sample a bad record."""

    def __init__(self, reading: Reading) -> None:
        self.declared = reading.declared
        self.fields = {KEY: pa.field(KEY, pa.string())}
        self.json_types: dict[str, JsonType] = {}

    def record(self, key: str, parts: dict[str, InputFile], place: str) -> Record | BadRecord:
        values, size = {KEY: key}, 0
        fields, json_types = dict(self.fields), dict(self.json_types)
        for suffix, member in parts.items():
            content = member.content()
            size += len(content)
            try:
                field, value = self._decode(suffix, content, json_types)
                if field.name in values:
                    raise ValueError(
                        f"two of the sample's files would be the column {field.name!r}"
                    )
                known = fields.get(field.name, field)
                if field.name not in json_types and not known.equals(field, check_metadata=True):
                    raise ValueError(
                        f"its type or shape differs from that of earlier .{suffix} files. If "
                        f"arrays differ in length, declare the column {field.name!r} a sequence"
                    )
            except ValueError as error:
                return BadRecord(member.place, str(error))
            fields[field.name], values[field.name] = field, value
        self.fields, self.json_types = fields, json_types
        return Record(values, pa.schema(fields.values()), f"{place}/{key}", size)

    def _decode(
        self, suffix: str, content: bytes, json_types: dict[str, JsonType]
    ) -> tuple[pa.Field, Any]:
        """The column is named for what precedes the last dot, as `mask` in 07.mask.png."""
        name, _, last = suffix.rpartition(".")
        last, kind = last.lower(), kind_by_name(f".{last}")
        if kind in MEDIA:
            return pa.field(name or kind, pa.binary(), metadata={TYPE: kind}), content
        if last in _LABEL_SUFFIXES or kind == "text":
            if problem := not_utf8(content):
                raise ValueError(problem)
            if kind == "text":
                return pa.field(name or "text", pa.string()), content
            is_number = re.fullmatch(rb"\s*-?\d{1,18}\s*", content)
            stored, value = (
                (pa.int64(), int(content)) if is_number else (pa.string(), content.strip())
            )
            return pa.field(name or "label", stored, metadata={TYPE: "label"}), value
        if kind == "json":
            name, value = name or last, parse_value(content)
            json_types[name] = widen(json_types.get(name, "null"), value, name)
            if has_too_many_fields(json_types[name]):
                raise ValueError("the JSON files have too many different fields")
            return pa.field(name, to_arrow(json_types[name])), value
        if kind == "npy":
            return self._array(name or last, content)
        return pa.field(suffix, pa.binary()), content

    def _array(self, name: str, content: bytes) -> tuple[pa.Field, Any]:
        stream = io.BytesIO(content)
        try:
            shape, is_fortran, dtype = read_header(stream, "it")
            array = np.frombuffer(stream.read(), dtype)
            array = array.reshape(shape, order="F" if is_fortran else "C")
            if shape and self.declared.get(name) == "sequence":
                steps = as_steps(array, "it")
                return pa.field(name, pa.list_(steps.type)), steps
            field, row = to_column(name, array[None], "it")
        except Error as error:
            raise ValueError(str(error).rstrip(".")) from None
        return field, row.values if shape else row[0].as_py()
