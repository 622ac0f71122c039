"""A table's rows, each with the image, recording or other file that it names."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import islice

import pyarrow as pa

from shardmill.base.errors import Error, suggest
from shardmill.base.remarks import collecting, count
from shardmill.params.options import Options
from shardmill.readers.archives.archives import unpacked
from shardmill.readers.dispatch import read_file
from shardmill.readers.input_file import InputFile
from shardmill.readers.layouts.file_set import matching, nfc
from shardmill.readers.layouts.kinds import FILE_A_ROW, MEDIA, kind_by_name, kind_of_row
from shardmill.readers.layouts.media_tables import (
    media_among,
    media_by_table,
    no_table,
    tables_among,
)
from shardmill.readers.layouts.path_columns import columns_from_name, with_path_columns
from shardmill.readers.layouts.side_by_side import Side, side_by_side
from shardmill.readers.layouts.split_names import check_named_media
from shardmill.readers.media.file_finder import FileFinder
from shardmill.readers.media.media_files import read_as
from shardmill.readers.media.segments import Segments
from shardmill.readers.reading import BadRecord, Chunk, Reading

Records = Iterator[Chunk | BadRecord]

FILE_NAME = "file_name"
_ROWS_LOOKED_AT = 200
# A 7 may be 7.png or a class. Where the column's name does not tell, a repeat does.
_HOLDS_IDS = re.compile(r"(^|[\W_])(id|key|name|file|filename|path|image|audio)$", re.IGNORECASE)
_HOLDS_CLASSES = re.compile(r"class|label|target|categor|^y$", re.IGNORECASE)


def read(files: Sequence[InputFile], reading: Reading, depth: int) -> Records:
    """Yields each table's rows with their files. The table comes first, or lies in an archive."""
    source, options = reading.source, reading.source.options
    format = None if source.format in FILE_A_ROW else source.format
    for_table = options.model_copy(update={"name_pattern": None})
    side_reading = replace(reading, chunk_bytes=max(1, reading.chunk_bytes // 2))
    as_table = replace(
        side_reading, source=replace(source, format=format, options=for_table, has_partner=True)
    )
    with ExitStack() as stack:
        found = {file.place: file for file in unpacked(files, reading.scratch, stack)}
        chosen = matching(found, options.members) if options.members else []
        media = media_among(chosen or list(found), source.format, options)
        tables = [files[0].place] if files[0].place in found else tables_among(list(found), options)
        if not tables:
            raise no_table(list(found), options)
        for place, own in media_by_table(sorted(tables), sorted(media)).items():
            table = MediaTable(
                found[place], partial(read_file, found[place], as_table, depth), side_reading
            )
            candidates = [found[name] for name in own]
            columns = {
                c: (naming, candidates) for c, naming in table.named_columns(candidates).items()
            }
            partitions_only = Options(layout=options.layout)
            yield from with_path_columns(table.joined(columns, None), found[place], partitions_only)


class MediaTable:
    """A table whose rows name images or recordings.

    `read` gives the table's records, and is called once for the names and again for the rest.
    """

    def __init__(self, file: InputFile, read: Callable[[], Records], reading: Reading) -> None:
        self._file, self._read, self._reading = file, read, reading
        self._start: dict[str, list[str | None]] = {}
        self._names: dict[str, None] = {}  # all its columns, once `_named_files` has read it
        with collecting(), closing(read()) as records:  # type: ignore[type-var]
            rows = 0
            for chunk in (record for record in records if isinstance(record, Chunk)):
                first = chunk.rows[: _ROWS_LOOKED_AT - rows]
                for name, values in zip(first.schema.names, first.columns, strict=True):
                    self._start.setdefault(name, []).extend(_as_names(values))
                if (rows := rows + first.num_rows) == _ROWS_LOOKED_AT:
                    break

    def column_naming(self, media: Sequence[InputFile]) -> str | None:
        """Returns options.file_column, or the column that mostly holds these files' names."""
        if given := self._reading.source.options.file_column:
            if self._start and given not in self._start:
                hint = suggest(given, self._start)
                raise Error(
                    f"{self._file.place} has no column {given!r} for options.file_column. {hint}"
                )
            return given
        bases = {nfc(posixpath.basename(file.name)) for file in media}
        stems = set(map(_stem, bases))
        found = []
        for column, values in self._start.items():
            names = [re.split(r"[/\\]", nfc(value.strip()))[-1] for value in values if value]
            matches = [name for name in names if _stem(name) in stems]
            says_ids = bool(_HOLDS_IDS.search(column))
            if not says_ids and all(name.isdecimal() for name in matches):
                matches = [] if _HOLDS_CLASSES.search(column) else list(set(matches))
            if 2 * len(matches) > len(names):
                rank = column != FILE_NAME, names[0] not in bases, not says_ids, -len(matches)
                found.append((rank, column))
        return min(found)[1] if found else None

    def named_columns(self, media: Sequence[InputFile]) -> dict[str, str]:
        """Each column of names, by the column that its files get, as `datasets` lays them out.

        The empty name stands for their kind.
        """
        kind = self._kind_of(media)
        if not self._reading.source.options.file_column:
            ending = f"_{FILE_NAME}"
            named = {c.removesuffix(ending): c for c in self._start if c.endswith(ending)}
            if named := ({"": FILE_NAME} if FILE_NAME in self._start else {}) | named:
                return named
        column = self.column_naming(media)
        if column is None and self._start:
            other = "`layout: plain`" if kind == "bytes" else f"`format: {kind}`"
            raise Error(
                f"{self._file.place} has no column `{FILE_NAME}`, and none of its columns "
                f"({', '.join(islice(self._start, 12))}) names the files beside it. Set "
                f"options.file_column to the one that does, or {other} to read only the files."
            )
        return {"": column} if column else {}

    def joined(
        self, columns: Mapping[str, tuple[str, Sequence[InputFile]]], role: str | None
    ) -> Records:
        """Returns the table's records with the files that they name.

        `columns` gives each new column's column of names, and the files to find them among.
        """
        place, reading = self._file.place, self._reading
        pattern = reading.source.options.name_pattern
        from_pattern = partial(columns_from_name, pattern=pattern) if pattern else None
        sides: list[Side] = []
        unnamed = {file.place for _, media in columns.values() for file in media}
        renames = {}
        for column, (naming, media) in columns.items():
            files = self._named_files(naming, media)
            found = [file for file in files if isinstance(file, InputFile)]
            check_named_media(place, found, reading)
            unnamed.difference_update(file.place for file in found)
            kind = self._kind_of(found)
            name = column or kind
            if name == naming:
                renames[name] = FILE_NAME if len(columns) == 1 else f"{name}_{FILE_NAME}"
            elif name in self._start and (len(self._start) > 1 or not role):
                raise Error(
                    f"{place} has a column {name!r}, which is what the files that its {naming} "
                    "names would be called. Rename it."
                )
            contents = self._segments_of(files) if kind == "audio" else files
            records = read_as(name, kind, contents, None if sides else from_pattern, reading)
            sides.append(Side(name, place, records))
        sides.append(Side(role, place, (_renamed(record, renames) for record in self._read())))
        count("files that no row of their table names, which are not read", len(unnamed))
        return side_by_side(sorted(sides, key=lambda side: side.role or "") if role else sides)

    def _kind_of(self, files: Sequence[InputFile]) -> str:
        # Without a file every row is a bad record, so any kind will do.
        return str(kind_of_row(files[0].name, self._reading.source.format)) if files else "image"

    def _segments_of(self, files: list[InputFile | BadRecord]) -> Iterable[InputFile | BadRecord]:
        """Returns each row's recording, or the segment of it that the row gives."""
        segments = Segments(self._names, self._reading.source.options.segments, self._file.place)
        if not segments.names:
            return files
        rows: list[dict[str, object]] = []
        with collecting():  # the next reading says the same
            for record in self._read():
                rows += [{}] if isinstance(record, BadRecord) else segments.times_in(record.rows)
        return segments.cut(files, rows)

    def _named_files(self, column: str, media: Sequence[InputFile]) -> list[InputFile | BadRecord]:
        """What each of the table's records names. A bad record without a place takes its row's."""
        names: list[str | None] = []
        with collecting():  # the next reading says the same
            for record in self._read():
                if isinstance(record, BadRecord):
                    names.append(None)
                    continue
                self._names |= dict.fromkeys(record.rows.schema.names)
                if column in record.rows.schema.names:
                    names += _as_names(record.rows[column])
                else:
                    names += [None] * record.rows.num_rows
        options = self._reading.source.options
        finder = FileFinder(media, filter(None, names), self._file.place, options)

        def find(name: str | None) -> InputFile | BadRecord:
            try:
                if not name:
                    raise ValueError(f"its {column} names no file")
                return finder.find(name)
            except ValueError as error:
                return BadRecord("", str(error))

        return list(map(find, names))


def _stem(name: str) -> str:
    """The same for names that may be meant for one file, as 7.JPG, 7.png and 7 are."""
    return (posixpath.splitext(name)[0] if kind_by_name(name) in MEDIA else name).casefold()


def _as_names(values: pa.Array) -> list[str | None]:
    return [str(value) if type(value) in (str, int) else None for value in values.to_pylist()]


def _renamed(record: Chunk | BadRecord, names: Mapping[str, str]) -> Chunk | BadRecord:
    """A column of names that is called `image` makes way for the images."""
    if isinstance(record, BadRecord) or not names:
        return record
    fields = [field.with_name(names.get(field.name, field.name)) for field in record.rows.schema]
    return Chunk(pa.record_batch(record.rows.columns, schema=pa.schema(fields)), record.place)
