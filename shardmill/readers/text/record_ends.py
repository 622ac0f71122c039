"""Where a growing file's records end, so that its pieces give the rows that the whole would."""

import codecs
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from io import BufferedReader
from pathlib import Path

import numpy as np

from shardmill.base.errors import Error
from shardmill.base.remarks import collecting
from shardmill.readers.archives.compression import decompressed
from shardmill.readers.dispatch import kind_of, stored_file
from shardmill.readers.input_file import InputFile, PulledStream, RangedStream
from shardmill.readers.layouts.kinds import kind_by_name
from shardmill.readers.limits import MAX_RECORD_BYTES, record_too_large
from shardmill.readers.reading import Reading, Source
from shardmill.readers.text.decoding import encoding_of, is_utf8
from shardmill.readers.text.delimited import read_head
from shardmill.readers.text.dialect import Dialect, find_dialect
from shardmill.readers.text.lines import Spans, after_last_line, after_line, count_lines, find_lines
from shardmill.readers.text.syntax import UNCLOSED_QUOTE, Syntax

_BLOCK_BYTES = 4_000_000
_NOWHERE = Path(os.devnull)


class RecordEnds:
    """Finds the ends of records in a file whose first `size` bytes `read(offset, count)` gives."""

    def __init__(
        self,
        source: Source,
        declared: Mapping[str, str],
        read: Callable[[int, int], bytes],
        size: int,
    ) -> None:
        self._format, self._kind = source.format, source.format or kind_by_name(source.name)
        source = replace(source, format=self._kind)  # type: ignore[arg-type]
        self._reading, self._read = Reading(source, {}, declared, 0, _NOWHERE), read
        self._options, self._place = source.options, f"{source.split}/{source.name}"
        self._file = self._joined([(0, size)])
        self._encoding, self._mark = encoding_of(self._file, source.options.encoding)
        self._keeps_returns = self._kind == "text" and source.options.line_end == "lf"
        if size and self._sniff(self._file) is None:
            raise Error(
                f"{self._place} is not the plain {self._kind} that it should be, so it cannot be "
                "read in pieces. Unpack it, set `format`, or remove `grows`."
            )

    @property
    def header_lines(self) -> int:
        """How many lines the first piece must have, if it has any."""
        return count_lines(self._head, 0, self._dialect.body_start) if self._dialect else 0

    def records(self, offset: int, stop: int, is_end: bool = False) -> tuple[int, int]:
        """Returns where the last whole record from `offset` ends, and the lines up to there.

        With `is_end`, a CR just before `stop` is known not to be half of a CRLF.
        """
        if self._kind in ("csv", "tsv") and self._dialect is None:
            return offset, 0
        position = end = max(offset, len(self._mark))
        header = self._dialect.body_start if self._dialect and not offset else 0
        data, lines, decode = b"", 0, self._decoder()
        while position < stop:
            size = min(max(_BLOCK_BYTES, len(data)), stop - position)
            data, position = data + decode(self._read(position, size)), position + size
            data += b"." * (is_end and position == stop)
            if len(data) >= header:
                used, header = header + self._after_last_record(data[header:]), 0
                end, lines = end + self._size_of(data[:used]), lines + self._lines(data[:used])
                data = data[used:]
            if len(data) > MAX_RECORD_BYTES:
                raise record_too_large(self._place, "If a quote is not closed, correct it.")
        return end if lines else offset, lines

    def lead(self, offset: int, end: int) -> tuple[int, int]:
        """Returns the bytes and lines of the lead for the records from `offset` to `end`.

        The lead is the shortest start of the file after which they are read as in the whole.
        """
        if not offset:
            return 0, 0
        text, options = self._head, self._options
        first = after_line(text, len(text) - len(text.lstrip()))
        first = text.find(b"\n", first - 1) + 1 if self._keeps_returns else first
        lengths = [0, first]
        if self._dialect:
            lengths = [self._dialect.body_start, len(text)]
        elif self._kind == "jsonl" and (options.header or options.column_names):
            lengths = [first]
        for length in lengths:
            size = len(self._mark) + self._size_of(text[:length])
            if size >= offset:
                return offset, self.records(0, offset, is_end=True)[1]
            if self._is_read_alike(self._joined([(0, size), (offset, end)])):
                break
        return size, self._lines(text[:length])

    @cached_property
    def _head(self) -> bytes:
        return self._head_of(self._file)

    @cached_property
    def _dialect(self) -> Dialect | None:
        """The dialect of a delimited file, or None until its first record is whole."""
        try:
            return self._dialect_of(self._head)
        except Error as error:
            quote = (self._options.quote or '"').encode()
            if UNCLOSED_QUOTE in str(error) and self._head.count(quote) % 2:
                return None
            raise

    def _head_of(self, file: InputFile) -> bytes:
        """The whole lines that a reader looks at first. `open_text` fails on half a character."""
        decode, held = self._decoder(), bytearray()

        def pull(size: int) -> bytes:
            while len(held) < size and (more := raw.read(size)):
                held.extend(decode(more))
            taken, held[:size] = bytes(held[:size]), b""
            return taken

        with file.open() as raw, BufferedReader(PulledStream(pull, raw.close)) as stream:
            raw.read(len(self._mark))
            data, _ = read_head(stream, self._place, self._options.skip_lines or 0)
        return data[: after_last_line(data, self._keeps_returns)]

    def _dialect_of(self, head: bytes) -> Dialect | None:
        with collecting():  # the reshuffle gives the warnings
            is_delimited = self._kind in ("csv", "tsv")
            return find_dialect(head, self._place, self._reading) if is_delimited else None

    def _sniff(self, file: InputFile) -> tuple[str, bytes] | None:
        """Returns the encoding, or None if the first bytes make it another kind of file."""
        is_plain = decompressed(file).open is file.open
        if is_plain and kind_of(file, file.head(512), self._format) == self._kind:
            return encoding_of(file, self._options.encoding)
        return None

    def _is_read_alike(self, piece: InputFile) -> bool:
        with suppress(Error):
            is_alike = self._sniff(piece) == (self._encoding, self._mark)
            return is_alike and self._dialect_of(self._head_of(piece)) == self._dialect
        return False

    def _joined(self, spans: Sequence[tuple[int, int]]) -> InputFile:
        """Returns a file that consists of these ranges of bytes."""

        def fetch(offset: int, size: int) -> bytes:
            for start, stop in spans:
                if offset < stop - start:
                    return self._read(start + offset, min(size, stop - start - offset))
                offset -= stop - start
            return b""

        total = sum(stop - start for start, stop in spans)
        file = stored_file(self._reading.source.name, _NOWHERE, self._options, total)
        return replace(file, open=lambda: BufferedReader(RangedStream(fetch, total)), path=None)

    def _decoder(self) -> Callable[[bytes], bytes]:
        """Returns a function that converts to UTF-8, and keeps back a half-written character."""
        if is_utf8(self._encoding):
            return bytes
        decoder = codecs.getincrementaldecoder(self._encoding)()
        decoder.decode(self._mark)

        def decode(data: bytes) -> bytes:
            try:
                return decoder.decode(data).encode()
            except UnicodeError:
                raise Error(
                    f"{self._place}: the text is not {self._encoding}. Set options.encoding to "
                    "the file's encoding."
                ) from None

        return decode

    def _size_of(self, text: bytes) -> int:
        """Returns the size of UTF-8 text in the file's own encoding."""
        if is_utf8(self._encoding):
            return len(text)
        return len(text.decode().encode(self._encoding)) - len("".encode(self._encoding))

    def _lines(self, text: bytes) -> int:
        return text.count(b"\n") if self._keeps_returns else count_lines(text)

    def _after_last_record(self, data: bytes) -> int:
        if self._dialect:
            return _after_last_row(data, self._dialect.syntax)
        end = after_last_line(data, self._keeps_returns)
        if self._kind != "text" or self._options.unit == "line" or not end:
            return end
        starts, ends = find_lines(data, end, self._keeps_returns)
        solid = Spans(data, starts, ends, starts).stripped()
        after_blanks = np.append(starts[1:], end)[solid.starts == solid.ends]
        return int(after_blanks.max(initial=0))


def _after_last_row(data: bytes, syntax: Syntax) -> int:
    if (end := syntax.whole_records(data, False)) is not None:
        return int(end)
    position, end = 0, syntax.end_of_lines(data, False)
    while position < end and not syntax.open_quote.match(data, position, end):
        record = syntax.record.match(data, position, end)
        position = record.end() if record else after_line(data, position)
    return position
