"""Reading a source: unpack what is packed, and hand each file to its format's reader."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import IO, cast, get_args

from shardmill.base.errors import Error
from shardmill.base.remarks import note_part
from shardmill.formats.corrections import PLAIN_LAYOUT
from shardmill.formats.sources_lock import file_of
from shardmill.params.options import Format, Options
from shardmill.readers.archives.compression import decompressed
from shardmill.readers.bookmark import DIVISIBLE
from shardmill.readers.input_file import InputFile, reporting_damage
from shardmill.readers.layouts.kinds import (
    ARCHIVES,
    MEDIA,
    FileKind,
    kind_by_content,
    kind_by_name,
    kind_of_row,
)
from shardmill.readers.layouts.path_columns import with_path_columns
from shardmill.readers.limits import ExpansionLimit
from shardmill.readers.media.photo_frames import with_masks_in_step
from shardmill.readers.reading import BadRecord, Chunk, Reading
from shardmill.readers.text.decoding import note_start
from shardmill.readers.thousands import without_separators

# Each module has `read(file, reading)`, and is imported only when a file needs it.
_MODULES = {
    "csv": "text.delimited", "tsv": "text.delimited", "text": "text.plain_text",
    "jsonl": "json.json_lines", "json": "json.json_document",
    "parquet": "tables.parquet", "arrow": "tables.arrow", "xlsx": "tables.xlsx",
    "npy": "arrays.npy", "npz": "arrays.npz", "pt": "arrays.pt", "idx": "arrays.idx",
    "cifar": "arrays.cifar", "image": "media.media_files", "audio": "media.media_files",
}  # fmt: skip
# The lock sets entries with clashing names apart as (2)/name. That folder is not a class.
_CLASH_PREFIX = re.compile(r"^\(\d+\)/")


def read(reading: Reading) -> Iterator[Chunk | BadRecord]:
    """Yields a source's rows and bad records, in their order in the source."""
    source = reading.source
    files = {
        name: stored_file(file_of(name, source.piece), reading.paths[name], source.options)
        for name in source.files
    }
    return read_files(files, reading)


def read_files(files: Mapping[str, InputFile], reading: Reading) -> Iterator[Chunk | BadRecord]:
    """The same, given the source's files by their names in the lock."""
    return with_masks_in_step(read_source(files, reading, depth=0), reading.declared)


def stored_file(name: str, path: Path, options: Options, size: int | None = None) -> InputFile:
    """Returns a file of the lock as an `InputFile`. With `size`, it need not be on disk."""
    expansion = ExpansionLimit(
        name, path.stat().st_size if size is None else size, options.max_expansion
    )
    return InputFile(name, _CLASH_PREFIX.sub("", name), lambda: path.open("rb"), expansion, path)


def opened_file(name: str, open: Callable[[], IO[bytes]], options: Options, size: int) -> InputFile:
    """Returns a file of the lock that has no path of its own. `open` gives a stream that seeks."""
    expansion = ExpansionLimit(name, size, options.max_expansion)
    return InputFile(name, _CLASH_PREFIX.sub("", name), open, expansion, is_ranged=True)


def read_source(
    files: Mapping[str, InputFile], reading: Reading, depth: int
) -> Iterator[Chunk | BadRecord]:
    """Hands a source to the reader for its way of joining files, or else reads its one file.

    `depth` counts the archives that the files lie in.
    """
    source = reading.source
    own = [files[name] for name in dict.fromkeys([source.name, *source.files])]
    note_part(source.format or "grouping")
    if source.options.layout == "plain":
        note_part(PLAIN_LAYOUT)
    if source.join == "position":
        return _reader("layouts.paired_rows").read(files, reading, depth)
    if source.join == "sample":
        return _reader("media.webdataset").read([source], files, "", reading)
    if source.join == "table":
        return _reader("media.named_media").read(own, reading, depth)
    if source.format == "coco":
        return _reader("media.coco").read(own, reading)
    if source.format == "cifar" and len(own) > 1 and kind_by_name(source.name) not in ARCHIVES:
        records = _reader("arrays.cifar").read_with_classes(own, reading)
        return with_path_columns(records, own[0], source.options)
    return read_file(own[0], reading, depth)


@cache
def _reader(module: str) -> ModuleType:
    return import_module(f"{__package__}.{module}")


def read_file(file: InputFile, reading: Reading, depth: int) -> Iterator[Chunk | BadRecord]:
    """Yields the records of one file, which may be compressed or an archive."""
    if kind_of_row(file.name, reading.source.format) == "bytes":  # as it is, whatever it holds
        yield from _reader("media.media_files").read(file, reading)
        return
    with reporting_damage(file.place, "a compressed file"):
        packed = file.in_memory_if_small()
        file = decompressed(packed)
        head = file.head(512)
    source, options = reading.source, reading.source.options
    kind = kind_of(file, head, source.format)
    if reading.excerpt and (kind not in DIVISIBLE or file.open is not packed.open):
        raise Error(f"{file.place} can be read only from its start.")
    if kind is None:
        return
    if options.column_names and kind in ("parquet", "arrow"):
        raise Error(f"{file.place} names its own columns. Remove options.column_names.")
    note_part(kind)
    with reporting_damage(file.place, kind):
        if kind in ARCHIVES:
            yield from _reader("archives.archive_rows").read(packed, reading, depth)
            return
        starts_later = reading.excerpt and reading.excerpt.mark.offset
        is_part = source.has_partner or source.piece or starts_later
        if _MODULES[kind].startswith(("text.", "json.")) and not is_part:
            note_start(file, options)
        if source.format != kind:
            reading = replace(reading, source=replace(source, format=cast(Format, kind)))
        records = _reader(_MODULES[kind]).read(file, reading)
        decimal = options.decimal
        is_delimited = kind in ("csv", "tsv", "xlsx")  # those readers remove separators themselves
        if kind in ("json", "jsonl") or (decimal and not is_delimited):
            records = (
                without_separators(r, reading.declared, decimal) if isinstance(r, Chunk) else r
                for r in records
            )
        if kind == "text" and options.name_pattern:  # its reader applies the pattern
            options = options.model_copy(update={"name_pattern": None})
        if source.has_partner or kind in MEDIA:  # these get the path's columns elsewhere
            yield from records
        else:
            yield from with_path_columns(records, file, options)


def kind_of(file: InputFile, head: bytes, format: Format | None) -> FileKind | None:
    """Tells a file's kind from `format`, its name and its first bytes.

    An empty file has none, unless it is a record: an image with no bytes is a bad one.
    """
    named, found = kind_by_name(file.name), kind_by_content(head)
    kind = format or named or found
    if not head:
        return kind if kind in ("image", "audio") else None
    if kind in ("npz", "pt"):  # these are zip files themselves
        return kind
    if named == "xlsx" or (kind == "xlsx" and named not in ARCHIVES):  # and so are these
        return "xlsx"
    if file.name.lower().endswith((".xls", ".xlsb", ".ods")):
        raise Error(f"{file.place} is a spreadsheet. Save it as .xlsx or CSV, and give that file.")
    for evidence in (found, named):
        if evidence in ARCHIVES:
            return evidence
    if kind == "webdataset":
        return "tar"
    if format is None and kind == "jsonl" and _is_not_json_lines(head):
        return "json"
    if kind is None:
        raise Error(
            f"{file.place}: neither its name nor its first bytes tell its format. Set `format` to "
            f"one of {', '.join(get_args(Format))}; or leave the file out, with a glob in `url` "
            "or with options.members."
        )
    return kind


def _is_not_json_lines(head: bytes) -> bool:
    """Whether a text starts with an array of objects, an indented object, or two on one line."""
    bare = re.sub(rb'"(?:[^"\\]|\\.)*"?', b'""', head.removeprefix(BOM_UTF8)).lstrip()
    return bool(re.match(rb'\[\s*\{|\{ *\r?\n\s*"|[^\r\n]*\}[ \t]*\{', bare))
