"""An archive's rows: its members are read as a folder's files would be."""

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby

from shardmill.base.errors import Error
from shardmill.readers.archives.archives import open_archive
from shardmill.readers.dispatch import read_source
from shardmill.readers.input_file import InputFile
from shardmill.readers.layouts.file_set import FileSet, chosen_members
from shardmill.readers.layouts.grouping import group_sources
from shardmill.readers.layouts.kinds import (
    FILE_A_ROW,
    MEDIA,
    kind_by_name,
    kind_of_row,
    without_compression,
)
from shardmill.readers.layouts.lone_parts import check_documents
from shardmill.readers.limits import MAX_ARCHIVE_DEPTH
from shardmill.readers.media import media_files, webdataset
from shardmill.readers.reading import BadRecord, Chunk, Reading, Source


def read(file: InputFile, reading: Reading, depth: int) -> Iterator[Chunk | BadRecord]:
    with open_sources(file, reading, depth) as contents:
        yield from contents.read()


@dataclass
class ArchiveSources:
    """The sources in an open archive."""

    place: str
    members: Mapping[str, InputFile]
    sources: list[Source]
    reading: Reading
    depth: int

    def files(self) -> list[InputFile]:
        return [self.members[name] for source in self.sources for name in source.files]

    def read(self) -> Iterator[Chunk | BadRecord]:
        # These are a row each, so many make a chunk.
        for kind, run in groupby(self.sources, _format_of_row):
            if kind == "webdataset":
                yield from webdataset.read(run, self.members, self.place, self.reading)
            elif kind:
                files = (self.members[source.name] for source in run)
                yield from media_files.read_many(files, kind, self.reading)
            else:
                for source in run:
                    yield from self._read_one(source)

    def _read_one(self, source: Source) -> Iterator[Chunk | BadRecord]:
        if self.reading.source.has_partner:
            source = replace(source, has_partner=True)
        for item in read_source(self.members, replace(self.reading, source=source), self.depth):
            if isinstance(item, Chunk):
                item = Chunk(item.rows, item.place, source.name)
            yield item


@contextmanager
def open_sources(file: InputFile, reading: Reading, depth: int) -> Iterator[ArchiveSources]:
    """Opens an archive, and groups its members into sources."""
    if depth == MAX_ARCHIVE_DEPTH:
        raise Error(
            f"{file.place}: archives are nested more than {MAX_ARCHIVE_DEPTH} deep. Unpack the "
            "outer ones first."
        )
    outer = reading.source
    with open_archive(file, reading.scratch) as found:
        chosen_members(list(found.files), outer.options.members, file.place)
        # A table beside the archive may name its media, and has the entry's format.
        is_media = outer.has_partner and all(kind_by_name(name) in MEDIA for name in found.files)
        format = (
            None if is_media and outer.format not in (*FILE_A_ROW, "webdataset") else outer.format
        )
        options = outer.options.model_copy(update={"members": ()})
        files = FileSet(
            found.files, outer.split, format, options, reading.scratch, outer.options.members,
            links=found.links, is_archive=True,
        )  # fmt: skip
        try:
            sources = group_sources(files)
            if not outer.has_partner:
                check_documents(files, sources, file.name)
        except Error as error:
            is_placed = file.place in str(error)
            raise error if is_placed else Error(f"{file.place}: {error}") from None
        kept = [name for source in sources for name in source.files]
        folder, top = posixpath.dirname(file.name), _redundant_folders(kept)
        members = {
            name: replace(found.files[name], name=posixpath.join(folder, name[top:]))
            for name in kept
        }
        patterns = (*reading.outer_members, *outer.options.members)
        reading = replace(reading, source=replace(outer, options=options), outer_members=patterns)
        yield ArchiveSources(file.place, members, sources, reading, depth + 1)


def _format_of_row(source: Source) -> str | None:
    """Returns the format of a source that is just one row, or None for any other."""
    if source.join == "sample":
        return "webdataset"
    if (kind := kind_of_row(source.name, source.format)) is None:
        return None
    is_plain = without_compression(source.name) == source.name and not source.join
    return kind if is_plain and source.format in (None, kind) else None


def _redundant_folders(names: list[str]) -> int:
    """The length of the folders that all names start with. In top/dog/*, dog is still a class."""
    folders = {posixpath.dirname(name) for name in names}
    shared = posixpath.commonpath(list(folders)) if folders else ""
    if folders == {shared} and "/" in shared:
        shared = posixpath.dirname(shared)
    return len(shared) + 1 if shared else 0
