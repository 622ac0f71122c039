"""What a transfer needs from a server, whatever its protocol."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

CHUNK_BYTES = 1 << 18
CONNECTIONS = 16
DATE_VERSION = "date "  # starts a version that is not an ETag


@dataclass(frozen=True)
class Stamp:
    """What a server says of a whole file. Equal strong versions promise equal bytes."""

    size: int | None
    version: str | None
    is_strong: bool
    name: str | None = None  # what the server would have it saved as

    @property
    def lasting_version(self) -> str | None:
        """The version, if it can show later that nothing has changed. A weak ETag can."""
        is_weak_date = not self.is_strong and (self.version or "").startswith(DATE_VERSION)
        return None if is_weak_date else self.version


@dataclass(frozen=True)
class Body:
    """A server's answer with a file's bytes, or with a range of them.

    `start` is None for the whole file. Without `has_end`, a cut would look like the end.
    """

    stamp: Stamp
    chunks: Iterator[bytes]
    start: int | None = None
    encoding: str | None = None
    has_end: bool = True


class RemoteFile(Protocol):
    """A file on a web server, in a bucket or on a mounted disk."""

    @property
    def address(self) -> str:
        """The file's address for messages, which holds no secret."""

    def stamp(self, known_etag: str | None = None) -> Stamp: ...

    def was_overwritten(self, stamp: Stamp) -> bool:
        """Whether the file may have changed under an answer that began with `stamp`."""

    def open(self, span: tuple[int, int] | None = None) -> AbstractContextManager[Body]:
        """Ask for the bytes from span[0] up to span[1]. The server may send them all instead."""
