"""JSON Lines: an object a line."""

from collections.abc import Iterator

from shardmill.readers.input_file import InputFile
from shardmill.readers.json.json_records import RowMaker
from shardmill.readers.reading import BadRecord, Chunk, Reading
from shardmill.readers.text.decoding import open_text
from shardmill.readers.text.lines import read_lines


def read(file: InputFile, reading: Reading) -> Iterator[Chunk | BadRecord]:
    maker = RowMaker(file.place, reading.chunk_bytes)
    with open_text(file, reading.source.options.encoding) as stream:
        # Arrow's parser holds several times the text, and a short number grows to eight bytes.
        for lines in read_lines(stream, reading.chunk_bytes // 4, file.place):
            yield from maker.rows(lines.stripped().not_empty())
