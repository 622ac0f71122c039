"""One table saved in two formats, such as a.csv beside a.parquet.

Their bytes differ, so their first rows decide.
"""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations

import pyarrow as pa

from shardmill.base.errors import Error, TransientError
from shardmill.base.remarks import collecting, warn
from shardmill.readers.column_names import fold
from shardmill.readers.dispatch import read_file
from shardmill.readers.layouts.file_set import KEEP_EVERY_FILE, FileSet, nfc
from shardmill.readers.layouts.kinds import without_compression
from shardmill.readers.reading import Chunk, Reading

# Of two copies the earlier kind is read, since it says more about its types.
_KINDS = ("parquet", "arrow", "jsonl", "json", "xlsx", "csv", "tsv")
_MOST_ROWS, _MOST_BYTES, _CHUNK_BYTES = 10_000, 8_000_000, 1 << 18
_WORDS = {"": None, "nan": None, "true": True, "false": False}
_EXACT_TYPES = (pa.types.is_string, pa.types.is_large_string, pa.types.is_integer)


@dataclass
class _Start:
    """A table's first rows, by folded column name.

    `inexact` names the columns, such as times and floats, whose values each format spells its way.
    """

    rows: list[dict[str, object]] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    inexact: set[str] = field(default_factory=set)
    is_whole: bool = True

    def add(self, batch: pa.RecordBatch) -> None:
        names = list(map(fold, batch.schema.names))
        self.names.update(names)
        for name, type in zip(names, batch.schema.types, strict=True):
            if not any(is_exact(type) for is_exact in _EXACT_TYPES):
                self.inexact.add(name)
        columns = (map(_comparable, column.to_pylist()) for column in batch.columns)
        self.rows += (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))

    def counts(self, names: set[str]) -> Counter[tuple[object, ...]]:
        in_order = sorted(names)
        return Counter(tuple(map(row.get, in_order)) for row in self.rows)


def without_conversions(files: FileSet, names: list[str]) -> list[str]:
    """Leaves out each table that has the very rows of a namesake. A likely copy is refused."""
    copies: set[str] = set()
    for kept, other in _namesakes(files, names):
        if copies.isdisjoint((kept, other)) and _is_conversion(files, kept, other):
            copies.add(other)
            said = f"{files.place(other)} has the rows of {files.place(kept)}, and is passed over."
            warn("copies", f"{said} {KEEP_EVERY_FILE}")
    return [name for name in names if name not in copies]


def _namesakes(files: FileSet, names: list[str]) -> Iterator[tuple[str, str]]:
    """Pairs of one name and two formats, side by side or as in csv/a.csv and parquet/a.parquet."""
    tables = {name: kind for name in names if (kind := files.kind(name)) in _KINDS}
    if len(set(tables.values())) < 2:
        return
    by_stem = defaultdict(list)
    for name in sorted(filter(files.can_open, tables), key=lambda n: _KINDS.index(str(tables[n]))):
        stem = posixpath.splitext(nfc(without_compression(name)).lower())[0]
        # A folder that is named for a format tells no table from another.
        *folders, base = stem.split("/")
        own = (folder for folder in folders if folder.removesuffix("s") not in _KINDS)
        by_stem[*own, base].append(name)
    for group in by_stem.values():
        yield from ((a, b) for a, b in combinations(group, 2) if tables[a] != tables[b])


def _is_conversion(files: FileSet, kept: str, other: str) -> bool:
    """Whether two tables surely have the same rows. It is an error if they may well have."""
    first, second = _start_of(files, kept), _start_of(files, other)
    if not (shared := first.names & second.names):
        return False
    is_whole = first.is_whole and second.is_whole and first.names == second.names
    if is_whole and first.counts(shared) == second.counts(shared):
        return True
    compared = shared - first.inexact - second.inexact or shared
    alike = (first.counts(compared) & second.counts(compared)).total()
    if 2 * alike > min(len(first.rows), len(second.rows)):
        raise Error(
            f"{files.place(other)} and {files.place(kept)} have one name and begin with mostly the "
            "same rows, so one seems to be converted from the other, and its rows would come "
            "twice. Choose one, with a glob in `url` or with options.members. To read both, set "
            "`layout: plain` in options."
        )
    return False


def _start_of(files: FileSet, name: str) -> _Start:
    start, size = _Start(), 0
    reading = Reading(files.source(name, has_partner=True), {}, {}, _CHUNK_BYTES, files.scratch)
    try:
        with collecting():  # the build reads the file again, and says then what there is to say
            for number, item in enumerate(read_file(files.files[name], reading, 0)):
                if max(number, len(start.rows)) > _MOST_ROWS or size > _MOST_BYTES:
                    start.is_whole = False
                    break
                if isinstance(item, Chunk):
                    start.add(item.rows[:_MOST_ROWS])
                    size += item.rows.nbytes
                start.is_whole &= isinstance(item, Chunk) and len(item.rows) <= _MOST_ROWS
    except TransientError:
        raise
    except (Error, ValueError, OverflowError):  # Python has no value for some of Arrow's
        start.is_whole = False
    return start


def _comparable(value: object) -> object:
    """A value in a form that equals its cell in a CSV file."""
    if value is None or (text := str(value).strip()).lower() in _WORDS:
        return value if value is None else _WORDS[text.lower()]
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text
