"""Reading blocks from a shard on this machine."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

import pyarrow as pa

from shardmill.revisions.streaming import BlockSpan


def read(path: str, spans: Mapping[int, BlockSpan]) -> tuple[int, dict[int, memoryview]]:
    """Returns the file's size and, if that is right, those of its spans that are sound."""
    first, *others = spans.values()
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if (size := os.fstat(descriptor).st_size) != first.file.size:
            return size, {}
        prefetch(descriptor, others)
        whole = _mapped(path) if first.place is None else memoryview(b"")
        found = {}
        for key, span in spans.items():
            content = span.place or whole[span.offset : span.offset + span.size]
            if span.place:
                _fill(span.place, descriptor, span.offset)
            if span.matches(content):
                found[key] = content
        return size, found
    finally:
        os.close(descriptor)


def prefetch(descriptor: int, spans: Iterable[BlockSpan]) -> None:
    """Gives a cold disk all the requests at once, and does not wait for them."""
    if hasattr(os, "posix_fadvise"):
        for span in spans:
            os.posix_fadvise(descriptor, span.offset, span.size, os.POSIX_FADV_WILLNEED)


def _fill(place: memoryview, descriptor: int, offset: int) -> None:
    """Reads as much as there is. What the disk cannot give then fails its checksum."""
    with suppress(OSError):
        while place and (count := os.preadv(descriptor, [place], offset)):
            place, offset = place[count:], offset + count


def _mapped(path: str) -> memoryview:
    """Maps a file, so that columns which are not wanted take no memory.

    The mapping needs no descriptor, and ends with the last batch that uses it.
    """
    with pa.memory_map(path) as file:
        return memoryview(file.read_buffer())
