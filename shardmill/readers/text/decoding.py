"""Text files in any encoding, as UTF-8 without a byte-order mark."""

import codecs
import io
import re
from typing import IO

import numpy as np

from shardmill.base.errors import Error
from shardmill.readers.input_file import InputFile, PulledStream

# UTF-32's marks come first, since one of them starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_LINE_END = re.compile(rb"\r\n|\r|\n")
_SHORT_BYTES = 4096


def open_text(file: InputFile, encoding: str | None) -> IO[bytes]:
    """UTF-8 is passed on unchecked, so that a reader can refuse just the line that is not."""
    head = file.head(256)
    mark = next((mark for mark in _MARKS if head.startswith(mark)), b"")
    encoding = codecs.lookup(_MARKS.get(mark) or encoding or _unmarked(head)).name
    stream = file.open()
    stream.read(len(mark))
    if encoding in ("utf-8", "utf-8-sig"):
        return stream
    decoder, pending, lines = codecs.getincrementaldecoder(encoding)(), io.BytesIO(), 1

    def pull(size: int) -> bytes:
        nonlocal pending, lines
        while not (data := pending.read(size)):
            raw = stream.read(1 << 18)
            try:
                text = decoder.decode(raw, final=not raw)
            except UnicodeDecodeError as error:
                line = lines + error.object[: error.start].decode(encoding, "ignore").count("\n")
                raise Error(
                    f"{file.place}, line {line}: the text is not {encoding} ({error.reason}). Set "
                    "options.encoding to the file's encoding."
                ) from None
            if not raw and not text:
                break
            pending, lines = io.BytesIO(text.encode()), lines + text.count("\n")
        return data

    return io.BufferedReader(PulledStream(pull, stream.close))


def _unmarked(head: bytes) -> str:
    """Mostly Latin text in UTF-16 has a zero in every other byte."""
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 > 8 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def not_utf8(data: bytes) -> str | None:
    """Why `data` is a bad record, if it is not UTF-8."""
    try:
        data.decode()
    except UnicodeDecodeError as error:
        near = data[max(0, error.start - 12) : error.end + 12].decode(errors="replace")
        return (
            f"the text is not UTF-8 (byte 0x{data[error.start]:02x} in {near!r}). Set "
            "options.encoding; a file saved on Windows in a Western language is cp1252"
        )
    return None


def count_lines(data: bytes, start: int = 0, end: int | None = None) -> int:
    """Line ends of all three kinds. NumPy counts long data faster, and lets other threads run."""
    end = len(data) if end is None else end
    if end - start < _SHORT_BYTES:
        part = data[start:end]
        return part.count(b"\n") + part.count(b"\r") - part.count(b"\r\n")
    octets = np.frombuffer(data, np.uint8)[start:end]
    ends = octets == ord("\n")
    if data.find(b"\r", start, end) >= 0:
        returns = octets == ord("\r")
        ends[1:] &= ~returns[:-1]
        ends |= returns
    return int(np.count_nonzero(ends))


def after_line(data: bytes, start: int) -> int:
    """Where the line that holds `start` ends."""
    match = _LINE_END.search(data, start)
    return match.end() if match else len(data)


def after_last_line(data: bytes) -> int:
    """Where the last whole line ends. A closing CR may be half of a CRLF, so it ends none."""
    feed = data.rfind(b"\n")
    return max(feed, data.rfind(b"\r", feed + 1, len(data) - 1)) + 1


def read_more(stream: IO[bytes], held: bytes, size: int) -> tuple[bytes, bool]:
    """`held` with more after it, and whether the file has ended. Doubles for a long record."""
    size = max(size, min(len(held), 32 << 20))
    more = stream.read(size)
    return held + more, len(more) < size
