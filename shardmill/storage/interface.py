"""The one interface to a folder or an object store."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from shardmill.base.disk import replacing
from shardmill.base.errors import Error, TransientError

_PIECE_BYTES = 1 << 23


class MissingObject(Error):
    """No place that was asked holds the object."""


class NoWayToRemote(MissingObject):
    """The place cannot be asked at all. The message has its own remedy."""


class ObjectInfo(NamedTuple):
    """An object's size, and a version that changes whenever it is replaced."""

    size: int
    version: str | None


class Answer(NamedTuple):
    """Bytes of one version of an object. `start` is None if they are all of it."""

    info: ObjectInfo
    chunks: Iterator[bytes]
    start: int | None


def spread(content: bytes, places: Sequence[memoryview]) -> None:
    """Copies `content` into the places in turn, as far as it reaches."""
    rest = memoryview(content)
    for place in places:
        piece, rest = rest[: len(place)], rest[len(place) :]
        place[: len(piece)] = piece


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
    def read(self, key: str, offset: int = 0, size: int | None = None) -> bytes:
        """Read an object or a range of it, which is under `size` if the object ends early."""

    @abstractmethod
    def write(self, key: str, source: Path) -> None:
        """The object appears, or is replaced, whole."""

    @abstractmethod
    def delete(self, keys: Collection[str]) -> None:
        """An absent key is no error."""

    @abstractmethod
    def write_new(self, key: str, content: bytes) -> None:
        """A create-only write: FileExistsError if the key is taken, or else NotImplementedError
        if this server or file system has no such write."""

    def place(self, key: str) -> str:
        """An object's address, as messages show it."""
        return f"{self.url}/{key}" if key else self.url

    @contextmanager
    def open(self, key: str, offset: int = 0, size: int | None = None) -> Iterator[Answer]:
        """A range of any size. A store may answer with the whole object instead."""
        info = self.stat(key)
        end = info.size if size is None else min(info.size, offset + size)

        def pieces() -> Iterator[bytes]:
            for start in range(offset, end, _PIECE_BYTES):
                piece = self.read(key, start, wanted := min(_PIECE_BYTES, end - start))
                # A read does not say which version its bytes are of, so ask on both sides of it.
                if len(piece) != wanted or self.stat(key) != info:
                    raise TransientError(f"{self.place(key)} was replaced while it was being read.")
                yield piece

        yield Answer(info, pieces(), offset)

    def read_into(self, key: str, offset: int, places: Sequence[memoryview]) -> None:
        """Fill the places in turn from `offset` on, as far as the object reaches."""
        spread(self.read(key, offset, sum(map(len, places))), places)

    def write_known(self, key: str, source: Path, md5: str) -> None:
        """Write an object. A store that can will refuse bytes that arrive without this MD5."""
        self.write(key, source)

    def write_bytes(self, key: str, content: bytes) -> None:
        with self.writing(key) as path:
            path.write_bytes(content)

    def create(self, key: str, content: bytes) -> bool:
        """Write the object unless the key is taken. True if it has this content afterwards.

        Some servers refuse a create-only write, and some ignore its condition. Looking before and
        after leaves them only the moment between, in which two writers could both succeed.
        """
        with suppress(MissingObject):
            return self.read(key) == content
        try:
            self.write_new(key, content)
        except FileExistsError:
            pass  # which may be this very write, if the library sent it twice
        except NotImplementedError:
            self.write_bytes(key, content)
        return self.read(key) == content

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
