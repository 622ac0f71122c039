"""A few rows of a split, as a person would want to see them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.base.text import visible
from shardmill.formats.manifest import ORIGIN
from shardmill.kinds.preview import MAX_CHARACTERS, Preview
from shardmill.kinds.table import kind_of
from shardmill.revisions.reader import SplitReader
from shardmill.revisions.stored_tokenizers import load_tokenizer

_MAX_COLUMNS = 40


@dataclass(frozen=True)
class Sample:
    """A table of previewed rows."""

    header: list[str]
    rows: list[list[Preview]]


def sample_rows(reader: SplitReader, count: int) -> Sample:
    """Preview the first rows of each generation, which the shuffle made a random choice."""
    names, preview = shown_columns(reader), row_previewer(reader)
    total = sum(generation.rows for generation in reader.generations)
    rows, first = [], 0
    for g, generation in enumerate(reader.generations):
        # Rounding the running total shares out exactly `count` rows.
        share = count * (first + generation.rows) // max(1, total) - count * first // max(1, total)
        stored = ((b, i) for b in stored_blocks(reader, g, names) for i in range(b.num_rows))
        for place, (batch, i) in enumerate(islice(stored, share)):
            origin = visible(reader.origin(g, batch[ORIGIN][i].as_py()))
            rows.append([Preview(f"{first + place}"), *preview(batch, i), Preview(origin)])
        first += generation.rows
    return Sample(["Row", *map(visible, names), "From"], rows)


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
        return Preview(visible(text, MAX_CHARACTERS), f"{len(ids):,} tokens")

    return as_text
