"""An archive's rows: its members are read as a folder's files would be."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby

from shardmill.base.errors import Error
from shardmill.base.remarks import note_part
from shardmill.readers.input_file import InputFile
from shardmill.readers.layouts.grouping import group_sources
from shardmill.readers.layouts.kinds import (
    ARCHIVES,
    MEDIA,
    kind_by_name,
    names_cifar_classes,
    without_compression,
)
from shardmill.readers.limits import MAX_ARCHIVE_DEPTH
from shardmill.readers.media import media_files
from shardmill.readers.packed import webdataset
from shardmill.readers.packed.archives import choose, open_archive
from shardmill.readers.reading import BadRecord, Chunk, Reading, Source

ReadSource = Callable[[Mapping[str, InputFile], Reading, int], Iterator[Chunk | BadRecord]]


def read_archive(
    file: InputFile, reading: Reading, depth: int, read_source: ReadSource
) -> Iterator[Chunk | BadRecord]:
    if depth == MAX_ARCHIVE_DEPTH:
        raise Error(
            f"{file.place}: archives are nested more than {MAX_ARCHIVE_DEPTH} deep. Unpack the "
            "outer ones first."
        )
    format, options = reading.source.format, reading.source.options
    with open_archive(file, reading.scratch) as everything:
        names = choose(list(everything), options.members, file.place)
        options = options.model_copy(update={"members": ()})
        reading = replace(reading, source=replace(reading.source, options=options))
        if format == "cifar":
            names = list({*names, *filter(names_cifar_classes, everything)})
        names.sort()  # as a folder's are, whatever order they were packed in
        is_nested = any(kind_by_name(name) in ARCHIVES for name in names)
        if not is_nested and (format == "webdataset" or (not format and webdataset.fits(names))):
            note_part("webdataset")
            yield from webdataset.read([everything[name] for name in names], file.place, reading)
            return

        try:
            sources = group_sources([(name, None) for name in names], format, options)
        except Error as error:
            raise Error(f"{file.place}: {error}") from None
        kept = [name for source in sources for name in source.files]
        folder, top = posixpath.dirname(file.name), _redundant_folders(kept)
        members = {
            name: replace(everything[name], name=posixpath.join(folder, name[top:]))
            for name in kept
        }
        for kind, run in groupby(sources, _media_kind):
            if kind:  # a row a file, so many files make a chunk
                note_part(kind)
                yield from media_files.read_many(
                    (members[source.name] for source in run), kind, reading
                )
            else:
                for source in run:
                    yield from read_source(members, replace(reading, source=source), depth + 1)


def _media_kind(source: Source) -> str | None:
    kind = kind_by_name(source.name)
    is_plain = without_compression(source.name) == source.name
    return kind if kind in MEDIA and is_plain and source.format in (None, kind) else None


def _redundant_folders(names: list[str]) -> int:
    """The length of the folders that all names start with. In top/dog/*, dog is still a class."""
    folders = {posixpath.dirname(name) for name in names}
    shared = posixpath.commonpath(list(folders)) if folders else ""
    if folders == {shared} and "/" in shared:
        shared = posixpath.dirname(shared)
    return len(shared) + 1 if shared else 0
