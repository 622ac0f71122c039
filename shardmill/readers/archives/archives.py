"""The members of zip and tar files. None is ever written to disk under its own name."""

import io
import os
import posixpath
import re
import stat
import tarfile
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from shardmill.base.errors import Error, TransientError
from shardmill.base.remarks import note_part
from shardmill.base.values import is_plain_name
from shardmill.readers.archives.compression import decompressed
from shardmill.readers.input_file import InputFile, PulledStream, damaged, reporting_damage
from shardmill.readers.layouts.kinds import ARCHIVES, is_hidden, kind_by_content, kind_by_name
from shardmill.readers.limits import MAX_ARCHIVE_MEMBERS

_MAX_TAR_HEADER_BYTES = 1 << 20
_START_BYTES = 1 << 20
_SMALL_BYTES = 1 << 13
_BYTES_PER_LINK = 512  # so that links to folders of empty files cannot multiply without end
_NAMES_ARE_UTF8 = 0x800


class Members(NamedTuple):
    """An archive's files by their paths, without the hidden ones, and where its links lead."""

    files: dict[str, InputFile]
    links: dict[str, str]


@contextmanager
def open_archive(file: InputFile, scratch: Path) -> Iterator[Members]:
    """Opens a zip or a tar. Members are unpacked only as they are read."""
    with reporting_damage(file.place, "a compressed file"):
        file = decompressed(file)
        kind = _kind(file)
    note_part(kind)
    open_members = zip_members if kind == "zip" else _tar_members
    with reporting_damage(file.place, kind), open_members(file, scratch) as members:
        yield members


def _kind(file: InputFile) -> str:
    return "zip" if "zip" in (kind_by_content(file.head(512)), kind_by_name(file.name)) else "tar"


def first_names(file: InputFile) -> list[str]:
    """The members that can be named without unpacking much. Damage is left for the reader."""
    names = []
    try:
        with reporting_damage(file.place, "an archive"):
            file = decompressed(replace(file, expansion=replace(file.expansion)))
            if _kind(file) == "tar":
                for entry in tarfile.TarFile(fileobj=io.BytesIO(file.head(_START_BYTES))):
                    if entry.isreg():
                        names.append(entry.name)
            elif file.path or file.is_ranged:
                with file.open() as stream, zipfile.ZipFile(stream) as archive:
                    names = [entry.name for entry in _zip_entries(archive)]
    except (Error, ValueError, OverflowError) as error:
        if isinstance(error, TransientError):  # of the store, which says nothing of the archive
            raise
    paths = (posixpath.normpath(name.replace("\\", "/")) for name in names)
    return [path for path in paths if not is_hidden(path)]


def unpacked(files: Iterable[InputFile], scratch: Path, stack: ExitStack) -> list[InputFile]:
    """Returns the files with each archive replaced by its members, which last as `stack` does."""
    found: list[InputFile] = []
    for file in files:
        if kind_by_name(file.name) in ARCHIVES:
            found += stack.enter_context(open_archive(file, scratch)).files.values()
        else:
            found.append(file)
    return found


@contextmanager
def zip_members(file: InputFile, scratch: Path) -> Iterator[Members]:
    with file.on_disk(scratch) as path, zipfile.ZipFile(path) as archive:
        # zipfile gives no more than the stated size, so the stated sizes can be trusted.
        file.expansion.add(sum(entry.file_size for entry in archive.infolist()))
        yield _members(file, _zip_entries(archive))


@contextmanager
def _tar_members(file: InputFile, scratch: Path) -> Iterator[Members]:
    with file.on_disk(scratch) as path, path.open("rb") as handle:
        yield _members(file, _tar_entries(handle, file.place))


class _Entry(NamedTuple):
    """A member as a zip or a tar lists it.

    `link` is a path from the archive's top. `flaw` says why the member cannot be read.
    """

    name: str
    size: int
    open: Callable[[], IO[bytes]]
    link: str | None
    flaw: str | None
    is_symbolic: bool


def _members(file: InputFile, entries: Iterable[_Entry]) -> Members:
    """Checks an archive's entries, and puts the files that its links lead to in their places."""
    found: dict[str, _Entry] = {}
    for entry in entries:
        name = _safe_name(entry.name, file.place, len(found))
        if is_hidden(name):
            continue
        if entry.flaw:
            raise Error(f"{file.place}/{name} is {entry.flaw}.")
        if found.setdefault(name, entry) is not entry:
            raise Error(f"{file.place} holds {name} twice. Pack it again with one of them.")
    members = Members({}, {})
    for name, entry in found.items():
        if entry.link is None:
            members.files[name] = InputFile(
                f"{file.place}/{name}", name, entry.open, file.expansion
            )
    plain = sorted(members.files)
    for name, entry in found.items():
        if entry.link is None:
            continue
        for alias, target in _linked(name, entry.link, plain, file):
            file.expansion.add(max(found[target].size, _BYTES_PER_LINK))
            members.files[alias] = replace(
                members.files[target], place=f"{file.place}/{alias}", name=alias
            )
            # A hard link is how tar stores equal files, which a folder shows as any others.
            if entry.is_symbolic:
                members.links[alias] = target
    return members


def _linked(name: str, link: str, plain: list[str], file: InputFile) -> list[tuple[str, str]]:
    """Returns each name that a link makes, with the file in the archive that it stands for."""
    target = posixpath.normpath(link)
    inside = plain[bisect_left(plain, f"{target}/") : bisect_left(plain, f"{target}0")]
    if inside or bisect_left(plain, target) < bisect_right(plain, target):
        return [(name + path.removeprefix(target), path) for path in inside or [target]]
    raise Error(
        f"{file.place}: its member {name!r} links to {target!r}, which is not a file in the "
        "archive. Pack it again with the file itself (`tar -h`)."
    )


def _zip_entries(archive: zipfile.ZipFile) -> Iterator[_Entry]:
    for entry in archive.infolist():
        name, link = entry.filename, None
        # macOS and Info-ZIP write UTF-8 without saying so.
        if not entry.flag_bits & _NAMES_ARE_UTF8:
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        flaw = "encrypted. Unpack it, and give the folder" if entry.flag_bits & 1 else None
        if stat.S_ISLNK(entry.external_attr >> 16) and not flaw:
            with archive.open(entry) as target:
                link = posixpath.join(posixpath.dirname(name), target.read(4096).decode())
        if not name.endswith(("/", "\\")):
            yield _Entry(name, entry.file_size, partial(archive.open, entry), link, flaw, True)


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
            yield _Entry(entry.name, entry.size, opener, link, flaw, entry.issym())


class _HeaderReader(io.BufferedReader):
    """Refuses a large read, as tarfile reads a long name whole, whatever size it claims."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= _MAX_TAR_HEADER_BYTES:
            raise tarfile.ReadError("a member's header is too large")
        return super().read(size)


def _tar_headers(handle: IO[bytes], place: str) -> Iterator[tarfile.TarInfo]:
    with (
        reporting_damage(place, "tar"),
        _HeaderReader(io.FileIO(handle.fileno(), closefd=False)) as headers,
    ):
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
    if size <= _SMALL_BYTES:  # a stream would cost such a member more than its bytes do
        return io.BytesIO(os.pread(descriptor, size, offset))
    end = offset + size

    def pull(most: int) -> bytes:
        nonlocal offset
        data = os.pread(descriptor, min(most, end - offset), offset)
        offset += len(data)
        return data

    return io.BufferedReader(PulledStream(pull, lambda: None))


def _safe_name(name: str, place: str, members_so_far: int) -> str:
    """Returns a member's path in normal form, or refuses one that points outside the archive."""
    if members_so_far >= MAX_ARCHIVE_MEMBERS:
        raise Error(f"{place} holds more than {MAX_ARCHIVE_MEMBERS:,} files. Divide it.")
    if is_plain_name(name):
        return name
    name = name.encode(errors="backslashreplace").decode() if not name.isascii() else name
    parts = re.split(r"/|\\(?!udc)", name)
    if ".." in parts or re.match(r"[/\\]|[A-Za-z]:[/\\]", name):
        raise Error(
            f"{place}: its member {name!r} points outside the archive. Pack it again with "
            "relative paths."
        )
    return "/".join(part for part in parts if part not in ("", "."))
