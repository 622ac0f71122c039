"""Images, audio and plain bytes, a row a file. They stay as they are encoded."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import pyarrow as pa
import xxhash

from shardmill.base.remarks import note_content, note_part, warn
from shardmill.readers.arrays.array_rows import column_names
from shardmill.readers.input_file import InputFile, reporting_damage
from shardmill.readers.layouts.path_columns import (
    LABEL,
    columns_from_name,
    columns_from_path,
    path_field,
)
from shardmill.readers.reading import TYPE, BadRecord, Chunk, Reading
from shardmill.readers.record_chunks import Record, into_chunks


def read(file: InputFile, reading: Reading) -> Iterator[Chunk | BadRecord]:
    return read_many([file], str(reading.source.format), reading)


def read_many(
    files: Iterable[InputFile], kind: str, reading: Reading
) -> Iterator[Chunk | BadRecord]:
    """Yields a row for each file, with the label and other columns that its path gives."""
    (column,) = column_names([kind], reading.source.name, reading)
    options = reading.source.options

    def labelled(file: InputFile) -> dict[str, str | None]:
        named = columns_from_path(file, options)
        if not (options.name_pattern and LABEL in named):
            named |= columns_from_name(file, None)
        if LABEL not in named and not options.name_pattern and not options.file_column:
            warn(
                "media without labels",
                f"Some {kind} files get no label, as no folder within their source sets them "
                "apart. If they have classes, point `url` at the folder above the classes' "
                "folders, or take the label from a file's or an archive's name with "
                "options.name_pattern.",
            )
        return named

    # A paired file's row takes its other columns from its partner.
    return read_as(column, kind, files, None if reading.source.has_partner else labelled, reading)


def read_as(
    column: str,
    kind: str,
    files: Iterable[InputFile | BadRecord],
    naming: Callable[[InputFile], dict[str, str | None]] | None,
    reading: Reading,
) -> Iterator[Chunk | BadRecord]:
    """Yields each file as a row, with its bytes in `column`.

    `naming` gives a file's other columns, or raises ValueError.
    """
    note_part(kind)
    first_with: dict[bytes, str] = {}

    def record(file: InputFile | BadRecord) -> Record | BadRecord:
        if isinstance(file, BadRecord):
            return file
        try:
            named = naming(file) if naming else {}
        except ValueError as error:
            return BadRecord(file.place, str(error))
        with reporting_damage(file.place, kind):
            content = file.content()
        if not content:
            return BadRecord(file.place, "the file is empty")
        digest = xxhash.xxh3_128_digest(content)
        if naming and (first := first_with.setdefault(digest, file.place)) != file.place:
            note_content(digest.hex(), first, file.place)
        schema = _schema(column, kind, tuple(named))
        return Record({**named, column: content}, schema, file.place, len(content))

    return into_chunks(map(record, files), reading.chunk_bytes)


@lru_cache
def _schema(column: str, kind: str, named: tuple[str, ...]) -> pa.Schema:
    media = pa.field(column, pa.binary(), metadata={TYPE: kind})
    return pa.schema([media, *(path_field(name) for name in named if name != column)])
