"""A few rows of a split, as a person would want to see them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.base.text import visible
from shardmill.base.wording import counted
from shardmill.formats.manifest import ORIGIN
from shardmill.kinds.preview import MAX_CHARACTERS, Preview
from shardmill.kinds.table import kind_of
from shardmill.revisions.reader import SplitReader
from shardmill.revisions.stored_tokenizers import load_tokenizer

_MAX_COLUMNS = 40
_MAX_MEDIA_BYTES = 8_000_000


@dataclass(frozen=True)
class Sample:
    """A table of previewed rows."""

    header: list[str]
    rows: list[list[Preview]]


class StoredRow(NamedTuple):
    """The row at `position` of generation `g`. `values` is a batch of that row alone."""

    g: int
    position: int
    values: pa.RecordBatch


def preview_rows(reader: SplitReader, rows: Iterable[StoredRow]) -> Sample:
    """Preview rows between their ids and their origins. Past a limit, media are left out."""
    preview, firsts = row_previewer(reader), first_row_ids(reader)
    table, media_bytes = [], 0
    for g, position, values in rows:
        cells = []
        for cell in preview(values, 0):
            media_bytes += len(cell.image) + len(cell.audio)
            cells.append(cell if media_bytes <= _MAX_MEDIA_BYTES else cell.without_media())
        origin = visible(reader.origin(g, values[ORIGIN][0].as_py()))
        table.append([Preview(f"{firsts[g] + position}"), *cells, Preview(origin)])
    return Sample(["Row", *map(visible, shown_columns(reader)), "From"], table)


def first_row_ids(reader: SplitReader) -> list[int]:
    return [0, *accumulate(generation.rows for generation in reader.generations)]


def stored_blocks(reader: SplitReader, g: int, names: list[str]) -> Iterator[pa.RecordBatch]:
    for block in range(len(reader.blocks(g))):
        yield from reader.read_blocks(g, [block], names)


def shown_columns(reader: SplitReader) -> list[str]:
    return list(reader.manifest.columns)[:_MAX_COLUMNS]


def row_previewer(reader: SplitReader) -> Callable[[pa.RecordBatch, int], list[Preview]]:
    """Make a function that previews the shown columns of one row of a batch."""
    previewers = {name: _previewer(reader, name) for name in shown_columns(reader)}
    return lambda batch, row: [
        preview(value) if (value := batch[name][row]).is_valid else Preview(detail="null")
        for name, preview in previewers.items()
    ]


def _previewer(reader: SplitReader, name: str) -> Callable[[pa.Scalar], Preview]:
    try:
        tokenizer = load_tokenizer(reader, name)
    except Error:  # it is not tokenized, or the library is missing and the ids are shown
        column, classes = reader.manifest.columns[name], reader.manifest.classes.get(name, ())
        return partial(kind_of(column).preview, column=column, classes=classes)

    def as_text(ids: pa.Scalar) -> Preview:
        text = tokenizer.decode(ids.values[: MAX_CHARACTERS * 4 + 4].to_pylist())
        return Preview(visible(text, MAX_CHARACTERS), counted(len(ids), "token"))

    return as_text
