"""Telling which downloads the checksum stage must read, so that its time follows the change.

A file's status shows every write, but not what a failing disk does. So a file is also read
whenever the reshuffle is about to use it again, unless it was hashed just now, as it arrived.
"""

import os
import time
from collections.abc import Sequence
from typing import NamedTuple, Self

import xxhash

from shardmill.base.disk import write_bytes
from shardmill.base.errors import Error
from shardmill.base.file_state import is_sealed, is_settled
from shardmill.formats.document import Document
from shardmill.project import STORE, Project

_RECORD = f"{STORE}/.checked.json"
_DAY_NS = 86_400 * 10**9


class ExpectedSource(NamedTuple):
    """A source file, with the size and the digests that the checksum stage expects of it."""

    name: str  # after its split's
    size: int
    pinned: str
    declared: str | None
    is_proven: bool  # whether `declared` was met when the file was pinned


class ExpectedFile(NamedTuple):
    """A file of data/downloads, with the source files that it holds: one, unless it is a pack."""

    name: str
    size: int
    md5: str
    sources: list[ExpectedSource]
    is_pack: bool
    generation: str  # stands for its generation's files and the settings that they are read by
    place: str  # as `Store.locate` gives it


class LastPass(Document):
    """A record of when the checksum stage last passed, and of the files that passed.

    Each of `marks` is a hash of what was expected of a file, and of its inode, size and time.
    """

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


def forget_last_pass(project: Project) -> None:
    """Have the checksum stage read every file next time."""
    LastPass(time_ns=time.time_ns()).save(project)


def files_to_hash(
    project: Project, downloads: Sequence[ExpectedFile]
) -> tuple[list[ExpectedFile], LastPass]:
    """Choose the downloads to hash, and make the record to save once they have passed."""
    last, now = LastPass.load(project), time.time_ns()
    unsure, marks = [], set()
    for file in downloads:
        try:
            status = os.stat(file.place)
        except OSError:
            unsure.append(file)
            continue
        written, sealed = status.st_mtime_ns, bool(file.md5) and is_sealed(status, file.md5)
        state = f"{file[:-1]!r} {status.st_ino} {status.st_size} {written}"
        mark = xxhash.xxh3_64_intdigest(state.encode())
        is_new = sealed and written > last.time_ns and _was_hashed_for_its_digests(file)
        if not (is_new or mark in last.marks):
            unsure.append(file)
        if sealed or is_settled(written, now):
            marks.add(mark)
    # Where nothing has changed, the stage runs only because someone wants the bytes checked.
    is_asked = marks == last.marks
    return list(downloads) if is_asked else unsure, LastPass(time_ns=now, marks=frozenset(marks))


def _was_hashed_for_its_digests(file: ExpectedFile) -> bool:
    """A pack that DVC brought has been held only against its MD5, and not against each pin."""
    return not file.is_pack and file.sources[0].declared in (None, file.sources[0].pinned)
