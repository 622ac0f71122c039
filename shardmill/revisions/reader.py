"""Reading one split of a revision, block by block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error, suggest
from shardmill.compute.unify import conform
from shardmill.formats.blocks import decode_block, decode_blocks
from shardmill.formats.manifest import (
    ORIGIN,
    POSITION_BITS,
    File,
    Manifest,
    SourceList,
    SourceRecord,
)
from shardmill.revisions.objects import Objects
from shardmill.revisions.streaming import BlockSpan

# Gives so many bytes to read blocks into.
Room = Callable[[int], memoryview]


@dataclass(frozen=True)
class Origin:
    """Where a row came from. `position` counts that source's rows from 0."""

    source: str
    position: int

    def __str__(self) -> str:
        return f"{self.source}, position {self.position}"


class SplitReader:
    """Reads and checks the blocks of one split. It is picklable, thread-safe and fork-safe.

    In every method, `g` is a position in `generations`.
    """

    def __init__(self, manifest: Manifest, split: str, objects: Objects) -> None:
        self.manifest = manifest
        self.split = split
        self.generations = manifest.splits[split].generations
        self._objects = objects
        self._tables: dict[int, tuple[np.ndarray, pa.Schema]] = {}
        self._sources: dict[int, tuple[SourceRecord, ...]] = {}

    @cached_property
    def is_remote(self) -> bool:
        """Whether any shard has to be streamed."""
        return not all(map(self._objects.is_local, self.manifest.splits[self.split].shards))

    @property
    def has_streamed(self) -> bool:
        """Whether any block so far has come from the remote or from the streaming cache."""
        return self._objects.has_streamed

    def path(self, file: File) -> Path:
        """Returns a checked file's path. Open it soon, as the cache may evict a fetched file."""
        return self._objects.path(file)

    def unchecked_path(self, file: File) -> Path:
        """Returns the path of a file that holds its own checksums, without hashing it."""
        return self._objects.unchecked_path(file)

    def read(self, file: File) -> bytes:
        return self._objects.read(file.md5, file.path)

    def blocks(self, g: int) -> np.ndarray:
        """Returns a generation's block table."""
        return self._table(g)[0]

    def is_as_stored(self, g: int, wanted: pa.Schema) -> bool:
        """Whether blocks are uncompressed, and have only wanted columns and single numbers."""
        table, schema = self._table(g)
        types = dict(zip(wanted.names, wanted.types, strict=True))
        return bool((table["size"][:1] == table["decoded_size"][:1]).all()) and all(
            types[name] == stored if name in types else pa.types.is_primitive(stored)
            for name, stored in zip(schema.names, schema.types, strict=True)
        )

    def prefetch(self, g: int, ids: np.ndarray) -> None:
        """Asks the system to bring local blocks into its own cache, and does not wait for them."""
        self._objects.prefetch(self._spans(g, ids))

    def read_blocks(
        self,
        g: int,
        ids: Sequence[int] | np.ndarray,
        columns: Sequence[str] | None = None,
        room: Room | None = None,
    ) -> list[pa.RecordBatch]:
        """Reads checked blocks in the order asked, with the revision's types and ORIGIN last.

        They are read into the memory that `room` gives. Without it, local blocks are mapped.
        """
        known = self.manifest.columns
        if unknown := [name for name in columns or () if name not in known]:
            raise Error(f"The data has no column {unknown[0]!r}. {suggest(unknown[0], known)}")
        wanted = known if columns is None else {name: known[name] for name in columns}
        table, schema = self._table(g)
        ids = np.asarray(ids, np.int64)
        spans = self._spans(g, ids, room)
        names = [*wanted, ORIGIN]
        types = dict(zip(schema.names, schema.types, strict=True))
        is_current = all(types.get(name) == column.arrow_type for name, column in wanted.items())
        is_whole = schema.names == names
        batches = []
        messages = self._objects.read_spans(spans)
        for span, rows, message in zip(spans, table["rows"][ids].tolist(), messages, strict=True):
            try:
                batch = decode_block(message, schema)
                if not is_current:
                    batch = conform(batch, wanted)
                elif not is_whole:
                    batch = batch.select(names)
            except (pa.ArrowException, OSError, EOFError, ValueError, TypeError) as error:
                raise _inconsistent(span.file, str(error)) from None
            if batch.num_rows != rows:
                raise _inconsistent(span.file, f"a block has {batch.num_rows} rows, not {rows}")
            batches.append(batch)
        return batches

    def sources(self, g: int) -> tuple[SourceRecord, ...]:
        if g not in self._sources:
            file = self.generations[g].sources
            self._sources[g] = SourceList.from_bytes(self.read(file), file.path).sources
        return self._sources[g]

    def origin(self, g: int, origin_value: int) -> Origin:
        """Returns the source and position that a value of the ORIGIN column stands for."""
        number, position = divmod(int(origin_value), 1 << POSITION_BITS)
        if number >= len(self.sources(g)):
            raise _inconsistent(self.generations[g].sources, f"it has no source {number}")
        return Origin(self.sources(g)[number].name, position)

    def _spans(self, g: int, ids: np.ndarray, room: Room | None = None) -> list[BlockSpan]:
        shards, blocks = self.generations[g].shards, self.blocks(g)[ids]
        free = room(int(blocks["size"].sum())) if room else None
        spans = []
        for shard, _, offset, size, _, checksum in blocks.tolist():
            place, free = (None, None) if free is None else (free[:size], free[size:])
            spans.append(BlockSpan(shards[shard], offset, size, checksum, place))
        return spans

    def _table(self, g: int) -> tuple[np.ndarray, pa.Schema]:
        if g not in self._tables:
            generation = self.generations[g]
            table, schema = decode_blocks(self.read(generation.blocks), generation.blocks.path)
            if (rows := int(table["rows"].sum(dtype=np.int64))) != generation.rows:
                raise _inconsistent(generation.blocks, f"it has {rows} rows, not {generation.rows}")
            sizes = np.array([min(shard.size, 2**63) for shard in generation.shards], np.uint64)
            if len(table) and (
                ORIGIN not in schema.names
                or table["shard"].max() >= len(sizes)
                or (table["size"] > (room := sizes[table["shard"]])).any()
                or (table["offset"] > room - table["size"]).any()
            ):
                raise _inconsistent(generation.blocks, "its blocks are not in these shards")
            self._tables[g] = table, schema
        return self._tables[g]


def _inconsistent(file: File, cause: str) -> Error:
    return Error(f"{file.path} disagrees with the manifest ({cause}). {Manifest.REMEDY}")
