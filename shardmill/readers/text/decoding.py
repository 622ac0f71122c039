"""Text files in any encoding, as UTF-8 without a byte-order mark."""

import codecs
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa
import xxhash

from shardmill.base.errors import Error
from shardmill.base.remarks import note_content
from shardmill.params.options import Options
from shardmill.readers.input_file import InputFile

_START_BYTES = 1 << 16
_MARK_BYTES = {"utf-8-sig": 3, "utf-16": 2, "utf-32": 4}


def encoding_of(file: InputFile, given: str | None) -> tuple[str, bytes]:
    """Returns a file's encoding, and the byte-order mark that it starts with, if any."""
    # JSON's rule suits any text: a byte-order mark, or else the zeros in the first characters.
    found = json.detect_encoding(head := file.head(4))
    return (found, head[: _MARK_BYTES[found]]) if found in _MARK_BYTES else (given or found, b"")


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name.startswith("utf-8")


@contextmanager
def open_text(file: InputFile, encoding: str | None, seeks: bool = False) -> Iterator[IO[bytes]]:
    """Opens a file as UTF-8 bytes. `seeks` refuses an encoding that would have to be converted.

    UTF-8 is passed on unchecked, so that a reader can refuse just the line that is not.
    """
    encoding, mark = encoding_of(file, encoding)
    with file.open() as stream:
        if is_utf8(encoding):
            stream.read(len(mark))
            yield stream
            return
        if seeks:
            raise Error(f"{file.place} is {encoding}, and can be read only from its start.")
        try:
            decoded = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
            yield io.BufferedReader(decoded)  # Arrow's own `read` leaks its buffer on an error
        except UnicodeDecodeError as error:
            with io.TextIOWrapper(file.open(), encoding, "replace") as lines:
                line = next((n for n, text in enumerate(lines, 1) if "\ufffd" in text), 1)
            remedy = (
                "Its first bytes say that it is, so it is damaged or cut short. Save it again."
                if mark
                else "Set options.encoding to the file's encoding."
            )
            raise Error(
                f"{file.place}, line {line}: the text is not {encoding} ({error.reason}). {remedy}"
            ) from None


def note_start(file: InputFile, options: Options) -> None:
    """Notes a digest of a text's start, by which the build finds copies however they are packed."""
    start = file.head(_START_BYTES).strip()
    if b"\n" in start or start[:2] in (b"[{", b'{"'):  # more than a header
        reading = options.model_dump_json(exclude={"members"}, exclude_defaults=True)
        note_content(xxhash.xxh3_64_hexdigest(start + reading.encode()), file.place)


def not_utf8(data: bytes | memoryview) -> str | None:
    """Returns the reason why `data` is a bad record if it is not UTF-8, or else None."""
    try:
        str(data, "utf-8")
    except UnicodeDecodeError as error:
        return (
            f"the text is not UTF-8 (byte 0x{data[error.start]:02x}). Set "
            "options.encoding; a file saved on Windows in a Western language is cp1252"
        )
    return None
