"""Images and audio, a row a file. They stay encoded; the build checks that they decode."""

import logging
from collections.abc import Iterable, Iterator
from functools import lru_cache

import pyarrow as pa

from shardmill.readers.arrays.array_rows import column_names
from shardmill.readers.input_file import InputFile, blaming
from shardmill.readers.layouts.path_columns import from_name, name_field
from shardmill.readers.reading import TYPE, BadRecord, Chunk, Reading
from shardmill.readers.record_chunks import Record, gather

log = logging.getLogger(__name__)


def read(file: InputFile, reading: Reading) -> Iterator[Chunk | BadRecord]:
    return read_many([file], str(reading.source.format), reading)


def read_many(
    files: Iterable[InputFile], kind: str, reading: Reading
) -> Iterator[Chunk | BadRecord]:
    (column,) = column_names([kind], reading.source.name, reading)
    warns = reading.source.is_first and not reading.source.roles

    def record(file: InputFile) -> Record | BadRecord:
        nonlocal warns
        try:
            # A paired file's row takes its other columns from its partner.
            named = (
                {} if reading.source.roles else from_name(file, reading.source.options.name_pattern)
            )
        except ValueError as error:
            return BadRecord(file.place, str(error))
        if warns and not named:
            warns = False
            log.warning(
                "%s and files like it get no label, as no folder within their source sets them "
                "apart. If they have classes, point `url` at the folder above the classes' "
                "folders, or take the label from a file's or an archive's name with "
                "options.name_pattern.", file.place,
            )  # fmt: skip
        with blaming(file.place, kind):
            content = file.content()
        if not content:
            return BadRecord(file.place, "the file is empty")
        return Record(
            {**named, column: content},
            _schema(column, kind, tuple(named)),
            file.place,
            len(content),
        )

    return gather(map(record, files), reading.chunk_bytes)


@lru_cache
def _schema(column: str, kind: str, named: tuple[str, ...]) -> pa.Schema:
    media = pa.field(column, pa.binary(), metadata={TYPE: kind})
    return pa.schema([media, *(name_field(name) for name in named if name != column)])
