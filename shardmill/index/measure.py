"""The index stage's one step: reading the lengths of a few shards' rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import Error
from shardmill.compute.recordings import sample_counts
from shardmill.formats.blocks import checksum, decode_block
from shardmill.formats.manifest import Column
from shardmill.jobs.exchange import Exchange

_SPAN_BYTES = 4_000_000


@dataclass(frozen=True)
class SharedShard:
    """A shard that a job reads from the exchange under `key`, with its part of the block table."""

    path: str
    key: str
    blocks: np.ndarray


@dataclass(frozen=True)
class Measuring:
    """A job that reads the lengths of some shards' rows.

    It leaves each column's lengths under `key(position)`, in the `type_for` their greatest.
    """

    exchange: Exchange
    shards: tuple[SharedShard, ...]
    schema: pa.Schema
    columns: dict[str, Column]
    folder: str

    @property
    def label(self) -> str:
        return self.shards[0].path

    def key(self, position: int) -> str:
        return f"{self.folder}/{position}"


def measure(job: Measuring) -> list[int]:
    """Runs the job, and returns each column's greatest length."""
    by_column: list[list[np.ndarray]] = [[] for _ in job.columns]
    for shard in job.shards:
        for table in _tables(job, shard):
            for (name, column), found in zip(job.columns.items(), by_column, strict=True):
                found.append(_lengths(table, name, column))
    longest = []
    for position, found in enumerate(by_column):
        lengths = np.concatenate(found)
        longest.append(int(lengths.max(initial=0)))
        with job.exchange.writing(job.key(position)) as path:
            path.write_bytes(lengths.astype(type_for(longest[-1]), copy=False).data)
    return longest


def type_for(longest: int) -> np.dtype:
    """Returns the narrowest type, as a cluster sends every row's length to the driving machine."""
    return np.min_scalar_type(longest).newbyteorder("<")


def _tables(job: Measuring, shard: SharedShard) -> Iterator[pa.Table]:
    """A shard's rows, some blocks at a time. Read by range, a remote shard needs no local copy."""
    blocks = shard.blocks[["offset", "size", "checksum"]].tolist()
    for _, span in groupby(blocks, lambda block: block[0] // _SPAN_BYTES):
        offsets, sizes, checksums = zip(*span, strict=True)
        start = offsets[0]
        content = job.exchange.read(shard.key, start, offsets[-1] + sizes[-1] - start)
        batches = []
        for offset, size, expected in zip(offsets, sizes, checksums, strict=True):
            message = content[offset - start : offset - start + size]
            if checksum(message) != expected:
                message = _read_again(job, shard, offset, size, expected)
            batches.append(decode_block(message, job.schema))
        yield pa.Table.from_batches(batches, job.schema)


def _read_again(
    job: Measuring, shard: SharedShard, offset: int, size: int, expected: int
) -> pa.Buffer:
    """Read a block that failed its checksum, and may have been damaged only on its way."""
    message = job.exchange.read(shard.key, offset, size)
    if checksum(message) != expected:
        raise Error(
            f"{shard.path} is damaged (the block at byte {offset} fails its checksum). "
            "Run `shardmill verify --repair`, or `dvc repro --force reshuffle`."
        )
    return message


def _lengths(table: pa.Table, name: str, column: Column) -> np.ndarray:
    if column.type == "number":
        return _given_lengths(table, name)
    # A generation from before the column appeared reads it as nulls, which are empty.
    if name not in table.column_names or table[name].null_count == len(table):
        return np.zeros(len(table), "<u4")
    if column.sample_rate:
        return sample_counts(table[name], column.sample_rate).astype("<u4")
    return pc.list_value_length(table[name]).fill_null(0).to_numpy().astype("<u4")


def _given_lengths(table: pa.Table, name: str) -> np.ndarray:
    """Take a column's numbers for lengths. A null is refused, as its row could be of any length."""
    if name not in table.column_names or table[name].null_count:
        raise Error(
            f"index.length names {name!r}, which some rows lack. Give columns.{name}.missing, or "
            f"leave those rows out with rows.where."
        )
    numbers = table[name].to_numpy()
    if ((numbers < 0) | (numbers >= 2**31)).any():
        raise Error(
            f"index.length names {name!r}, but not all its numbers lie from 0 to {2**31 - 1:,}. "
            "Correct them with rows.map, or leave those rows out with rows.where."
        )
    return numbers.astype("<u4")
