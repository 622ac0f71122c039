"""The label, and other columns, that a file's path gives to its rows."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from urllib.parse import unquote

import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.params.options import Options
from shardmill.readers.column_names import fold
from shardmill.readers.input_file import InputFile
from shardmill.readers.layouts.file_set import nfc
from shardmill.readers.reading import TYPE, UNTYPED, BadRecord, Chunk

LABEL = "label"
_PARTITION = re.compile(r"([^\W\d][\w .%-]*)=([^=]*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def columns_from_name(file: InputFile, pattern: str | None) -> dict[str, str | None]:
    """Returns the columns that `pattern` captures, or without one the folder as the label.

    Raises ValueError if the pattern does not match.
    """
    if pattern is None:
        folder = posixpath.dirname(file.name)
        return {LABEL: folder} if folder else {}
    subject = nfc(file.place if "/" in pattern else posixpath.basename(file.name))
    match = re.search(nfc(pattern), subject)
    if not match:
        raise ValueError(
            f"options.name_pattern ({pattern}) does not match {subject!r}. Correct the pattern, "
            "or leave the file out"
        )
    return match.groupdict() or {LABEL: match[1]}


def columns_from_path(file: InputFile, options: Options) -> dict[str, str | None]:
    """Returns the columns of folders such as kind=a, and those that options ask for.

    Raises ValueError if options.name_pattern does not match.
    """
    columns = {} if options.layout == "plain" else dict(_partitions(posixpath.dirname(file.place)))
    if options.name_pattern:
        columns |= columns_from_name(file, options.name_pattern)
    if options.file_column:
        columns[options.file_column] = file.name
    return columns


@lru_cache(maxsize=256)
def _partitions(folder: str) -> dict[str, str | None]:
    """Parses folders such as year=2024, as Hive, Spark and pyarrow write them."""
    matches = filter(None, map(_PARTITION.fullmatch, nfc(folder).split("/")))
    return {unquote(m[1]): None if m[2] == _NULL_PARTITION else unquote(m[2]) for m in matches}


def path_field(name: str) -> pa.Field:
    """Returns the field for a column from a path: a label, or else typed as a CSV cell is."""
    return pa.field(
        name, pa.string(), metadata={TYPE: "label"} if name == LABEL else {UNTYPED: "."}
    )


def with_path_columns(
    records: Iterable[Chunk | BadRecord], file: InputFile, options: Options
) -> Iterator[Chunk | BadRecord]:
    """Adds the columns of a file's path to its rows.

    A file's own column stands, since some tools write a partition's value there too.
    """
    try:
        columns = columns_from_path(file, options)
    except ValueError as error:  # as a bad record, all the file's rows would count as one
        raise Error(f"{file.place}: {error}, or remove the pattern.") from None
    partitions = _partitions(posixpath.dirname(file.place))
    for record in records:
        if not columns or isinstance(record, BadRecord):
            yield record
            continue
        rows, own = record.rows, set(map(fold, record.rows.schema.names))
        for name, value in columns.items():
            if fold(name) not in own:
                field = path_field(name)
                if name in partitions and not options.name_pattern:
                    field = field.with_metadata({UNTYPED: "."})  # a cell, even if named label
                values = pa.repeat(pa.scalar(value, pa.string()), len(rows))
                rows = rows.append_column(field, values)
            elif name not in partitions:
                warn(
                    "columns from paths",
                    f"{file.place} has a column {name!r} of its own, so its name gives none. "
                    "Choose another in options.name_pattern or options.file_column.",
                )
        yield Chunk(rows, record.place)
