"""Filling a partial file over several connections, hashing it as its pieces arrive."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from shardmill.base.digests import Hasher
from shardmill.base.errors import Error, TransientError
from shardmill.sources.fetching.partial import PartialFile, WrittenRange
from shardmill.sources.fetching.remote_file import CONNECTIONS, Body, RemoteFile, Stamp


class RangesUnusable(Exception):
    """The file changed between requests, or the server stopped honouring Range."""


class RangeFiller:
    def __init__(
        self, remote: RemoteFile, stamp: Stamp, file: PartialFile, advance: Callable[[int], object]
    ) -> None:
        self._remote, self._stamp, self._file, self._advance = remote, stamp, file, advance
        self._waiting: deque[WrittenRange] = deque()
        self._changed = threading.Condition()
        self._connections = 0
        self._stopping = False

    def fill(self, first: Body | None, hasher: Hasher) -> None:
        """`first` is an open answer for the whole of piece 0."""
        while True:
            before = self._file.done
            failures = self._round(first, hasher)
            first = None
            if all(piece.missing is None for piece in self._file.pieces):
                return
            for failure in failures:
                if not isinstance(failure, Error):
                    raise failure
            # While bytes keep coming, a dropped connection costs none of the retries.
            waits = [f for f in failures if isinstance(f, TransientError) and f.retry_after]
            if waits or self._file.done == before:
                raise (waits or failures)[0]

    def _round(self, first: Body | None, hasher: Hasher) -> list[BaseException]:
        self._waiting = deque(piece for piece in self._file.pieces if piece.missing)
        self._connections = count = min(CONNECTIONS, len(self._waiting))
        opening = [(self._waiting.popleft(), None if n else first) for n in range(count)]
        with ThreadPoolExecutor(CONNECTIONS, "range") as pool:
            futures = [pool.submit(self._connection, *start) for start in opening]
            try:
                self._hash_behind(hasher)
            except BaseException:
                self._stopping = True
                raise
        return [failure for future in futures if (failure := future.exception())]

    def _hash_behind(self, hasher: Hasher) -> None:
        for piece in self._file.pieces:
            if piece.start >= hasher.size:
                with self._changed:
                    while piece.missing and self._connections:
                        self._changed.wait()
                if piece.missing:
                    return
                for chunk in self._file.read(piece.start, piece.done):
                    hasher.update(chunk)

    def _connection(self, piece: WrittenRange, opened: Body | None) -> None:
        """A connection that fails hands its piece to the others, in case there are too many."""
        try:
            while not self._stopping:
                while piece.missing and not self._stopping:
                    answer = nullcontext(opened) if opened else self._remote.open(piece.missing)
                    with answer as body:
                        opened = None
                        self._receive(piece, body)
                with self._changed:
                    self._changed.notify()
                    if not self._waiting:
                        return
                    piece = self._waiting.popleft()
        except Error:
            if piece.missing:
                self._waiting.appendleft(piece)
            raise
        except BaseException:
            self._stopping = True
            raise
        finally:
            with self._changed:
                self._connections -= 1
                self._changed.notify()

    def _receive(self, piece: WrittenRange, body: Body) -> None:
        same = (body.stamp.size, body.stamp.version) == (self._stamp.size, self._stamp.version)
        if body.start is None or not same:
            raise RangesUnusable
        before = piece.done
        for chunk in body.chunks:
            room = piece.end - piece.start - piece.done
            self._file.append(piece, chunk[:room])
            self._advance(min(len(chunk), room))
            if len(chunk) > room or self._stopping:
                return
        if piece.done == before:
            raise TransientError(f"{self._remote.address}: the server sent an empty range.")
