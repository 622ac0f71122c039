"""Fetching from a remote through the cache. Nothing is kept or returned unverified."""

import functools
import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import BinaryIO, NamedTuple, TypeVar

from shardmill.base.errors import Error
from shardmill.formats.blocks import checksum
from shardmill.formats.manifest import File
from shardmill.revisions.cache import Cache
from shardmill.storage.remote import Remote

T = TypeVar("T")
log = logging.getLogger(__name__)

# A block is about 256 kB, so at 30 ms a request this many can fetch 400 MB/s.
_CONNECTIONS = 48
_REQUEST_BYTES = 8_000_000
_LOCKED_BYTES = 1_000_000
_FETCHES_BEFORE_REFUSING = 3


class CorruptObject(Error):
    """Bytes that do not match their digest."""


class BlockSpan(NamedTuple):
    """A block's bytes in its shard, and its checksum. It is read into `place`, if it has one."""

    file: File
    offset: int
    size: int
    checksum: int
    place: memoryview | None = None

    @property
    def cache_name(self) -> str:
        return f"{self.file.md5}.{self.offset}"

    def matches(self, content: memoryview) -> bool:
        return len(content) == self.size and checksum(content) == self.checksum

    def room(self) -> memoryview:
        """Returns its place, or else new memory."""
        return self.place or memoryview(bytearray(self.size))


def cached_span(cache: Cache, span: BlockSpan) -> memoryview | None:
    place = span.room()
    return place if cache.read_into(span.cache_name, place) and span.matches(place) else None


def fetch_spans(remote: Remote, cache: Cache, spans: Sequence[BlockSpan]) -> list[memoryview]:
    """Fetches the spans' bytes, in their order. Neighbours share a request."""
    remote.storage.connect()
    requests = list(_requests(spans))
    results = _pool(os.getpid()).map(partial(_fetch, remote, cache), requests)
    try:
        fetched = {
            span.cache_name: content
            for request, contents in zip(requests, results, strict=True)
            for span, content in zip(request, contents, strict=True)
        }
    finally:
        cache.settle()
    return [fetched[span.cache_name] for span in spans]


def fetch_object(remote: Remote, address: str, name: str, file: BinaryIO) -> None:
    """Fetches a whole object of any size. If this fails, what `file` holds must be discarded."""

    def attempt() -> None:
        file.truncate(file.seek(0))
        if (found := hash_object(remote, address, file)[0]) != address[:32]:
            raise CorruptObject(f"its MD5 is {found}, not {address[:32]}")

    _until_sound(attempt, remote, address, name)


def hash_object(remote: Remote, address: str, copy: BinaryIO | None = None) -> tuple[str, int]:
    """Returns an object's MD5 and size. A failed request repeats only its own range."""
    digest, size = hashlib.md5(usedforsecurity=False), 0
    while True:
        piece = remote.read(address, size, _REQUEST_BYTES)
        digest.update(piece)
        size += len(piece)
        if copy:
            copy.write(piece)
        if len(piece) < _REQUEST_BYTES:
            return digest.hexdigest(), size


@functools.cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """Returns this process's threads, which bound its sockets and serve reads in order."""
    return ThreadPoolExecutor(_CONNECTIONS, "stream")


def _requests(spans: Sequence[BlockSpan]) -> Iterator[list[BlockSpan]]:
    """Groups spans that touch into requests, small enough to keep the connections busy."""
    most = min(_REQUEST_BYTES, max(_LOCKED_BYTES, sum(s.size for s in spans) // _CONNECTIONS))
    request: list[BlockSpan] = []
    distinct = {span.cache_name: span for span in spans}
    for span in sorted(distinct.values(), key=lambda span: (span.file.md5, span.offset)):
        if request and (
            span.file.md5 != request[0].file.md5
            or span.offset != request[-1].offset + request[-1].size
            or span.offset - request[0].offset >= most
        ):
            yield request
            request = []
        request.append(span)
    if request:
        yield request


def _fetch(remote: Remote, cache: Cache, request: list[BlockSpan]) -> list[memoryview]:
    file, start = request[0].file, request[0].offset
    size = request[-1].offset + request[-1].size - start

    def attempt() -> list[memoryview]:
        contents = [span.room() for span in request]
        remote.read_into(file.md5, start, contents)
        for span, content in zip(request, contents, strict=True):
            if not span.matches(content):
                raise CorruptObject(f"the block at byte {span.offset:,} fails its checksum")
        return contents

    is_large = size >= _LOCKED_BYTES
    with cache.fetch_lock(request[0].cache_name) if is_large else nullcontext():
        if is_large and (last := cached_span(cache, request[-1])):
            # Another process fetched these blocks while we waited for the lock.
            found = [kept for span in request[:-1] if (kept := cached_span(cache, span))]
            if len(found) == len(request) - 1:
                return [*found, last]
        contents = _until_sound(attempt, remote, file.md5, file.path)
        for span, content in zip(request, contents, strict=True):
            cache.put(span.cache_name, content)
    return contents


def _until_sound(attempt: Callable[[], T], remote: Remote, address: str, name: str) -> T:
    """Repeats a fetch whose bytes arrive damaged, a few times."""
    for _ in range(_FETCHES_BEFORE_REFUSING - 1):
        try:
            return attempt()
        except CorruptObject as error:
            log.warning("%s arrived damaged: %s. Fetching it again.", name, error)
    try:
        return attempt()
    except CorruptObject as error:
        raise CorruptObject(
            f"{name} is corrupt on the remote, at {remote.place(address)}: {error}, "
            f"on {_FETCHES_BEFORE_REFUSING} fetches. Run `shardmill verify --remote --repair` in "
            "a project that has a good copy."
        ) from None
