"""Fetching only some stretches of a remote file, for those that grow."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from shardmill.base.digests import READ_BYTES, Hasher
from shardmill.base.disk import require_space
from shardmill.base.errors import Error, TransientError
from shardmill.sources.fetching.partial import discard
from shardmill.sources.fetching.ranges import RangesUnusable
from shardmill.sources.fetching.remote_file import CHUNK_BYTES, RemoteFile
from shardmill.sources.fetching.transfer import explain_mismatch, transfer
from shardmill.sources.keeping.downloads import Content
from shardmill.sources.listing.needed import NeededFile


class BothEnds:
    """A remote file from `start` on, in an empty local one. Its head comes when it is read."""

    def __init__(self, remote: RemoteFile, descriptor: int, start: int, size: int) -> None:
        self._remote, self._descriptor, self._start, self._head = remote, descriptor, start, 0
        self._fill(start, size)

    def read(self, offset: int, size: int) -> bytes:
        if offset < self._start and self._head < min(offset + size, self._start):
            stop = min(offset + max(size, CHUNK_BYTES), self._start)
            self._fill(self._head, stop)
            self._head = stop
        return os.pread(self._descriptor, size, offset)

    def _fill(self, start: int, stop: int) -> None:
        with open(self._descriptor, "wb", closefd=False) as file:
            file.seek(start)
            file.writelines(_span(self._remote, start, stop))


def transfer_piece(remote: RemoteFile, file: NeededFile, path: Path) -> Content:
    """Fill `path` with a pinned piece."""
    assert file.pin and file.piece
    spans, whole = file.piece.spans(file.pin.size), path.with_name(f"{path.name}-whole")
    require_space(path.parent, file.pin.size, f"downloading {remote.address}")
    try:
        hasher = _write(path, (chunk for span in spans for chunk in _span(remote, *span)))
    except RangesUnusable:
        transfer(remote, replace(file, pin=None, piece=None), whole)
        hasher = _write(path, (chunk for span in spans for chunk in _local_span(whole, *span)))
        discard(whole)
    if mismatch := hasher.mismatch(file.expected):
        path.unlink()
        raise Error(f"{remote.address}: {file.name} {explain_mismatch(file, mismatch)}")
    return Content(hasher.digest(), hasher.size, None, hasher.md5)


def _write(path: Path, chunks: Iterator[bytes]) -> Hasher:
    hasher = Hasher(with_md5=True)
    with path.open("wb") as file:
        for chunk in chunks:
            file.write(chunk)
            hasher.update(chunk)
    return hasher


def _span(remote: RemoteFile, start: int, stop: int) -> Iterator[bytes]:
    while start < stop:
        before = start
        try:
            with remote.open((start, stop)) as body:
                if body.start is None or (body.stamp.size or stop) < stop:
                    raise RangesUnusable
                for chunk in body.chunks:
                    yield chunk[: max(stop - start, 0)]
                    start += len(chunk)
        except TransientError:
            if start == before:  # while bytes keep coming, a drop costs none of the retries
                raise
        if start == before:
            raise TransientError(f"{remote.address}: the server sent an empty range.")


def _local_span(path: Path, start: int, stop: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(start)
        while chunk := file.read(min(READ_BYTES, stop - file.tell())):
            yield chunk
