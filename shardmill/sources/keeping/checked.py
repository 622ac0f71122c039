"""Which downloads the checksum stage need not read, so that its time follows the change.

A file's status shows every write, but not what a failing disk does. So a file is also read
whenever the reshuffle is about to use it again, unless it was hashed just now, as it arrived.
"""

import os
import time
from collections.abc import Sequence
from typing import Protocol, Self, TypeVar

import xxhash

from shardmill.base.disk import write_bytes
from shardmill.base.errors import Error
from shardmill.formats.document import Document
from shardmill.project import DOWNLOAD_STORE, DOWNLOADS, Project
from shardmill.sources.keeping.store import is_sealed

_RECORD = f"{DOWNLOAD_STORE}/.checked.json"
_DAY_NS = 86_400 * 10**9


class _Download(Protocol):
    """Its repr changes whenever the file's generation has to be built again."""

    @property
    def name(self) -> str: ...
    @property
    def pinned(self) -> str: ...
    @property
    def declared(self) -> str | None: ...


D = TypeVar("D", bound=_Download)


class Checked(Document):
    """When the stage last passed, and a mark for each file as it was then."""

    time_ns: int
    marks: frozenset[int] = frozenset()

    @classmethod
    def load(cls, project: Project) -> Self:
        try:
            return cls.from_bytes((project / _RECORD).read_bytes(), _RECORD)
        except (OSError, Error):
            return cls(time_ns=time.time_ns() - _DAY_NS)

    def save(self, project: Project) -> None:
        write_bytes(project / _RECORD, self.to_bytes())


def doubt_all(project: Project) -> None:
    Checked(time_ns=time.time_ns()).save(project)


def to_read(project: Project, downloads: Sequence[D]) -> tuple[list[D], Checked]:
    """Those that must be hashed, and the record to save once they have passed."""
    last, now, folder = Checked.load(project), time.time_ns(), project / DOWNLOADS
    unsure, marks = [], set()
    for file in downloads:
        try:
            status = os.stat(f"{folder}/{file.name}")
        except OSError:
            unsure.append(file)
            continue
        written, sealed = status.st_mtime_ns, is_sealed(status, file.pinned)
        state = f"{file!r} {status.st_ino} {status.st_size} {written}"
        mark = xxhash.xxh3_64_intdigest(state.encode())
        is_new = sealed and written > last.time_ns and file.declared in (None, file.pinned)
        if not (is_new or mark in last.marks):
            unsure.append(file)
        # Another write within the same tick of the disk's clock would leave the time as it is.
        if sealed or now - written > (20_000_000 if written % 10**9 else 2 * 10**9):
            marks.add(mark)
    # Where nothing has changed, the stage runs only because someone wants the bytes checked.
    is_asked = marks == last.marks
    return list(downloads) if is_asked else unsure, Checked(time_ns=now, marks=frozenset(marks))
