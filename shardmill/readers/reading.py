"""What goes into a reader, and what comes out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from shardmill.formats.sources_lock import Piece
from shardmill.params.options import Format, Options
from shardmill.readers.bookmark import Excerpt

# Field metadata by which a reader tells what the Arrow type alone does not.
TYPE = b"shardmill.type"  # b"label", b"image", b"audio", b"bytes" or b"json"
SHAPE = b"shardmill.shape"  # a JSON list: the shape of a tensor stored as a flat fixed-size list
UNTYPED = b"shardmill.untyped"  # cells that may be numbers; the value is the decimal mark
CLASSES = b"shardmill.classes"  # a JSON list: names for an integer label's values
MERGED = b"shardmill.merged"  # present if the column's one type changes some object in it
NAMELESS = b"shardmill.nameless"  # present if a header leaves it blank, as pandas does its index
NUMBERING = b"shardmill.numbering"  # a JSON object: the number that stands for each class in lists

MISSING_NUMBERS = ("NA", "N/A", "null", "NULL", "None")  # in a column that is declared as numbers


@dataclass(frozen=True)
class Source:
    """One file, or the few files that give rows only together.

    `name` is its path below its entry, and `files` holds each file's name in the lock. `join` says
    how several belong together: row by row, as the parts of one row called `key`, or as a table and
    the media that it names. `roles` gives each file's column. `has_partner` marks rows that get
    their other columns from another file.

    `piece` is set for a stretch of a growing file, which is stored after a copy of the file's first
    lines, its lead.
    """

    name: str
    files: tuple[str, ...]
    format: Format | None
    options: Options
    roles: Mapping[str, str] = field(default_factory=dict)
    split: str = "train"
    join: Literal["position", "sample", "table"] | None = None
    key: str = ""
    has_partner: bool = False
    piece: Piece | None = None

    @property
    def first_line(self) -> int:
        """The first line that gives a row. An earlier piece has given those of the lead."""
        return self.piece.line if self.piece else 1

    @property
    def lead_line(self) -> int:
        """The number for the first line that is stored, so that the rows get their own."""
        return self.piece.line - self.piece.lead_lines if self.piece else 1


@dataclass(frozen=True)
class Reading:
    """A reader's arguments: the source, and what reading it takes on this machine."""

    source: Source
    paths: Mapping[str, Path]
    declared: Mapping[str, str]  # column name to declared type
    chunk_bytes: int
    scratch: Path  # may not exist yet; the caller removes it
    excerpt: Excerpt | None = None  # only of a source that is one plain file
    outer_members: tuple[str, ...] = ()  # options.members, once an archive has applied it


@dataclass(frozen=True)
class Chunk:
    """Rows in their source's order. `place(i)` names row i, as in "a.csv, line 7".

    `member` is the file in an archive that they are from, unless each file is a row. After row
    steps, `records` has for each row the position of the record that it was made from.
    """

    rows: pa.RecordBatch
    place: Callable[[int], str]
    member: str = ""
    records: np.ndarray | None = None


@dataclass(frozen=True)
class BadRecord:
    """A record that gives no row. `reason` never quotes it: see `base.causes`."""

    place: str
    reason: str


def batch_of(columns: Sequence[tuple[pa.Field, pa.Array]]) -> pa.RecordBatch:
    schema = pa.schema([field for field, _ in columns])
    return pa.RecordBatch.from_arrays([values for _, values in columns], schema=schema)


def numbered_chunk(rows: pa.RecordBatch, place: str, rows_before: int) -> Chunk:
    """Returns a chunk of a file that has no lines, with its rows named by number from 1."""
    return Chunk(rows, lambda row: f"{place}, row {rows_before + row + 1}")
