"""Reading a source: unpack what is packed, and hand each file to its format's reader."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import cast, get_args

from shardmill.base.errors import Error
from shardmill.base.remarks import note_part
from shardmill.params.options import Format
from shardmill.readers.input_file import InputFile, blaming
from shardmill.readers.layouts.kinds import ARCHIVES, Kind, kind_by_content, kind_by_name
from shardmill.readers.limits import Allowance
from shardmill.readers.packed.compression import decompressed
from shardmill.readers.reading import BadRecord, Chunk, Reading

# Each module has `read(file, reading)`, and is imported only when a file needs it.
_MODULES = {
    "csv": "text.delimited", "tsv": "text.delimited", "text": "text.plain_text",
    "jsonl": "json.json_lines", "json": "json.json_document",
    "parquet": "tables.parquet", "arrow": "tables.arrow",
    "npy": "arrays.npy", "npz": "arrays.npz", "pt": "arrays.pt", "idx": "arrays.idx",
    "cifar": "arrays.cifar", "image": "media.media_files", "audio": "media.media_files",
}  # fmt: skip
# The lock sets entries with clashing names apart as (2)/name. That folder is not a class.
_CLASH_PREFIX = re.compile(r"^\(\d+\)/")


def read(reading: Reading) -> Iterator[Chunk | BadRecord]:
    """A source's rows and bad records, in their order in the source."""
    source, files = reading.source, {}
    for name in source.files:
        path = reading.paths[name]
        allowance = Allowance(name, path.stat().st_size, source.options.max_expansion)
        files[name] = InputFile(
            name, _CLASH_PREFIX.sub("", name), partial(path.open, "rb"), allowance, path
        )
    return _read_source(files, reading, depth=0)


def _read_source(
    files: Mapping[str, InputFile], reading: Reading, depth: int
) -> Iterator[Chunk | BadRecord]:
    source = reading.source
    note_part(source.format or "grouping")
    if source.format == "coco":
        from shardmill.readers.media import coco

        return coco.read([files[name] for name in source.files], reading)
    if source.format == "cifar" and len(source.files) > 1 and not source.roles:
        from shardmill.readers.arrays import cifar

        return cifar.read_named([files[name] for name in source.files], reading)
    if source.roles:
        from shardmill.readers.layouts.paired import Side, side_by_side

        share = replace(reading, chunk_bytes=max(1, reading.chunk_bytes // len(source.roles)))
        return side_by_side(
            [
                Side(role, files[name].place, _read_file(files[name], share, depth))
                for name, role in source.roles.items()
            ]
        )
    return _read_file(files[source.name], reading, depth)


def _read_file(file: InputFile, reading: Reading, depth: int) -> Iterator[Chunk | BadRecord]:
    with blaming(file.place, "a compressed file"):
        file = decompressed(file)
        head = file.head(512)
    kind = _kind(file, head, reading.source.format)
    if kind is None:
        return
    if reading.source.options.column_names and kind in ("parquet", "arrow"):
        raise Error(f"{file.place} names its own columns. Remove options.column_names.")
    note_part(kind)
    with blaming(file.place, kind):
        if kind in ARCHIVES:
            from shardmill.readers.packed.archive_rows import read_archive

            yield from read_archive(file, reading, depth, _read_source)
        else:
            reading = replace(reading, source=replace(reading.source, format=cast(Format, kind)))
            yield from import_module(f"{__package__}.{_MODULES[kind]}").read(file, reading)


def _kind(file: InputFile, head: bytes, format: Format | None) -> Kind | None:
    """None for an empty file, unless that is a record: an image with no bytes is a bad one."""
    named, found = kind_by_name(file.name), kind_by_content(head)
    kind = format or named or found
    if not head:
        return kind if kind in ("image", "audio") else None
    if kind in ("npz", "pt"):  # these are zip files themselves
        return kind
    if file.name.lower().endswith((".xlsx", ".xls", ".ods")):
        raise Error(f"{file.place} is a spreadsheet. Save it as CSV, and give that file.")
    for evidence in (found, named):
        if evidence in ARCHIVES:
            return evidence
    if kind == "webdataset":
        return "tar"
    if format is None and kind == "jsonl" and re.match(rb"\s*\[\s*\{", head):
        return "json"
    if kind is None:
        raise Error(
            f"{file.place}: neither its name nor its first bytes tell its format. Set `format` to "
            f"one of {', '.join(get_args(Format))}; or leave the file out, with a glob in `url` "
            "or with options.members."
        )
    return kind
