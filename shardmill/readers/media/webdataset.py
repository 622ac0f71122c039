"""WebDataset: each of a sample's files is a column of its row."""

import io
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.causes import cause_of
from shardmill.base.errors import Error
from shardmill.base.remarks import note_part
from shardmill.readers.arrays.array_rows import as_steps, to_column
from shardmill.readers.arrays.npy import read_header
from shardmill.readers.input_file import InputFile
from shardmill.readers.json.json_records import as_json_text, parse_value
from shardmill.readers.json.json_types import JsonType, has_too_many_fields, to_arrow, widen
from shardmill.readers.layouts.kinds import LABEL_SUFFIXES, MEDIA, kind_by_name
from shardmill.readers.layouts.path_columns import columns_from_path, path_field
from shardmill.readers.reading import TYPE, BadRecord, Chunk, Reading, Source
from shardmill.readers.record_chunks import Record, into_chunks
from shardmill.readers.text.decoding import not_utf8

KEY = "key"


def read(
    samples: Iterable[Source], files: Mapping[str, InputFile], archive: str, reading: Reading
) -> Iterator[Chunk | BadRecord]:
    """Yields a row for each sample. `archive` is where they lie, or empty for loose files."""
    note_part("webdataset")
    decoder = _SampleDecoder(reading)
    records = (decoder.record(s, files, posixpath.join(archive, s.key)) for s in samples)
    try:
        yield from into_chunks(records, reading.chunk_bytes)
    except OverflowError as error:
        raise Error(
            f"{archive or reading.source.name}: no number type holds all of a JSON field's "
            f"values ({cause_of(error)})."
        ) from None


class _SampleDecoder:
    """Decodes samples into records.

    A part that contradicts the type of its column so far makes its sample a bad record.
    """

    def __init__(self, reading: Reading) -> None:
        self.declared, self.source = reading.declared, reading.source
        self.fields = {KEY: pa.field(KEY, pa.string())}
        self.json_types: dict[str, JsonType] = {}

    def record(
        self, sample: Source, files: Mapping[str, InputFile], place: str
    ) -> Record | BadRecord:
        values: dict[str, Any] = {KEY: sample.key}
        fields, json_types, size = dict(self.fields), dict(self.json_types), 0
        for name, column in sample.roles.items():
            member, suffix = files[name], name.rpartition(".")[2].lower()
            content = member.content()
            size += len(content)
            try:
                field, value = self._decode(column, suffix, content, json_types)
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
        try:
            named = (
                {}
                if self.source.has_partner
                else columns_from_path(files[sample.name], self.source.options)
            )
        except ValueError as error:
            return BadRecord(place, str(error))
        self.fields, self.json_types = fields, json_types
        schema = [*fields.values(), *(path_field(name) for name in named if name not in fields)]
        return Record(named | values, pa.schema(schema), place, size)

    def _decode(
        self, name: str, suffix: str, content: bytes, json_types: dict[str, JsonType]
    ) -> tuple[pa.Field, Any]:
        """Returns a part's field and value by its suffix, or raises ValueError."""
        kind = kind_by_name(f".{suffix}")
        if kind in MEDIA:
            return pa.field(name, pa.binary(), metadata={TYPE: kind}), content
        if suffix in LABEL_SUFFIXES or kind == "text":
            if problem := not_utf8(content):
                raise ValueError(problem)
            if kind == "text":
                return pa.field(name, pa.string()), content
            if re.fullmatch(rb"\s*-?\d{1,18}\s*", content):
                return pa.field(name, pa.int64(), metadata={TYPE: "label"}), int(content)
            return pa.field(name, pa.string(), metadata={TYPE: "label"}), content.strip()
        if kind == "json" and self.declared.get(name) == "json":
            text = as_json_text(parse_value(content))
            return pa.field(name, pa.string(), metadata={TYPE: "json"}), text
        if kind == "json":
            value = parse_value(content)
            json_types[name] = widen(json_types.get(name, "null"), value, name)
            if has_too_many_fields(json_types[name]):
                raise ValueError("the JSON files have too many different fields")
            return pa.field(name, to_arrow(json_types[name])), value
        if kind == "npy":
            return self._array(name, content)
        return pa.field(name, pa.binary()), content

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
