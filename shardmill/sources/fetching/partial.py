"""An unfinished download: the file, written in parts, and a journal of how far each got."""

import hashlib
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shardmill.base.digests import READ_BYTES

PART_BYTES = 4 << 20
_LARGEST_PART_BYTES = 64 << 20
_MAGIC = b"shardmill partial 1\n"
_RECORD = struct.Struct("<QI")  # a part's bytes so far, and their CRC-32


@dataclass
class DownloadPart:
    """A range of the file, of which `done` bytes are written. `crc` covers those."""

    number: int
    start: int
    end: int
    done: int = 0
    crc: int = 0

    @property
    def missing(self) -> tuple[int, int] | None:
        return (self.start + self.done, self.end) if self.start + self.done < self.end else None


class PartialFile:
    """An unfinished download. It goes on from an earlier one that had the same `identity`."""

    def __init__(self, path: Path, size: int, identity: str) -> None:
        # The first part is asked for before the size is known, so it has a fixed length.
        step = min(max(size // 32, PART_BYTES), _LARGEST_PART_BYTES)
        starts = [0, *range(PART_BYTES, size, step)]
        spans = zip(starts, [*starts[1:], size], strict=True)
        self.parts = [DownloadPart(number, *span) for number, span in enumerate(spans)]
        self._header = _MAGIC + hashlib.sha256(f"{size} {identity}".encode()).digest()
        self._data = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        self._journal = os.open(journal_of(path), os.O_RDWR | os.O_CREAT, 0o666)
        if os.pread(self._journal, len(self._header), 0) == self._header:
            self._recover()
        else:
            os.ftruncate(self._journal, 0)
            os.ftruncate(self._data, 0)
            os.pwrite(self._journal, self._header, 0)

    def close(self) -> None:
        os.close(self._data)
        os.close(self._journal)

    @property
    def done(self) -> int:
        return sum(part.done for part in self.parts)

    def append(self, part: DownloadPart, chunk: bytes) -> None:
        view, offset = memoryview(chunk), part.start + part.done
        while view:
            written = os.pwrite(self._data, view, offset)
            view, offset = view[written:], offset + written
        part.crc = zlib.crc32(chunk, part.crc)
        part.done += len(chunk)
        os.pwrite(self._journal, _RECORD.pack(part.done, part.crc), self._place(part))

    def read(self, start: int, size: int) -> Iterator[bytes]:
        for offset in range(start, start + size, READ_BYTES):
            yield os.pread(self._data, min(READ_BYTES, start + size - offset), offset)

    def _place(self, part: DownloadPart) -> int:
        return len(self._header) + part.number * _RECORD.size

    def _recover(self) -> None:
        """Keep the parts that match the journal. After a power cut, some may not."""
        for part in self.parts:
            record = os.pread(self._journal, _RECORD.size, self._place(part))
            done, crc = _RECORD.unpack(record.ljust(_RECORD.size, b"\0"))
            if done <= part.end - part.start:
                found = length = 0
                for chunk in self.read(part.start, done):
                    found, length = zlib.crc32(chunk, found), length + len(chunk)
                if (length, found) == (done, crc):
                    part.done, part.crc = done, crc


def journal_of(path: Path) -> Path:
    return path.with_suffix(".journal")


def bytes_present(path: Path) -> int:
    """The disk space that an unfinished download, which has holes, takes already."""
    return path.stat().st_blocks * 512 if path.exists() else 0


def discard(path: Path) -> None:
    journal_of(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)
