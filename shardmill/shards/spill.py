"""Spill files: runs of rows sorted by key, in checksummed pages that can be read by key range."""

import base64
import struct
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.compute.lists import array_count
from shardmill.compute.sorting import sort_by_key
from shardmill.compute.take import taker
from shardmill.formats.blocks import checksum
from shardmill.formats.manifest import ORIGIN
from shardmill.jobs.exchange import Exchange
from shardmill.shards.order import Order

_HEAD = struct.Struct("<QQ")  # a page's size and checksum
SORTING_BYTES_PER_ROW = 24
# About what Arrow keeps for each array of a batch, beside its values.
BYTES_PER_ARRAY = 300
_MOST_PARTS = 8
_HUGE_BYTES = 32_000_000

# A column of spills after row steps. There ORIGIN numbers the steps' rows, so that each has its own
# place in the shuffle and in dedup, and this holds the origin that is stored.
SOURCE_ORIGIN = "__source_origin"


class DamagedSpill(Error):
    """A spill failed its checksum. Its job has been forgotten, so running again mends this."""


@dataclass
class Run:
    """A sorted run of an external sort, stored as pages of rows.

    The rows are in the order of their keys, once those are rounded down to a multiple of `grain`.
    `file` is a key in the exchange. Page i starts at `offsets[i]`, and its rounded keys run from
    `starts[i]` to `stops[i]`. Each page has `arrays` arrays.
    """

    file: str
    split: str
    schema: str
    grain: int
    arrays: int
    offsets: list[int]
    starts: list[int] = field(default_factory=list)
    stops: list[int] = field(default_factory=list)
    rows: int = 0

    @property
    def size(self) -> int:
        return self.offsets[-1] - self.offsets[0]

    @property
    def memory(self) -> int:
        """About the bytes that it takes to hold and sort the whole run."""
        overhead = len(self.starts) * self.arrays * BYTES_PER_ARRAY
        return self.size + self.rows * SORTING_BYTES_PER_ROW + overhead

    @property
    def page_size(self) -> int:
        return self.memory // len(self.starts)


@dataclass(frozen=True)
class KeyRange:
    """The keys from `low` up to `high`, and the (file, schema, offset, size) extents with them."""

    low: int
    high: int
    extents: tuple[tuple[str, str, int, int], ...]


def start_run(out: BinaryIO, file: str, split: str, schema: pa.Schema, grain: int) -> Run:
    encoded = base64.b64encode(schema.serialize()).decode()
    return Run(file, split, encoded, grain, array_count(schema.types), [out.tell()])


def extend_run(
    out: BinaryIO,
    run: Run,
    rows: pa.RecordBatch,
    keys: np.ndarray,
    order: np.ndarray,
    page_bytes: int,
) -> None:
    """Append the rows at `order`, in pages of about `page_bytes`."""
    take, page_bytes = taker(rows), max(page_bytes, run.arrays * BYTES_PER_ARRAY)
    step = max(page_bytes * len(keys) // (rows.nbytes + len(keys) * SORTING_BYTES_PER_ROW), 1)
    for start in range(0, len(order), step):
        own = order[start : start + step]
        taken = rows.slice(own[0], 1) if len(own) == 1 else take(own)
        _release_beside(pa.ipc.get_record_batch_size(taken))
        message = taken.serialize()
        out.write(_HEAD.pack(message.size, checksum(message)))
        out.write(message)
        run.starts.append(int(keys[own[0]]) // run.grain * run.grain)
        run.stops.append(int(keys[own[-1]]) // run.grain * run.grain)
        run.offsets.append(run.offsets[-1] + _HEAD.size + message.size)
    run.rows += len(order)


def divide(
    runs: Sequence[Run], low: int, high: int, memory: int, row_bytes: int = 0
) -> list[KeyRange]:
    """Divide the keys from `low` to `high` into ranges that each fit in `memory`.

    `row_bytes` is the least that a row takes once it has the columns of all the others.
    """
    total = sum(max(run.memory, run.rows * row_bytes) for run in runs)
    count = max(-(-total * (high - low) // (memory * 2**64)), 1)
    ranges = []
    for part in range(count):
        start, stop = (low + (high - low) * n // count for n in (part, part + 1))
        extents = []
        for run in runs:
            first = bisect_left(run.stops, start - start % run.grain)
            if (last := bisect_left(run.starts, stop)) > first:
                size = run.offsets[last] - run.offsets[first]
                extents.append((run.file, run.schema, run.offsets[first], size))
        ranges.append(KeyRange(start, stop, tuple(extents)))
    return ranges


def read_range(
    exchange: Exchange,
    span: KeyRange,
    order: Order,
    finish: Callable[[pa.RecordBatch], pa.RecordBatch],
) -> tuple[pa.RecordBatch, np.ndarray, np.ndarray] | None:
    """Rows, their keys, and the indices in key order of those that are within the range."""
    by_schema: dict[str, list[tuple[str, str, int, int]]] = {}
    for extent in span.extents:
        by_schema.setdefault(extent[1], []).append(extent)
    if not by_schema:
        return None
    parts, bounds = [], np.array([span.low, span.high - 1], np.uint64)
    for extents in by_schema.values():
        rows = joined([page for extent in extents for page in _read_extent(exchange, *extent)])
        if len(by_schema) > 1:  # finishing may widen them, so first leave out the neighbours' rows
            keys = order.keys(rows)
            rows = rows.filter((keys >= bounds[0]) & (keys <= bounds[1]))
        parts.append(finish(rows))
        if len(parts) > _MOST_PARTS:
            parts = [joined(parts)]
    rows = joined(parts)
    keys = order.keys(rows)
    by_key = sort_by_key(keys, rows.column(ORIGIN).to_numpy())
    before = np.count_nonzero(keys < np.uint64(span.low))
    return rows, keys, by_key[before : np.count_nonzero(keys <= np.uint64(span.high - 1))]


def _release_beside(size: int) -> None:
    """Give back the freed memory that Arrow keeps, which beside a huge record is too much."""
    if size > _HUGE_BYTES:
        pa.default_memory_pool().release_unused()


def joined(parts: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Join batches into one, and empty the list so that their memory is freed."""
    rows = parts[0] if len(parts) == 1 else pa.concat_batches(parts)
    parts.clear()
    return rows


def _read_extent(
    exchange: Exchange, file: str, schema: str, offset: int, size: int
) -> Iterator[pa.RecordBatch]:
    arrow_schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(schema)))
    content, place = exchange.read(file, offset, size), 0
    while place < size:
        start = place + _HEAD.size
        length, expected = _HEAD.unpack_from(content, place) if start <= content.size else (size, 0)
        place = start + length
        if place > content.size or checksum(content[start:place]) != expected:
            exchange.remove(f"{file}.json")
            raise DamagedSpill(
                f"The spill file {file} changed on disk. If this repeats, check the disk."
            )
        _release_beside(length)
        yield pa.ipc.read_record_batch(content[start:place], arrow_schema)
