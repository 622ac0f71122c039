"""Reading the files under `files`. They go row by row, unless names say what belongs together."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import pairwise

from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.readers.archives.archive_rows import Contents, open_contents
from shardmill.readers.dispatch import read_file
from shardmill.readers.input_file import InputFile
from shardmill.readers.layouts.kinds import ARCHIVES, MEDIA, kind_by_name
from shardmill.readers.layouts.pairing import by_varying_part
from shardmill.readers.layouts.path_columns import with_path_columns
from shardmill.readers.layouts.side_by_side import Side, side_by_side
from shardmill.readers.media.named_media import MediaTable
from shardmill.readers.reading import BadRecord, Chunk, Reading


def read(
    files: Mapping[str, InputFile], reading: Reading, depth: int
) -> Iterator[Chunk | BadRecord]:
    source = reading.source
    # Columns from the path are added once, not by each side.
    options = source.options.model_copy(update={"name_pattern": None})
    share = replace(
        reading,
        source=replace(source, options=options, is_side=True),
        chunk_bytes=max(1, reading.chunk_bytes // len(set(source.roles.values()))),
    )
    with ExitStack() as stack:
        archives = {
            name: stack.enter_context(open_contents(files[name], share, depth))
            for name in source.files
            if kind_by_name(name) in ARCHIVES
        }

        def records(name: str) -> Iterator[Chunk | BadRecord]:
            return (
                archives[name].read() if name in archives else read_file(files[name], share, depth)
            )

        media: dict[str, list[InputFile]] = {}
        others = []
        for name, role in source.roles.items():
            found = archives[name].files() if name in archives else [files[name]]
            if found and all(kind_by_name(file.name) in MEDIA for file in found):
                media.setdefault(role, []).extend(found)
            else:
                others.append(name)
        rows = None
        if media and len(others) == 1 and source.options.layout != "plain":
            table = MediaTable(files[others[0]], partial(records, others[0]), share)
            naming = {role: table.column_naming(own) for role, own in media.items()}
            if all(naming.values()):
                columns = {role: (str(naming[role]), own) for role, own in media.items()}
                rows = table.joined(columns, source.roles[others[0]])
                options = source.options.model_copy(update={"file_column": None})
                source = replace(source, options=options)
        if rows is None:
            if len(set(source.roles.values())) < len(source.roles):
                raise Error(
                    f"{files[source.name].place} is paired with {len(source.files) - 1:,} files, "
                    "but none of its columns names them. Set options.file_column to the one that "
                    "does, or give each file a partner of its own."
                )
            if source.options.layout != "plain":
                _align(several := [c for c in archives.values() if len(c.sources) > 1])
                if len(several) < len(source.roles):
                    for contents in several:
                        _check_order(contents)
            sides = [Side(r, files[name].place, records(name)) for name, r in source.roles.items()]
            rows = side_by_side(sides)
        yield from with_path_columns(rows, files[source.name], source.options)


def _check_order(contents: Contents) -> None:
    """A file's rows most likely follow the numbers in the members' names, if anything."""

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


def _align(archives: list[Contents]) -> None:
    """Order members as in the first: 1.jpg sorts before 10.jpg, but 1_mask.png after 10_mask."""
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
