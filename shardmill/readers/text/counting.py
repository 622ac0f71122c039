"""Counting a text file's records without parsing them, to predict where its parts will start."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from shardmill.readers.bookmark import Bookmark
from shardmill.readers.text.lines import offsets_of

_LF, _CR = b"\n\r"
_BLOCK_BYTES = 2_000_000


@dataclass
class RecordCount:
    """The lines and records in a stretch of bytes.

    `last_end` is the offset after its last record, with the number of lines up to there.
    """

    ends_quoted: bool
    lines: int = 0
    records: int = 0
    last_end: tuple[int, int] | None = None


def count_records(stream: IO[bytes], start: int, stop: int, quote: str) -> list[RecordCount]:
    """Counts a stretch twice: as if it started outside quotes, and as if inside them."""
    counts = [RecordCount(False), RecordCount(True)]
    for first in range(start, stop, _BLOCK_BYTES):
        # Two bytes before a line's end tell if the line is empty, and one after a CR if it is one.
        before, size = min(first, 2), min(_BLOCK_BYTES, stop - first)
        stream.seek(first - before)
        data = stream.read(before + size + 1)
        octets = np.frombuffer(data, np.uint8)
        feeds, returns, quotes = (
            offsets_of(ord(mark), octets[before:][:size] if mark.encode() in data else octets[:0])
            + before
            for mark in ("\n", "\r", quote or "\0")
        )
        returns = returns[octets.take(returns + 1, mode="clip") != _LF]
        is_filled = octets[feeds - 1 - (octets[feeds - 1] == _CR)] != _LF
        is_odd = quotes.searchsorted(feeds) % 2
        for count in counts:
            if len(ends := np.flatnonzero(is_odd == count.ends_quoted)):
                last = int(feeds[ends[-1]])
                lines = int(ends[-1] + 1 + returns.searchsorted(last))
                count.last_end = first - before + last + 1, count.lines + lines
            count.records += int(np.count_nonzero(is_filled[ends]))
            count.lines += len(feeds) + len(returns)
            count.ends_quoted ^= bool(len(quotes) % 2)
    return counts


def predict_bookmarks(mark: Bookmark, stretches: Iterable[list[RecordCount]]) -> Iterator[Bookmark]:
    """Yields the likely bookmark after each stretch's last record, from `mark` on."""
    is_quoted, line, position = False, mark.line, mark.position
    for counts in stretches:
        count = counts[is_quoted]
        position += count.records
        if count.last_end:
            offset, lines = count.last_end
            yield replace(mark, offset=offset, line=line + lines, position=position)
        is_quoted, line = count.ends_quoted, line + count.lines
