"""A text file as lines, found a block at a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from shardmill.readers.bookmark import Excerpt
from shardmill.readers.limits import MAX_RECORD_BYTES, record_too_large

_LF, _CR = 10, 13
_LINE_END = re.compile(rb"\r\n|\r|\n")
_LONE_RETURN = re.compile(rb"\r[^\r\n]")
_STRETCH_BYTES = 1 << 20
_SPACE = b" \t\r\n"
_IS_SPACE = np.isin(np.arange(256), list(_SPACE))
_USUAL_INDENT = 16  # stripped a byte at a time from all spans at once; more, span by span


@dataclass(frozen=True)
class Spans:
    """Lines or records within one buffer, located by arrays of offsets.

    Span i is data[starts[i]:ends[i]], and begins on line lines[i] of the file.
    """

    data: bytes | bytearray
    starts: np.ndarray
    ends: np.ndarray
    lines: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, part: slice | np.ndarray) -> "Spans":
        return Spans(self.data, self.starts[part], self.ends[part], self.lines[part])

    def __iter__(self) -> Iterator[tuple[bytes, int]]:
        return ((bytes(text), line) for text, line in self.views())

    def views(self) -> Iterator[tuple[memoryview, int]]:
        """Yields each span's text and line, without copying the text."""
        data = memoryview(self.data)
        for start, end, line in zip(self.starts, self.ends, self.lines.tolist(), strict=True):
            yield data[start:end], line

    def stripped(self) -> "Spans":
        """Returns the spans without the white space at either end."""
        octets = np.frombuffer(self.data, np.uint8)
        starts, ends = self.starts.copy(), self.ends.copy()
        for edges, inward, offset in ((starts, 1, 0), (ends, -1, -1)):
            moving = np.arange(len(self))
            for _ in range(_USUAL_INDENT):
                moving = moving[starts[moving] < ends[moving]]
                moving = moving[_IS_SPACE[octets[edges[moving] + offset]]]
                if not len(moving):
                    break
                edges[moving] += inward
            for span in moving:
                text = self.data[starts[span] : ends[span]]
                kept = text.lstrip(_SPACE) if inward > 0 else text.rstrip(_SPACE)
                edges[span] += inward * (len(text) - len(kept))
        return Spans(self.data, starts, ends, self.lines)

    def not_empty(self) -> "Spans":
        return self[self.starts < self.ends]


def read_lines(
    stream: IO[bytes],
    block_bytes: int,
    place: str,
    keeps_returns: bool = False,
    excerpt: Excerpt | None = None,
    line: int = 1,
) -> Iterator[Spans]:
    """Yields every line, without its LF, CRLF or CR. `keeps_returns` makes a lone CR text."""
    data, ended, stop = b"", False, None
    if excerpt:
        line, stop = excerpt.mark.line, excerpt.stop
        stream.seek(max(excerpt.mark.offset, stream.tell()))  # past a byte-order mark
    while not ended:
        data, ended = read_more(stream, data, max(1, block_bytes), stop)
        is_file_end = ended and stop is None
        end = len(data) if is_file_end else after_last_line(data, keeps_returns)
        if end:
            starts, ends = find_lines(data, end, keeps_returns)
            longest = (ends - starts).argmax()
            if ends[longest] - starts[longest] > MAX_RECORD_BYTES:
                raise record_too_large(f"{place}, line {line + longest}")
            yield Spans(data, starts, ends, np.arange(line, line + len(starts)))
            data, line = data[end:], line + len(starts)
        if len(data) > MAX_RECORD_BYTES:
            raise record_too_large(f"{place}, line {line}")
    if excerpt:
        excerpt.mark.offset, excerpt.mark.line = stream.tell() - len(data), line


def find_lines(data: bytes, end: int, keeps_returns: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Returns where each line before `end` starts and ends."""
    octets = np.frombuffer(data, np.uint8, end)
    ends = breaks = offsets_of(_LF, octets)
    if not keeps_returns and b"\r" in data:
        marks = np.sort(np.concatenate([ends, offsets_of(_CR, octets)]), kind="stable")
        crlf = (np.diff(marks) == 1) & (octets[marks[:-1]] == _CR) & (octets[marks[1:]] == _LF)
        pairs = np.flatnonzero(crlf)
        ends, breaks = np.delete(marks, pairs + 1), np.delete(marks, pairs)
    starts = np.concatenate([[0], breaks + 1])
    starts, ends = (starts[:-1], ends) if starts[-1] == end else (starts, np.append(ends, end))
    at = np.arange(len(ends) * keeps_returns)  # the lines that may still end in a CR
    while len(at := at[(starts[at] < ends[at]) & (octets[ends[at] - 1] == _CR)]):
        ends[at] -= 1
    return starts, ends


def count_lines(data: bytes, start: int = 0, end: int | None = None) -> int:
    """Counts LF, CRLF and CR. NumPy does that faster than Python, and lets other threads run."""
    octets = np.frombuffer(data, np.uint8)[start:end]
    count = len(offsets_of(_LF, octets))
    if data.find(b"\r", start, end) >= 0:
        following = octets.take(offsets_of(_CR, octets) + 1, mode="clip")
        count += int(np.count_nonzero(following != _LF))
    return count


def offsets_of(byte: int, octets: np.ndarray) -> np.ndarray:
    """Finds a byte, a stretch at a time, since a mask would be as large as the longest record."""
    starts = range(0, len(octets) + 1, _STRETCH_BYTES)
    return np.concatenate(
        [np.flatnonzero(octets[at:][:_STRETCH_BYTES] == byte) + at for at in starts]
    )


def after_line(data: bytes, start: int) -> int:
    """Where the line that holds `start` ends."""
    match = _LINE_END.search(data, start)
    return match.end() if match else len(data)


def after_last_line(data: bytes, keeps_returns: bool = False) -> int:
    """Where the last whole line ends. A closing CR may be half of a CRLF, so it ends none."""
    feed = data.rfind(b"\n")
    return max(feed, -1 if keeps_returns else data.rfind(b"\r", feed + 1, len(data) - 1)) + 1


def read_more(
    stream: IO[bytes], held: bytes, size: int, stop: int | None = None
) -> tuple[bytes, bool]:
    """Returns `held` with more after it, and whether the file or its part up to `stop` ended."""
    size = max(size, min(len(held), 32 << 20))  # doubles for a long record
    more = stream.read(size if stop is None else min(size, max(stop - stream.tell(), 0)))
    return held + more, len(more) < size


def ends_lines_with_feeds(head: bytes) -> bool:
    """Whether LF ends most lines, so that a lone CR is more likely an accident than a line end."""
    return head.count(b"\n") >= len(_LONE_RETURN.findall(head))


def stray_return(data: bytes | bytearray, start: int, end: int) -> int | None:
    """Where the first CR is, from `start` to `end`, that has text after it."""
    found = data.find(b"\r", start, end) >= 0 and _LONE_RETURN.search(data, start, end + 1)
    return found.start() if found else None
