"""The record of what each local source held when it was last read."""

import os
from collections.abc import Iterator
from contextlib import suppress

from shardmill.base.disk import write_bytes
from shardmill.base.errors import Error
from shardmill.base.file_state import changed_at_ns, state_of
from shardmill.formats.document import Document
from shardmill.formats.sources_lock import Digest
from shardmill.project import STORE, Project

_RECORD = f"{STORE}/.local.json"

Mark = tuple[str, str]  # digests of a plan of the sources, and of the lock that it gave


class KnownFiles(Document):
    """The state, digest and MD5 that each local path had when it was last read.

    `mark` says what was last pinned from the files in just these states.
    """

    files: dict[str, tuple[str, Digest, str]]
    mark: Mark | None = None

    @staticmethod
    def load(project: Project) -> "KnownFiles":
        try:
            return _parsed((project / _RECORD).read_bytes())
        except (OSError, Error):
            return KnownFiles(files={})  # it only saves hashing

    def save(self, project: Project) -> None:
        write_bytes(project / _RECORD, content := self.to_compact_bytes())
        _recent[:] = [(content, self)]

    def md5_of(self, path: str, status: os.stat_result) -> str | None:
        """The MD5 of a file that is still as it was when it was read."""
        known = self.files.get(path)
        return known[2] if known and known[0] == state_of(status) else None

    def written_since(self, moment_ns: int) -> Iterator[tuple[str, str, os.stat_result]]:
        """The path, MD5 and status of each newer file that is still as it was when it was read."""
        for path, (state, _, _) in self.files.items():
            if state and changed_at_ns(state) >= moment_ns:
                with suppress(OSError):
                    if md5 := self.md5_of(path, status := os.stat(path)):
                        yield path, md5, status


# The record that was last read or written, which a refresh asks for several times.
_recent: list[tuple[bytes, KnownFiles]] = []


def _parsed(content: bytes) -> KnownFiles:
    for recent, known in tuple(_recent):
        if recent == content:
            return known
    known = KnownFiles.from_bytes(content, _RECORD)
    _recent[:] = [(content, known)]
    return known
