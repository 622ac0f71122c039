"""What kind of file this is, by its name or its first bytes."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Literal, cast

from shardmill.params.options import Format, Options

FileKind = Format | Literal["zip", "tar"]

_SUFFIXES: dict[FileKind, str] = {
    "csv": "csv psv",
    "tsv": "tsv tab",
    "jsonl": "jsonl ndjson jsonlines",
    "json": "json",
    "text": "txt text md rst",
    "parquet": "parquet parq pq",
    "arrow": "arrow arrows feather ipc",
    "xlsx": "xlsx xlsm",
    "npy": "npy",
    "npz": "npz",
    "pt": "pt pth",
    "image": "jpg jpeg png bmp gif webp tif tiff ppm pgm pbm avif",
    "audio": "wav flac ogg opus mp3 aif aiff",
    "idx": "idx",
    "zip": "zip",
    "tar": "tar tgz tbz tbz2 txz tzst",
}
_BY_SUFFIX = {suffix: kind for kind, names in _SUFFIXES.items() for suffix in names.split()}
_SIGNATURES: dict[FileKind, bytes] = {
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1|\xff\xff\xff\xff",
    "npy": rb"\x93NUMPY",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "tar": rb".{257}ustar[\0 ]",
    "image": rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP",
    "audio": rb"RIFF....WAVE|fLaC|OggS",
    "idx": rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]",
    "json": rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"',
}
_SIGNATURE = re.compile(
    b"|".join(b"(?P<%s>%s)" % (kind.encode(), magic) for kind, magic in _SIGNATURES.items()),
    re.DOTALL,
)
_COMPRESSED = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd)$", re.IGNORECASE)
_IDX = re.compile(r"idx\d-(ubyte|byte|short|int|float|double)$")
_HIDDEN = re.compile(
    r"(^|/)(\.[^/]|~\$|__MACOSX/|__pycache__/|(?i:thumbs\.db|desktop\.ini)$|_SUCCESS$"
    r"|_(common_)?metadata$)|~$"
)
_OF_LINES = ("csv", "tsv", "jsonl", "text")
_CIFAR_META = re.compile(r"(^|/)((batches\.)?meta(\.txt)?|(fine|coarse)_label_names\.txt)$")

TABLE_LOG = "_delta_log"
ARCHIVES = ("zip", "tar")
MEDIA = ("image", "audio")
FILE_A_ROW = (*MEDIA, "bytes")
TABLES = ("csv", "tsv", "jsonl", "parquet", "arrow")
LABEL_SUFFIXES = ("cls", "cls2", "class", "label")


def is_hidden(name: str) -> bool:
    """Whether a file is a system's or an editor's, and never data."""
    return bool(_HIDDEN.search(name))


def is_table_log(name: str) -> bool:
    return f"/{TABLE_LOG}/" in f"/{name}"


def table_logs_above(names: Iterable[str]) -> set[str]:
    """Returns the folders where a Delta log for these files could lie, for a glob to bring."""
    folders = {posixpath.dirname(name) for name in names if name.endswith(".parquet")}
    tops = {top for folder in folders for top in PurePosixPath(folder, TABLE_LOG).parents}
    return {str(top / TABLE_LOG) for top in tops}


def split_partitions(folder: str) -> tuple[str, str]:
    """Divides a path before its closing folders such as day=1. A table's log would lie there."""
    top = re.sub(r"(?<![^/])([^/=]+=[^/]*(/+|$))+$", "", folder)
    return top, folder[len(top) :].rstrip("/")


def without_compression(name: str) -> str:
    return _COMPRESSED.sub("", name)


def kind_by_name(name: str) -> FileKind | None:
    _, dot, suffix = name.rpartition(".")
    if dot and (kind := _BY_SUFFIX.get(suffix)):  # most names, and a set may have millions
        return kind
    name = without_compression(name).lower()
    _, dot, suffix = name.rpartition(".")
    return _BY_SUFFIX.get(suffix if dot else "") or ("idx" if _IDX.search(name) else None)


def kind_of_row(name: str, format: Format | None) -> FileKind | None:
    """Tell what a file is stored as if it is one row: an image, a recording, or its bytes."""
    kind = kind_by_name(name)
    if format == "bytes" and kind not in ARCHIVES:
        return format
    return kind if kind in MEDIA else None


def can_grow(name: str, format: Format | None, options: Options) -> bool:
    """Whether the file's records are lines, or runs of them, that lie plainly one after another."""
    named = kind_by_name(name)
    is_plain = named not in ARCHIVES and without_compression(name) == name
    return is_plain and (format or named) in _OF_LINES and options.unit != "file"


def names_cifar_classes(name: str) -> bool:
    return bool(_CIFAR_META.search(name))


def kind_by_content(head: bytes) -> FileKind | None:
    match = _SIGNATURE.match(head)
    return cast(FileKind, match.lastgroup) if match else None
