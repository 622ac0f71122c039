"""Plain text: a row for each line, each paragraph or the whole file."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import IO

import numpy as np
import pyarrow as pa

from shardmill.readers.arrays.array_rows import column_names
from shardmill.readers.input_file import InputFile
from shardmill.readers.layouts.path_columns import columns_from_name, path_field
from shardmill.readers.limits import MAX_RECORD_BYTES, record_too_large
from shardmill.readers.reading import UNTYPED, BadRecord, Chunk, Reading
from shardmill.readers.record_chunks import Record, into_chunks
from shardmill.readers.text.decoding import encoding_of, is_utf8, not_utf8, open_text
from shardmill.readers.text.lines import Spans, ends_lines_with_feeds, read_lines, stray_return
from shardmill.readers.text.stray_marks import warn_of_return

_HEAD_BYTES = 1 << 16
_SHORT_BYTES = 1 << 14

_Blocks = Iterable[Iterable[tuple[bytes, int]]]  # of lines, each with its number


def read(file: InputFile, reading: Reading) -> Iterator[Chunk | BadRecord]:
    options, is_paired = reading.source.options, bool(reading.source.roles)
    (column,) = column_names(["text"], file.place, reading)
    # Folders of lines are mostly parts of one corpus; folders of documents are mostly classes.
    is_named = not is_paired and (options.name_pattern or options.unit == "file")
    try:
        named = columns_from_name(file, options.name_pattern) if is_named else {}
    except ValueError as error:
        yield BadRecord(file.place, str(error))
        return
    if is_named and options.unit == "file":
        named = columns_from_name(file, None) | named
    named.pop(column, None)
    schema = _schema(column, tuple(named), is_paired)
    skipped = max(options.skip_lines or 0, reading.source.first_line - 1)

    if (short := _short_lines(file, reading)) is not None:
        kept = [(content, line) for content, line in short if line > skipped]
        if options.unit != "line":
            yield from _passage_chunks([kept], schema, named, file.place, reading)
        elif kept := [span for span in kept if is_paired or span[0].strip(b" \t")]:
            contents, numbers = zip(*kept, strict=True)
            yield _chunk(pa.array(contents, pa.string()), numbers, schema, named, file.place)
        return
    with open_text(file, options.encoding) as stream:
        blocks = _lines(stream, file, reading)
        blocks = (block[block.lines > skipped] for block in blocks)
        if options.unit != "line":
            yield from _passage_chunks(blocks, schema, named, file.place, reading)
            return
        for lines in blocks:
            if not is_paired:  # there, a blank line still has a partner
                solid = lines.stripped()
                lines = lines[solid.starts < solid.ends]
            yield from _line_chunks(lines, schema, named, file.place)


@lru_cache
def _schema(column: str, named: tuple[str, ...], is_paired: bool) -> pa.Schema:
    # Beside a partner, a file of lines is often one of labels or other numbers.
    text = pa.field(column, pa.string(), metadata={UNTYPED: "."} if is_paired else None)
    return pa.schema([text, *map(path_field, named)])


def _short_lines(file: InputFile, reading: Reading) -> list[tuple[bytes, int]] | None:
    """Returns the numbered lines of a short file of sound UTF-8, or None for any other file.

    NumPy takes many times longer to start on such a file than Python does to finish.
    """
    if len(content := file.head(_SHORT_BYTES)) == _SHORT_BYTES:
        return None
    encoding, mark = encoding_of(file, reading.source.options.encoding)
    content = content.removeprefix(mark).replace(b"\r\n", b"\n")
    if not is_utf8(encoding) or b"\r" in content or not_utf8(content):
        return None
    return [(text, n) for n, text in enumerate(content.splitlines(), reading.source.lead_line)]


def _lines(stream: IO[bytes], file: InputFile, reading: Reading) -> Iterator[Spans]:
    """Yields a file's lines, and warns of the first stray CR.

    A stray CR ends a line, as in Python, but not beside a partner, whose rows it would shift.
    """
    options = reading.source.options
    with open_text(file, options.encoding) as again:
        is_doubtful = options.line_end is None and ends_lines_with_feeds(again.read(_HEAD_BYTES))
    is_kept = options.line_end == "lf" or (is_doubtful and bool(reading.source.roles))
    # A line takes 24 bytes to locate, however short it is.
    size, line = reading.chunk_bytes // 4, reading.source.lead_line
    for lines in read_lines(stream, size, file.place, is_kept, line=line):
        if is_doubtful and (at := stray_return(lines.data, 0, lines.ends[-1] + 1)) is not None:
            is_doubtful, line = False, lines.lines[lines.starts.searchsorted(at, "right") - 1]
            warn_of_return(f"{file.place}, line {line}", is_kept)
        yield lines


def _line_chunks(
    lines: Spans, schema: pa.Schema, named: dict[str, str | None], place: str
) -> Iterator[Chunk | BadRecord]:
    """Yields a row for each line, and a bad record for each that is not UTF-8."""
    if not len(lines):
        return
    bounds = np.stack([lines.starts, lines.ends], axis=1).astype(np.int32)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(lines.data)]
    lines_and_gaps = pa.Array.from_buffers(pa.binary(), bounds.size - 1, buffers)
    try:
        text = lines_and_gaps.take(np.arange(0, bounds.size, 2)).cast(pa.string())
    except pa.ArrowInvalid:
        start = 0
        for row, (content, line) in enumerate(lines):
            if problem := not_utf8(content):
                yield from _line_chunks(lines[start:row], schema, named, place)
                yield BadRecord(f"{place}, line {line}", problem)
                start = row + 1
        yield from _line_chunks(lines[start:], schema, named, place)
        return
    yield _chunk(text, lines.lines, schema, named, place)


def _chunk(
    text: pa.Array,
    lines: Sequence[int] | np.ndarray,
    schema: pa.Schema,
    named: dict[str, str | None],
    place: str,
) -> Chunk:
    repeated = [pa.repeat(pa.scalar(value, pa.string()), len(text)) for value in named.values()]
    rows = pa.RecordBatch.from_arrays([text, *repeated], schema=schema)
    return Chunk(rows, lambda row: f"{place}, line {lines[row]}")


def _passage_chunks(
    blocks: _Blocks, schema: pa.Schema, named: dict[str, str | None], place: str, reading: Reading
) -> Iterator[Chunk | BadRecord]:
    passages = _passages(blocks, reading.source.options.unit == "paragraph", place)
    records = (_record(*passage, schema, named, place) for passage in passages)
    return into_chunks(records, reading.chunk_bytes)


def _passages(blocks: _Blocks, end_at_blank: bool, place: str) -> Iterator[tuple[bytes, int]]:
    """Yields each paragraph, or the whole text, with its first line. Its lines end with LF."""
    held, first = bytearray(), 0
    for content, line in (span for block in blocks for span in block):
        if content.strip() or (held and not end_at_blank):
            first = first if held else line
            held += content + b"\n"
            if len(held) > MAX_RECORD_BYTES:
                raise record_too_large(f"{place}, line {first}", "Set options.unit to line.")
        elif held:
            yield bytes(held[:-1]), first
            held.clear()
    if held:
        yield bytes(held.rstrip(b"\n")), first


def _record(
    content: bytes, line: int, schema: pa.Schema, named: dict[str, str | None], place: str
) -> Record | BadRecord:
    if problem := not_utf8(content):
        return BadRecord(f"{place}, line {line}", problem)
    return Record(
        {schema.names[0]: content, **named}, schema, f"{place}, line {line}", len(content)
    )
