"""The members of zip and tar files. None is ever written to disk under its own name."""

import io
import os
import posixpath
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from shardmill.base.errors import Error
from shardmill.readers.input_file import InputFile, PulledStream, blaming, damaged
from shardmill.readers.layouts.grouping import is_hidden
from shardmill.readers.layouts.kinds import kind_by_content, kind_by_name
from shardmill.readers.limits import MAX_ARCHIVE_MEMBERS

_MAX_TAR_HEADER_BYTES = 1 << 20


@contextmanager
def open_archive(file: InputFile, scratch: Path) -> Iterator[dict[str, InputFile]]:
    """Members by their path in the archive, in its order, without the hidden ones."""
    is_zip = "zip" in (kind_by_content(file.head(512)), kind_by_name(file.name))
    with (zip_members if is_zip else _tar_members)(file, scratch) as members:
        yield members


def choose(names: Sequence[str], patterns: Sequence[str], place: str) -> list[str]:
    """The names that options.members asks for. A pattern may leave out leading folders."""
    if not patterns:
        return list(names)
    chosen = [
        name
        for name in names
        if any(fnmatchcase(name, glob) or fnmatchcase(name, f"*/{glob}") for glob in patterns)
    ]
    if not chosen:
        raise Error(
            f"{place}: options.members ({', '.join(patterns)}) matches nothing in it. It holds "
            f"{', '.join(names[:5]) or 'no files'}{', ...' if len(names) > 5 else ''}."
        )
    return chosen


@contextmanager
def zip_members(file: InputFile, scratch: Path) -> Iterator[dict[str, InputFile]]:
    with file.on_disk(scratch) as path, zipfile.ZipFile(path) as archive:
        # zipfile gives no more than the stated size, so the stated sizes can be trusted.
        file.allowance.spend(sum(entry.file_size for entry in archive.infolist()))
        yield _members(file, _zip_entries(archive))


@contextmanager
def _tar_members(file: InputFile, scratch: Path) -> Iterator[dict[str, InputFile]]:
    with file.on_disk(scratch) as path, path.open("rb") as handle:
        yield _members(file, _tar_entries(handle, file.place))


class _Entry(NamedTuple):
    """`link` is a path from the archive's top. `flaw` says why the member cannot be read."""

    name: str
    size: int
    open: Callable[[], IO[bytes]]
    link: str | None
    flaw: str | None


def _members(file: InputFile, entries: Iterable[_Entry]) -> dict[str, InputFile]:
    found: dict[str, _Entry] = {}
    for entry in entries:
        name = _safe_name(entry.name, file.place, len(found))
        if is_hidden(name):
            continue
        if entry.flaw:
            raise Error(f"{file.place}/{name} is {entry.flaw}.")
        if found.setdefault(name, entry) is not entry:
            raise Error(f"{file.place} holds {name} twice. Pack it again with one of them.")
    members = {}
    for name, entry in found.items():
        if entry.link is not None:  # it stands for a file in the same archive, and nothing else
            target = posixpath.normpath(entry.link)
            if target not in found or (entry := found[target]).link is not None:
                raise Error(
                    f"{file.place}: its member {name!r} links to {target!r}, which is not a file "
                    "in the archive. Pack it again with the file itself (`tar -h`)."
                )
            file.allowance.spend(entry.size)
        members[name] = InputFile(f"{file.place}/{name}", name, entry.open, file.allowance)
    return members


def _zip_entries(archive: zipfile.ZipFile) -> Iterator[_Entry]:
    for entry in archive.infolist():
        name, link = entry.filename, None
        flaw = "encrypted. Unpack it, and give the folder" if entry.flag_bits & 1 else None
        if stat.S_ISLNK(entry.external_attr >> 16) and not flaw:
            with archive.open(entry) as target:
                link = posixpath.join(posixpath.dirname(name), target.read(4096).decode())
        if not name.endswith(("/", "\\")):
            yield _Entry(name, entry.file_size, partial(archive.open, entry), link, flaw)


def _tar_entries(handle: IO[bytes], place: str) -> Iterator[_Entry]:
    for entry in _tar_headers(handle, place):
        link = flaw = None
        if entry.issym() or entry.islnk():
            start = posixpath.dirname(entry.name) if entry.issym() else ""
            link = posixpath.join(start, entry.linkname)
        elif not entry.isreg() or entry.issparse():
            flaw = "a device, a pipe or a sparse file. Pack the archive again with plain files only"
        if not entry.isdir():
            opener = partial(_open_range, handle.fileno(), entry.offset_data, entry.size)
            yield _Entry(entry.name, entry.size, opener, link, flaw)


class _HeaderReader(io.BufferedReader):
    """tarfile reads a long name whole, whatever size its header claims."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= _MAX_TAR_HEADER_BYTES:
            raise tarfile.ReadError("a member's header is too large")
        return super().read(size)


def _tar_headers(handle: IO[bytes], place: str) -> Iterator[tarfile.TarInfo]:
    with blaming(place, "tar"), _HeaderReader(io.FileIO(handle.fileno(), closefd=False)) as headers:
        try:
            archive = tarfile.TarFile(fileobj=headers)
            while entry := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                if entry.size < 0:
                    raise ValueError(f"{entry.name} has a negative size")
                yield entry
        except (ValueError, OverflowError, RecursionError) as error:
            raise damaged(place, "tar", error) from None
        # tarfile takes a damaged or missing header for the end of the archive.
        headers.seek(archive.offset)
        ending = headers.read(_MAX_TAR_HEADER_BYTES)
        if not ending or ending.strip(b"\0"):
            raise damaged(place, "tar", f"it breaks off at byte {archive.offset:,}")


def _open_range(descriptor: int, offset: int, size: int) -> IO[bytes]:
    end = offset + size

    def pull(most: int) -> bytes:
        nonlocal offset
        data = os.pread(descriptor, min(most, end - offset), offset)
        offset += len(data)
        return data

    return io.BufferedReader(PulledStream(pull, lambda: None))


def _safe_name(name: str, place: str, members_so_far: int) -> str:
    if members_so_far >= MAX_ARCHIVE_MEMBERS:
        raise Error(f"{place} holds more than {MAX_ARCHIVE_MEMBERS:,} files. Divide it.")
    name = name.encode(errors="backslashreplace").decode() if not name.isascii() else name
    parts = re.split(r"/|\\(?!udc)", name)
    if ".." in parts or re.match(r"[/\\]|[A-Za-z]:[/\\]", name):
        raise Error(
            f"{place}: its member {name!r} points outside the archive. Pack it again with "
            "relative paths."
        )
    return "/".join(part for part in parts if part not in ("", "."))
