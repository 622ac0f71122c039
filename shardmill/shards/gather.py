"""Pass two: read key ranges from the runs, sort them, and write shards."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa

from shardmill.columns.schema import Schema
from shardmill.compute.lists import items_of
from shardmill.compute.sorting import KEY_SPACE
from shardmill.compute.take import taker
from shardmill.formats.dvc_files import md5_of_file
from shardmill.formats.manifest import ORIGIN
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.records import load_record, save_record
from shardmill.shards.order import Order
from shardmill.shards.spill import SOURCE_ORIGIN, KeyRange, joined, read_range
from shardmill.shards.writer import WrittenShard, write_shard


@dataclass(frozen=True)
class Layout:
    """How a generation's rows are cut. Shard i holds the i-th equal part of the key space."""

    shards: int
    block_rows: int
    compression: str | None

    def first_key(self, shard: int) -> int:
        return KEY_SPACE * shard // self.shards


@dataclass(frozen=True)
class GatherJob:
    """`dropped` is the key of a file of sorted origins to leave out.

    The shards go to the exchange if they are to be collected, and to its remote if it has one.
    """

    label: str
    folder: str
    exchange: Exchange
    shards: range
    ranges: list[KeyRange]
    layout: Layout
    schema: Schema
    arrow_schema: pa.Schema
    order: Order
    dropped: str | None
    is_collected: bool = True

    def key_of(self, shard: int) -> str:
        return f"{self.folder}/{shard:05}.arrow"


@dataclass
class Gathered:
    """The shards that a job wrote, by number. One that would have no rows is not written."""

    shards: dict[int, WrittenShard] = field(default_factory=dict)
    class_counts: dict[str, list[int]] = field(default_factory=dict)


def gather(job: GatherJob) -> Gathered:
    exchange, record = job.exchange, f"{job.folder}/{job.shards[0]}-{job.shards[-1]}.json"
    done = load_record(exchange, record, Gathered)
    if done and all(_is_whole(job, number, shard) for number, shard in done.shards.items()):
        return done
    result = Gathered()
    with ExitStack() as stack:
        dropped = None
        if job.dropped:
            dropped = np.memmap(stack.enter_context(exchange.reading(job.dropped)), np.uint64, "r")
        rows = _SortedRows(job, dropped)
        for number in job.shards:
            blocks = rows.blocks_below(job.layout.first_key(number + 1))
            if (first := next(blocks, None)) is not None:
                result.shards[number] = _write(job, number, chain([first], blocks))
    result.class_counts = {name: counts.tolist() for name, counts in rows.class_counts.items()}
    save_record(exchange, record, result)
    return result


def _write(job: GatherJob, number: int, blocks: Iterator[pa.RecordBatch]) -> WrittenShard:
    exchange, key = job.exchange, job.key_of(number)
    with exchange.writing(key) if job.is_collected else exchange.scratch_file() as path:
        shard = write_shard(path, job.arrow_schema, blocks, job.layout.compression)
        exchange.send(path, shard.md5)
    return shard


def _is_whole(job: GatherJob, number: int, shard: WrittenShard) -> bool:
    if not job.is_collected:
        return job.exchange.has_sent(shard.md5)
    if not job.exchange.exists(job.key_of(number)):
        return False
    with job.exchange.reading(job.key_of(number)) as path:
        return md5_of_file(path) == shard.md5


class _SortedRows:
    """A job's rows in key order, one key range in memory at a time."""

    def __init__(self, job: GatherJob, dropped: np.ndarray | None) -> None:
        self._job, self._dropped = job, dropped
        self._ranges = iter(job.ranges)
        self._high = job.ranges[0].low
        self._take: Callable[[np.ndarray], pa.RecordBatch] | None = None
        self._order = self._keys = np.empty(0, np.int64)
        self.class_counts = {n: np.zeros(len(c), np.int64) for n, c in job.schema.classes.items()}

    def blocks_below(self, key: int) -> Iterator[pa.RecordBatch]:
        """The next rows with keys below `key`, in whole blocks but for the last.

        Each block comes from a take of its own. A slice would carry its neighbours' bytes as
        padding, and so depend on where the key ranges were cut.
        """
        size, parts, held = self._job.layout.block_rows, [], 0
        while True:
            count = len(self._order)
            if key < self._high:
                count = bisect_left(self._order, key, key=lambda row: int(self._keys[row]))
            ready, self._order = self._order[:count], self._order[count:]
            while len(ready) and self._take:
                parts.append(self._take(ready[: size - held]))
                ready = ready[size - held :]
                held += parts[-1].num_rows
                if held == size:
                    yield _block(parts)
                    parts, held = [], 0
            if key <= self._high:
                break
            del ready
            self._load(next(self._ranges))
        if parts:
            yield _block(parts)

    def _load(self, span: KeyRange) -> None:
        job = self._job
        self._high = span.high
        self._take = None  # frees the last range before the next is read
        self._order = self._keys = np.empty(0, np.int64)
        if not (found := read_range(job.exchange, span, job.order, self._finish)):
            return
        rows, self._keys, order = found
        if self._dropped is not None:
            origins = rows.column(ORIGIN).to_numpy()[order]
            places = self._dropped.searchsorted(origins).clip(max=len(self._dropped) - 1)
            order = order[self._dropped[places] != origins]
        wanted = np.zeros(rows.num_rows, bool)
        wanted[order] = True
        for name, counts in self.class_counts.items():
            labels = items_of(rows.column(name).filter(wanted)).drop_null().to_numpy()
            counts += np.bincount(labels[labels >= 0], minlength=len(counts))
        self._order = order
        if SOURCE_ORIGIN in rows.schema.names:
            rows = rows.drop_columns([ORIGIN])
        self._take = taker(pa.RecordBatch.from_arrays(rows.columns, schema=job.arrow_schema))

    def _finish(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        finished = self._job.schema.finish(rows)
        if SOURCE_ORIGIN in rows.schema.names:
            return finished.append_column(SOURCE_ORIGIN, rows.column(SOURCE_ORIGIN))
        return finished


def _block(parts: list[pa.RecordBatch]) -> pa.RecordBatch:
    if len(parts) == 1:
        return parts[0]
    rows = joined(parts)
    return taker(rows)(np.arange(rows.num_rows))
