"""Images and audio, a row a file. They stay encoded; the build checks that they decode."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

import pyarrow as pa

from shardmill.base.remarks import warn
from shardmill.readers.arrays.array_rows import column_names
from shardmill.readers.input_file import InputFile, blaming
from shardmill.readers.layouts.path_columns import from_name, name_field
from shardmill.readers.reading import TYPE, BadRecord, Chunk, Reading
from shardmill.readers.record_chunks import Record, gather

_NO_LABEL = (
    "Some {} files get no label, as no folder within their source sets them apart. If they have "
    "classes, point `url` at the folder above the classes' folders, or take the label from a "
    "file's or an archive's name with options.name_pattern."
)


def read(file: InputFile, reading: Reading) -> Iterator[Chunk | BadRecord]:
    return read_many([file], str(reading.source.format), reading)


def read_many(
    files: Iterable[InputFile], kind: str, reading: Reading
) -> Iterator[Chunk | BadRecord]:
    (column,) = column_names([kind], reading.source.name, reading)
    is_paired = bool(reading.source.roles)  # its row then takes its other columns from its partner

    def record(file: InputFile) -> Record | BadRecord:
        try:
            named = {} if is_paired else from_name(file, reading.source.options.name_pattern)
        except ValueError as error:
            return BadRecord(file.place, str(error))
        if not named and not is_paired:
            warn("media without labels", _NO_LABEL.format(kind))
        with blaming(file.place, kind):
            content = file.content()
        if not content:
            return BadRecord(file.place, "the file is empty")
        schema = _schema(column, kind, tuple(named))
        return Record({**named, column: content}, schema, file.place, len(content))

    return gather(map(record, files), reading.chunk_bytes)


@lru_cache
def _schema(column: str, kind: str, named: tuple[str, ...]) -> pa.Schema:
    media = pa.field(column, pa.binary(), metadata={TYPE: kind})
    return pa.schema([media, *(name_field(name) for name in named if name != column)])
