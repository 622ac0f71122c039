"""The index stage's one step: reading the lengths of a few shards' sequences."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import Error
from shardmill.formats.blocks import checksum, decode_block
from shardmill.jobs.exchange import Exchange


@dataclass(frozen=True)
class SharedShard:
    """A shard that a job reads from the exchange under `key`, with its part of the block table."""

    path: str
    key: str
    blocks: np.ndarray


@dataclass(frozen=True)
class Measuring:
    """A job that reads the lengths of some shards' sequences.

    It leaves each column's lengths under `key(position)`, in the `type_for` their greatest.
    """

    exchange: Exchange
    shards: tuple[SharedShard, ...]
    schema: pa.Schema
    columns: tuple[str, ...]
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
        table = _read(job, shard)
        for name, found in zip(job.columns, by_column, strict=True):
            found.append(_lengths(table, name))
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


def _read(job: Measuring, shard: SharedShard) -> pa.Table:
    with job.exchange.reading(shard.key) as path, pa.memory_map(str(path)) as file:
        content = file.read_buffer()
    blocks = []
    for offset, size, expected in shard.blocks[["offset", "size", "checksum"]].tolist():
        message = content[offset : offset + size]
        if checksum(message) != expected:
            raise Error(
                f"{shard.path} is damaged (the block at byte {offset} fails its checksum). "
                "Run `shardmill verify --repair`, or `dvc repro --force reshuffle`."
            )
        blocks.append(decode_block(message, job.schema))
    return pa.Table.from_batches(blocks, job.schema)


def _lengths(table: pa.Table, name: str) -> np.ndarray:
    # A generation from before the column appeared reads it as nulls, which are empty.
    if name not in table.column_names or table[name].null_count == len(table):
        return np.zeros(len(table), "<u4")
    return pc.list_value_length(table[name]).fill_null(0).to_numpy().astype("<u4")
