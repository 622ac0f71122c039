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
from shardmill.readers.layouts.file_set import composed
from shardmill.readers.reading import TYPE, UNTYPED, BadRecord, Chunk

LABEL = "label"
_PARTITION = re.compile(r"([^\W\d][\w .%-]*)=([^=]*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def from_name(file: InputFile, pattern: str | None) -> dict[str, str | None]:
    """The folder is the label, unless there is a pattern. Raises ValueError if that fails."""
    if pattern is None:
        folder = posixpath.dirname(file.name)
        return {LABEL: folder} if folder else {}
    subject = composed(file.place if "/" in pattern else posixpath.basename(file.name))
    match = re.search(composed(pattern), subject)
    if not match:
        raise ValueError(
            f"options.name_pattern ({pattern}) does not match {subject!r}. Correct the pattern, "
            "or leave the file out"
        )
    return match.groupdict() or {LABEL: match[1]}


def from_path(file: InputFile, options: Options) -> dict[str, str | None]:
    """Folders such as kind=a, and what options ask for. Raises ValueError as `from_name` does."""
    columns = {} if options.layout == "plain" else dict(_partitions(posixpath.dirname(file.place)))
    if options.name_pattern:
        columns |= from_name(file, options.name_pattern)
    if options.file_column:
        columns[options.file_column] = file.name
    return columns


@lru_cache(maxsize=256)
def _partitions(folder: str) -> dict[str, str | None]:
    """As Hive, Spark and pyarrow write them."""
    matches = filter(None, map(_PARTITION.fullmatch, composed(folder).split("/")))
    return {unquote(m[1]): None if m[2] == _NULL_PARTITION else unquote(m[2]) for m in matches}


def name_field(name: str) -> pa.Field:
    return pa.field(
        name, pa.string(), metadata={TYPE: "label"} if name == LABEL else {UNTYPED: "."}
    )


def with_path_columns(
    records: Iterable[Chunk | BadRecord], file: InputFile, options: Options
) -> Iterator[Chunk | BadRecord]:
    """A file's own column stands, since some tools write a partition's value there too."""
    try:
        columns = from_path(file, options)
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
                is_cell = name in partitions and not options.name_pattern
                field = (
                    pa.field(name, pa.string(), metadata={UNTYPED: "."})
                    if is_cell
                    else name_field(name)
                )
                rows = rows.append_column(
                    field, pa.repeat(pa.scalar(value, pa.string()), len(rows))
                )
            elif name not in partitions:
                warn(
                    "columns from paths",
                    f"{file.place} has a column {name!r} of its own, so its name gives none. "
                    "Choose another in options.name_pattern or options.file_column.",
                )
        yield Chunk(rows, record.place)
