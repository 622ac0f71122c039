"""Filling a partial file over several connections, hashing it as its parts arrive."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from shardmill.base.digests import Hasher
from shardmill.base.errors import Error, TransientError
from shardmill.sources.fetching.partial import DownloadPart, PartialFile
from shardmill.sources.fetching.remote_file import CONNECTIONS, Body, RemoteFile, Stamp


class RangesUnusable(Exception):
    """The file changed between requests, or the server stopped honouring Range."""


class RangeFiller:
    """Downloads the missing parts of a partial file, several at a time."""

    def __init__(
        self, remote: RemoteFile, stamp: Stamp, file: PartialFile, advance: Callable[[int], object]
    ) -> None:
        self._remote, self._stamp, self._file, self._advance = remote, stamp, file, advance
        self._waiting: deque[DownloadPart] = deque()
        self._changed = threading.Condition()
        self._connections = 0
        self._stopping = False

    def fill(self, first: Body | None, hasher: Hasher) -> None:
        """Download and hash the whole file. `first` is an open answer for all of part 0."""
        while True:
            before = self._file.done
            failures = self._round(first, hasher)
            first = None
            if all(part.missing is None for part in self._file.parts):
                return
            for failure in failures:
                if not isinstance(failure, Error):
                    raise failure
            # While bytes keep coming, a dropped connection costs none of the retries.
            waits = [f for f in failures if isinstance(f, TransientError) and f.retry_after]
            if waits or self._file.done == before:
                raise (waits or failures)[0]

    def _round(self, first: Body | None, hasher: Hasher) -> list[BaseException]:
        """Give each missing part a try, and return the failures."""
        self._waiting = deque(part for part in self._file.parts if part.missing)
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
        """Hash the parts in order, each as soon as it is whole."""
        for part in self._file.parts:
            if part.start >= hasher.size:
                with self._changed:
                    while part.missing and self._connections:
                        self._changed.wait()
                if part.missing:
                    return
                for chunk in self._file.read(part.start, part.done):
                    hasher.update(chunk)

    def _connection(self, part: DownloadPart, opened: Body | None) -> None:
        """Download parts until none is left.

        A connection that fails hands its part to the others, in case there are too many.
        """
        try:
            while not self._stopping:
                while part.missing and not self._stopping:
                    answer = nullcontext(opened) if opened else self._remote.open(part.missing)
                    with answer as body:
                        opened = None
                        self._receive(part, body)
                with self._changed:
                    self._changed.notify()
                    if not self._waiting:
                        return
                    part = self._waiting.popleft()
        except Error:
            if part.missing:
                self._waiting.appendleft(part)
            raise
        except BaseException:
            self._stopping = True
            raise
        finally:
            with self._changed:
                self._connections -= 1
                self._changed.notify()

    def _receive(self, part: DownloadPart, body: Body) -> None:
        same = (body.stamp.size, body.stamp.version) == (self._stamp.size, self._stamp.version)
        if body.start is None or not same:
            raise RangesUnusable
        before = part.done
        for chunk in body.chunks:
            room = part.end - part.start - part.done
            self._file.append(part, chunk[:room])
            self._advance(min(len(chunk), room))
            if len(chunk) > room or self._stopping:
                return
        if part.done == before:
            raise TransientError(f"{self._remote.address}: the server sent an empty range.")
