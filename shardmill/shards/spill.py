"""Spill files: runs of rows sorted by key, in checksummed pieces that can be read by key range."""

import base64
import struct
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.running.exchange import Exchange
from shardmill.shards.order import Order, sort_by_key
from shardmill.shards.take import taker
from shardmill.stored.blocks import checksum
from shardmill.stored.manifest import ORIGIN

_HEAD = struct.Struct("<QQ")  # a piece's size and checksum
SORTING_BYTES_PER_ROW = 24


class DamagedSpill(Error):
    """The step that wrote the spill has been forgotten, so running it again mends this."""


@dataclass
class Run:
    """Rows in the order of their keys, once those are rounded down to a multiple of `grain`.

    `file` is a key in the exchange. Piece i starts at `offsets[i]` with the key `starts[i]`.
    """

    file: str
    split: str
    schema: str
    grain: int
    offsets: list[int]
    starts: list[int] = field(default_factory=list)
    rows: int = 0

    @property
    def size(self) -> int:
        return self.offsets[-1] - self.offsets[0]

    @property
    def memory(self) -> int:
        return self.size + self.rows * SORTING_BYTES_PER_ROW

    @property
    def piece_size(self) -> int:
        return self.memory // len(self.starts)


@dataclass(frozen=True)
class KeyRange:
    """Keys from `low` up to `high`, and the (file, schema, offset, size) extents that hold them."""

    low: int
    high: int
    extents: tuple[tuple[str, str, int, int], ...]


def start_run(out: BinaryIO, file: str, split: str, schema: pa.Schema, grain: int) -> Run:
    return Run(file, split, base64.b64encode(schema.serialize()).decode(), grain, [out.tell()])


def extend_run(
    out: BinaryIO, run: Run, rows: pa.RecordBatch, keys: np.ndarray, order: np.ndarray, piece: int
) -> None:
    """Append the rows at `order`, in pieces of about `piece` bytes."""
    take = taker(rows)
    step = max(piece * len(keys) // (rows.nbytes + len(keys) * SORTING_BYTES_PER_ROW), 1)
    for start in range(0, len(order), step):
        message = take(order[start : start + step]).serialize()
        out.write(_HEAD.pack(message.size, checksum(message)))
        out.write(message)
        run.starts.append(int(keys[order[start]]) // run.grain * run.grain)
        run.offsets.append(run.offsets[-1] + _HEAD.size + message.size)
    run.rows += len(order)


def divide(runs: Sequence[Run], low: int, high: int, memory: int) -> list[KeyRange]:
    """Cut the keys from `low` to `high` into ranges that each fit in `memory`."""
    count = max(-(-sum(run.memory for run in runs) * (high - low) // (memory * 2**64)), 1)
    ranges = []
    for part in range(count):
        start, stop = (low + (high - low) * n // count for n in (part, part + 1))
        extents = []
        for run in runs:
            first = max(bisect_left(run.starts, start - start % run.grain) - 1, 0)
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
    pieces: dict[str, list[pa.RecordBatch]] = {}
    for extent in span.extents:
        pieces.setdefault(extent[1], []).extend(_read_extent(exchange, *extent))
    if not pieces:
        return None
    parts = [finish(pa.concat_batches(pieces.pop(schema))) for schema in list(pieces)]
    rows = parts[0] if len(parts) == 1 else pa.concat_batches(parts)
    del parts
    keys = order.keys(rows)
    by_key = sort_by_key(keys, rows.column(ORIGIN).to_numpy())
    before = np.count_nonzero(keys < np.uint64(span.low))
    return rows, keys, by_key[before : np.count_nonzero(keys <= np.uint64(span.high - 1))]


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
        yield pa.ipc.read_record_batch(content[start:place], arrow_schema)
