"""JSON Lines: a record a line."""

from collections.abc import Iterator

from shardmill.readers.bookmark import Excerpt
from shardmill.readers.input_file import InputFile
from shardmill.readers.json.row_maker import RowMaker
from shardmill.readers.reading import BadRecord, Chunk, Reading
from shardmill.readers.text.decoding import open_text
from shardmill.readers.text.lines import Spans, read_lines


def read(file: InputFile, reading: Reading) -> Iterator[Chunk | BadRecord]:
    def blocks(excerpt: Excerpt | None = None) -> Iterator[Spans]:
        with open_text(file, reading.source.options.encoding, bool(excerpt)) as stream:
            # Arrow's parser holds several times the text, and a short number grows to eight bytes.
            size, line = reading.chunk_bytes // 4, reading.source.lead_line
            for lines in read_lines(stream, size, file.place, False, excerpt, line):
                yield lines.stripped().not_empty()

    maker = RowMaker(blocks, file.place, reading)
    if excerpt := reading.excerpt:
        return maker.rows_from(excerpt.mark, blocks(excerpt))
    return iter(maker)
