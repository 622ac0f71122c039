"""The one interface to a folder or an object store."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from shardmill.base.disk import replacing
from shardmill.base.errors import Error

CHUNK_BYTES = 1 << 18


class MissingObject(Error):
    """No place that was asked holds the object."""


class NoWayToRemote(MissingObject):
    """The place cannot be asked at all. The message has its own remedy."""


class ObjectInfo(NamedTuple):
    """The version changes whenever the object is replaced."""

    size: int
    version: str | None


class Answer(NamedTuple):
    """Bytes of one version of an object. `start` is None if they are all of it."""

    info: ObjectInfo
    chunks: Iterator[bytes]
    start: int | None


class Storage(ABC):
    """Objects by key, a relative path below `url`. Picklable, and safe in threads and forks.

    A call is one attempt: it raises TransientError for `with_retries` to deal with, and
    MissingObject for an absent key. Nothing here verifies bytes.
    """

    url: str

    @abstractmethod
    def connect(self) -> object:
        """Do the set-up that every other call needs, or say why it cannot be done."""

    @abstractmethod
    def stat(self, key: str) -> ObjectInfo: ...

    @abstractmethod
    def list(self, folder: str) -> dict[str, ObjectInfo]:
        """Every object below `folder`, which is empty or ends in a slash, by its whole key."""

    @abstractmethod
    def open(
        self, key: str, offset: int = 0, size: int | None = None
    ) -> AbstractContextManager[Answer]:
        """Ask for a range. The answer may be the whole object instead."""

    @abstractmethod
    def write(self, key: str, source: Path) -> None:
        """The object appears, or is replaced, whole."""

    @abstractmethod
    def delete(self, keys: Collection[str]) -> None:
        """An absent key is no error."""

    def read(self, key: str, offset: int = 0, size: int | None = None) -> bytes:
        """Fewer than `size` bytes where the object ends early."""
        with self.open(key, offset, size) as answer:
            content = b"".join(answer.chunks)
        return content[offset if answer.start is None else 0 :][:size]

    def download(self, key: str, path: Path) -> None:
        with self.open(key) as answer, replacing(path) as new, new.open("wb") as file:
            file.writelines(answer.chunks)

    @contextmanager
    def reading(self, key: str) -> Iterator[Path]:
        """A path that holds the object for the length of the block."""
        with TemporaryDirectory(prefix="shardmill-") as folder:
            self.download(key, Path(folder, "file"))
            yield Path(folder, "file")

    @contextmanager
    def writing(self, key: str) -> Iterator[Path]:
        """A path to write, which becomes the object if the block succeeds."""
        with TemporaryDirectory(prefix="shardmill-") as folder:
            yield Path(folder, "file")
            self.write(key, Path(folder, "file"))
