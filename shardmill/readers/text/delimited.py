"""CSV and TSV. Every cell is read as text; the build decides which columns are numbers.

The file is cut at record ends here, and Arrow parses each region as one block. Left to cut for
itself, it drops the LF of a quoted CRLF that straddles two blocks, and fails on long records.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.base.impostors import is_lfs_pointer, is_web_page
from shardmill.formats.sources_lock import Piece
from shardmill.readers.bookmark import Bookmark
from shardmill.readers.input_file import InputFile, damaged
from shardmill.readers.layouts.kinds import kind_by_content
from shardmill.readers.limits import MAX_RECORD_BYTES, record_too_large
from shardmill.readers.reading import BadRecord, Chunk, Reading
from shardmill.readers.text.decoding import open_text
from shardmill.readers.text.delimited_records import RecordParser
from shardmill.readers.text.dialect import Dialect, find_dialect
from shardmill.readers.text.lines import (
    after_last_line,
    after_line,
    count_lines,
    read_more,
)
from shardmill.readers.text.stray_marks import StrayMarks
from shardmill.readers.text.syntax import Syntax
from shardmill.readers.text.totals import Totals

_HEAD_BYTES = 1 << 17
_HEAD_LINES = 30
_UNCLOSED = "If a quote is not closed, correct it; if quotes are plain text, set `quote: none`."


def read(file: InputFile, reading: Reading) -> Iterator[Chunk | BadRecord]:
    """Yields a file's records, but for its rows of totals."""
    totals = Totals(lambda: _records(file, replace(reading, excerpt=None)), reading)
    return totals.leave_out(_records(file, reading))


def _records(file: InputFile, reading: Reading) -> Iterator[Chunk | BadRecord]:
    """Works out the file's dialect from its start, and then yields its records."""
    excerpt = reading.excerpt
    stop = excerpt.stop if excerpt else None
    with open_text(file, reading.source.options.encoding, bool(excerpt)) as stream:
        data, ended = read_head(stream, file.place, reading.source.options.skip_lines or 0)
        head = data if ended else data[: after_last_line(data)]
        dialect = find_dialect(head, file.place, reading)
        if dialect is None and ended and not excerpt:
            return
        if dialect is None:
            raise damaged(file.place, "csv", "no header is near its start")
        strays = StrayMarks(dialect.syntax, len(dialect.names), reading.source.options, head)
        del head
        parser = RecordParser(dialect, strays, file.place, reading.declared)

        # Go to the first record that is wanted.
        start, line = dialect.body_start, count_lines(data, 0, dialect.body_start) + 1
        if (piece := reading.source.piece) and piece.offset:
            while not ended and count_lines(data) <= piece.lead_lines:
                data, ended = read_more(stream, data, _HEAD_BYTES)
            start, line = _after_lead(data, piece, dialect, file.place), piece.line
        data = data[start:]
        if excerpt:
            line = _go_to(excerpt.mark, stream, data, strays, dialect.syntax) or line
            data, ended = b"", False

        parsed = 0
        while True:
            used = yield from parser.parse(data, line, ended and stop is None)
            line += count_lines(data, 0, used)
            parsed += used
            data = data[used:]
            if ended:
                break
            if len(data) > MAX_RECORD_BYTES:
                raise record_too_large(f"{file.place}, line {line}", _UNCLOSED)
            # Short cells double in size when each gains an offset.
            data, ended = read_more(stream, data, max(1, reading.chunk_bytes // 2), stop)
        if excerpt:
            excerpt.mark.offset, excerpt.mark.line = stream.tell() - len(data), line
            excerpt.mark.learned["strays"] = [strays.checks_returns, strays.has_warned]
        if not parsed:
            yield Chunk(pa.RecordBatch.from_pylist([], parser.schema), lambda _: file.place)


def _after_lead(data: bytes, piece: Piece, dialect: Dialect, place: str) -> int:
    """Returns where a growing file's piece starts, after its copy of the first lines."""
    start = 0
    for _ in range(piece.lead_lines):
        start = after_line(data, start)
    if start < dialect.body_start:
        raise Error(
            f"{place}: its header is not where it was when line {piece.line} was pinned. Set "
            "options.skip_lines to the number of lines above the header."
        )
    return start


def _go_to(
    mark: Bookmark, stream: IO[bytes], body: bytes, strays: StrayMarks, syntax: Syntax
) -> int:
    """Seeks to a bookmark, and returns its line, or 0 at the start.

    `body` is what has been read after the header.
    """
    stream.seek(mark.offset or stream.tell() - len(body))
    if not mark.offset:
        # Where some quotes are plain text, counting lines foresees the records better.
        mark.learned["quote"] = "" if syntax.whole_records(body, False) is None else syntax.quote
        return 0
    strays.checks_returns, strays.has_warned = mark.learned["strays"]
    return mark.line


def read_head(stream: IO[bytes], place: str, skipped: int) -> tuple[bytes, bool]:
    """Returns the start of a file and whether that is all, or refuses what is not a table.

    The bytes are the same under any budget, so that the dialect is the same too.
    """
    data, ended = read_more(stream, b"", _HEAD_BYTES)
    while not ended and count_lines(data) < _HEAD_LINES + skipped:
        if len(data) - after_last_line(data) > MAX_RECORD_BYTES:
            raise record_too_large(place)
        if len(data) > 16 * _HEAD_BYTES and count_lines(data) > 2 + skipped:
            break
        data, ended = read_more(stream, data, _HEAD_BYTES)
    if is_web_page(data):
        raise damaged(place, "csv", "it is a web page, as a server sends in place of a download")
    if is_lfs_pointer(data):
        raise Error(f"{place} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if b"\0" in data[:512] and (kind := kind_by_content(data[:512])):
        raise damaged(place, "csv", f"it looks like {kind}")
    return data, ended
