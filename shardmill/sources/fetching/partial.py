"""An unfinished download: the file, written in pieces, and a journal of how far each got."""

import hashlib
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shardmill.base.digests import READ_BYTES

PIECE_BYTES = 4 << 20
_LARGEST_PIECE_BYTES = 64 << 20
_MAGIC = b"shardmill partial 1\n"
_RECORD = struct.Struct("<QI")  # a piece's bytes so far, and their CRC-32


@dataclass
class WrittenRange:
    number: int
    start: int
    end: int
    done: int = 0
    crc: int = 0

    @property
    def missing(self) -> tuple[int, int] | None:
        return (self.start + self.done, self.end) if self.start + self.done < self.end else None


class PartialFile:
    """Takes up what an earlier process left, if it was fetching the same `identity`."""

    def __init__(self, path: Path, size: int, identity: str) -> None:
        # The first piece is asked for before the size is known, so it has a fixed length.
        step = min(max(size // 32, PIECE_BYTES), _LARGEST_PIECE_BYTES)
        starts = [0, *range(PIECE_BYTES, size, step)]
        spans = zip(starts, [*starts[1:], size], strict=True)
        self.pieces = [WrittenRange(number, *span) for number, span in enumerate(spans)]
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
        return sum(piece.done for piece in self.pieces)

    def append(self, piece: WrittenRange, chunk: bytes) -> None:
        view, offset = memoryview(chunk), piece.start + piece.done
        while view:
            written = os.pwrite(self._data, view, offset)
            view, offset = view[written:], offset + written
        piece.crc = zlib.crc32(chunk, piece.crc)
        piece.done += len(chunk)
        os.pwrite(self._journal, _RECORD.pack(piece.done, piece.crc), self._place(piece))

    def read(self, start: int, size: int) -> Iterator[bytes]:
        for offset in range(start, start + size, READ_BYTES):
            yield os.pread(self._data, min(READ_BYTES, start + size - offset), offset)

    def _place(self, piece: WrittenRange) -> int:
        return len(self._header) + piece.number * _RECORD.size

    def _recover(self) -> None:
        """Trust only bytes that match the journal: after a power cut, some may not."""
        for piece in self.pieces:
            record = os.pread(self._journal, _RECORD.size, self._place(piece))
            done, crc = _RECORD.unpack(record.ljust(_RECORD.size, b"\0"))
            if done <= piece.end - piece.start:
                found = length = 0
                for chunk in self.read(piece.start, done):
                    found, length = zlib.crc32(chunk, found), length + len(chunk)
                if (length, found) == (done, crc):
                    piece.done, piece.crc = done, crc


def journal_of(path: Path) -> Path:
    return path.with_suffix(".journal")


def bytes_present(path: Path) -> int:
    """The disk space that an unfinished download, which has holes, takes already."""
    return path.stat().st_blocks * 512 if path.exists() else 0


def discard(path: Path) -> None:
    journal_of(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)
