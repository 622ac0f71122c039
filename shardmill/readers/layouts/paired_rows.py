"""The rows of paired files. They go row by row, unless names say what belongs together."""

import posixpath
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.readers.archives.archive_rows import ArchiveSources, open_sources
from shardmill.readers.dispatch import read_file
from shardmill.readers.input_file import InputFile
from shardmill.readers.layouts.kinds import ARCHIVES, MEDIA, kind_by_name
from shardmill.readers.layouts.pairing import by_varying_part
from shardmill.readers.layouts.path_columns import with_path_columns
from shardmill.readers.layouts.side_by_side import Side, side_by_side
from shardmill.readers.media.named_media import MediaTable, Records
from shardmill.readers.reading import Reading


def read(files: Mapping[str, InputFile], reading: Reading, depth: int) -> Records:
    """Yields the rows of paired files: joined by name if a table names the rest, else by order."""
    source, options = reading.source, reading.source.options
    # Columns from the path are added once, not by each side.
    for_sides = options.model_copy(update={"name_pattern": None})
    side_reading = replace(
        reading,
        source=replace(source, options=for_sides, has_partner=True),
        chunk_bytes=max(1, reading.chunk_bytes // len(set(source.roles.values()))),
    )
    with ExitStack() as stack:
        archives = {
            name: stack.enter_context(open_sources(files[name], side_reading, depth))
            for name in source.files
            if kind_by_name(name) in ARCHIVES
        }
        paired = _PairedFiles(files, archives, side_reading, depth)
        if (rows := paired.joined_by_name()) is not None:
            # It named the table's column, and so asks for no column of paths.
            options = options.model_copy(update={"file_column": None})
        else:
            rows = paired.joined_by_order()
        yield from with_path_columns(rows, files[source.name], options)


@dataclass(frozen=True)
class _PairedFiles:
    """The files of one paired source, with those that are archives opened."""

    files: Mapping[str, InputFile]
    archives: Mapping[str, ArchiveSources]
    reading: Reading
    depth: int

    def joined_by_name(self) -> Records | None:
        """Returns the rows if just one file is a table and its columns name all the media."""
        source = self.reading.source
        media: dict[str, list[InputFile]] = {}
        tables = []
        for name, role in source.roles.items():
            found = self.archives[name].files() if name in self.archives else [self.files[name]]
            if found and all(kind_by_name(file.name) in MEDIA for file in found):
                media.setdefault(role, []).extend(found)
            else:
                tables.append(name)
        if not media or len(tables) != 1 or source.options.layout == "plain":
            return None
        (name,) = tables
        table = MediaTable(self.files[name], partial(self._records, name), self.reading)
        naming = {role: table.column_naming(own) for role, own in media.items()}
        if not all(naming.values()):
            return None
        columns = {role: (str(naming[role]), own) for role, own in media.items()}
        return table.joined(columns, source.roles[name])

    def joined_by_order(self) -> Records:
        """Returns the rows that the first records of all files make, then the second, and so on."""
        source = self.reading.source
        if len(set(source.roles.values())) < len(source.roles):
            raise Error(
                f"{self.files[source.name].place} is paired with {len(source.files) - 1:,} files, "
                "but none of its columns names them. Set options.file_column to the one that "
                "does, or give each file a partner of its own."
            )
        if source.options.layout != "plain":
            archives = [archive for archive in self.archives.values() if len(archive.sources) > 1]
            _align(archives)
            if len(archives) < len(source.roles):
                for archive in archives:
                    _check_order(archive)
        sides = [
            Side(role, self.files[name].place, self._records(name))
            for name, role in source.roles.items()
        ]
        return side_by_side(sides)

    def _records(self, name: str) -> Records:
        if name in self.archives:
            return self.archives[name].read()
        return read_file(self.files[name], self.reading, self.depth)


def _check_order(contents: ArchiveSources) -> None:
    """Warns if an archive's members sort otherwise by their numbers than by their names.

    A file's rows most likely follow the numbers in the members' names, if anything.
    """

    def numerically(name: str) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), name)

    for first, second in pairwise(source.name for source in contents.sources):
        if numerically(first) > numerically(second):
            return warn(
                "paired by order",
                f"The files in {contents.place} are paired with rows in the order of their names, "
                f"in which {first} comes before {second}. If that is wrong, pad the numbers with "
                "zeros, or give a table that names each row's file. If it is right, set "
                "`layout: plain` in options.",
            )
    return None


def _align(archives: list[ArchiveSources]) -> None:
    """Orders each archive's members as their partners are ordered in the first.

    1.jpg sorts before 10.jpg, but 1_mask.png after 10_mask.png.
    """
    keyed = [
        by_varying_part([posixpath.splitext(source.name)[0] for source in contents.sources])
        for contents in archives
    ]
    for contents, own in zip(archives[1:], keyed[1:], strict=True):
        first, lone = archives[0], sorted(keyed[0].keys() ^ own.keys())
        if len(own) < len(contents.sources) or len(keyed[0]) < len(first.sources):
            continue  # names repeat but for their suffixes, and so settle nothing
        if not lone:
            by_stem = {posixpath.splitext(source.name)[0]: source for source in contents.sources}
            contents.sources = [by_stem[own[key]] for key in keyed[0]]
        elif 2 * len(keyed[0].keys() & own.keys()) >= len(own):
            raise Error(
                f"{(keyed[0] | own)[lone[0]]} is in only one of {first.place} and "
                f"{contents.place}, whose other names agree. Add its partner, or remove it. "
                "To pair the files by their order, set `layout: plain` in options."
            )
        elif len(own) == len(keyed[0]):
            warn(
                "paired by order",
                f"The names in {first.place} and {contents.place} do not agree, so their files "
                "are paired by order. If that is right, set `layout: plain` in options.",
            )
