"""A file to read, wherever it lies: on disk, in an archive or under compression."""

import errno
import io
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

import pyarrow as pa

from shardmill.base.causes import cause_of
from shardmill.base.errors import Error
from shardmill.readers.limits import MAX_RECORD_BYTES, ExpansionLimit, record_too_large

# The messages of these speak of a file's structure, and never quote its records.
_DAMAGED_PACKING = (
    OSError, EOFError, NotImplementedError, zlib.error, lzma.LZMAError, zipfile.BadZipFile,
    tarfile.TarError,
)  # fmt: skip
_DAMAGE = (*_DAMAGED_PACKING, UnicodeError, pa.ArrowException)
_SMALL_BYTES = 1 << 15
_MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENOMEM, errno.EIO)


@dataclass(frozen=True, slots=True)
class InputFile:
    """A file that can be opened any number of times, on disk or not.

    `place` names it in messages. `name` is the path that its format and label come from.
    """

    place: str
    name: str
    open: Callable[[], IO[bytes]]
    expansion: ExpansionLimit
    path: Path | None = None
    is_ranged: bool = False  # it lies in a store, and its stream can seek

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def in_memory_if_small(self) -> "InputFile":
        """Returns the file with its bytes held in memory, if they are few.

        Readers open a file many times, which for a small one takes longer than to parse it.
        """
        if self.is_ranged or len(head := self.head(_SMALL_BYTES)) == _SMALL_BYTES:
            return self
        return replace(self, open=partial(io.BytesIO, head))

    def in_memory(self) -> "InputFile":
        """Returns the file with its bytes held in memory."""
        with self.open() as stream:
            return replace(self, open=partial(io.BytesIO, stream.read()))

    def content(self) -> bytes:
        """Returns all the bytes of a file that is one record."""
        parts, size = [], 0
        with self.open() as stream:
            while part := stream.read(1 << 20):
                parts.append(part)
                if (size := size + len(part)) > MAX_RECORD_BYTES:
                    raise record_too_large(self.place)
        return b"".join(parts)

    @contextmanager
    def on_disk(self, scratch: Path) -> Iterator[Path]:
        """Gives a path to the plain bytes, for formats that are not read from front to back."""
        if self.path:
            yield self.path
            return
        scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=scratch) as copy, self.open() as stream:
            shutil.copyfileobj(stream, copy, 1 << 20)
            copy.flush()
            yield Path(copy.name)


class PulledStream(io.RawIOBase):
    """A stream over `pull(size)`, which gives at most `size` bytes, and none only at the end."""

    def __init__(self, pull: Callable[[int], bytes], release: Callable[[], object]) -> None:
        self._pull, self._release = pull, release

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._pull(min(len(buffer), 1 << 20))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._release()
        super().close()


class RangedStream(io.RawIOBase):
    """A stream that can seek, over `fetch(offset, size)`."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size, self._offset = fetch, size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._size)[whence]
        return self._offset

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        size = min(len(buffer), self._size - self._offset)
        data = self._fetch(self._offset, size) if size > 0 else b""
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)


def damaged(place: str, kind: str, cause: str | Exception) -> Error:
    """Returns the error for a file that cannot be read as `kind`. It quotes no record."""
    if isinstance(cause, Exception) and _may_quote(cause):
        cause = cause_of(cause)
    detail = " ".join(str(cause).split())[:300].rstrip(".") or "it ends early"
    return Error(
        f"{place} cannot be read as {kind}: {detail}. Replace the file if it is damaged or cut "
        "short, or set `format` if it is of another kind."
    )


def _may_quote(error: Exception) -> bool:
    """Whether an exception's message could hold a record's text.

    Arrow gives a value as a number, in quotes or after a colon, and so never in a sentence.
    """
    is_sentence = isinstance(error, pa.ArrowException) and re.fullmatch("[A-Za-z ,.]+", str(error))
    return not (is_sentence or isinstance(error, _DAMAGED_PACKING))


@contextmanager
def reporting_damage(place: str, kind: str) -> Iterator[None]:
    """Turn what the parsing libraries raise on a damaged file into an Error that names it."""
    try:
        yield
    except _DAMAGE as error:
        if getattr(error, "errno", None) in _MACHINE_FAULTS:
            raise
        raise damaged(place, kind, error) from None
