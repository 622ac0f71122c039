"""Reading some of a generation's rows, from the blocks that hold them and no others."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardmill.revisions.reader import SplitReader

# A few chosen rows can lie in any amount of data, so blocks are read this much at a time.
_BYTES_AT_ONCE = 32_000_000


def read_rows(
    reader: SplitReader, g: int, positions: np.ndarray | None, columns: Sequence[str] | None = None
) -> Iterator[list[pa.RecordBatch]]:
    """The rows at ascending `positions` of generation `g`, or all of them, some at a time."""
    table = reader.blocks(g)
    if positions is None:
        return (reader.read_blocks(g, some, columns) for some in _lots(table["decoded_size"]))
    runs = np.split(positions, np.searchsorted(positions, table["rows"].cumsum(dtype=np.int64)))
    lots = read_runs(reader, g, [run for run in runs if len(run)], columns)
    return ([blocks.take(places)] for blocks, places, _ in lots)


def read_runs(
    reader: SplitReader, g: int, runs: Sequence[np.ndarray], columns: Sequence[str] | None
) -> Iterator[tuple[pa.RecordBatch, np.ndarray, list[int]]]:
    """For some runs at a time: their blocks joined, their rows' places there, and their sizes.

    A run's positions lie in one block. Joining costs a copy, but less than a take from each would.
    """
    table = reader.blocks(g)
    ends = table["rows"].cumsum(dtype=np.int64)
    blocks = np.searchsorted(ends, [run[0] for run in runs], "right")
    for lot in _lots(table["decoded_size"][blocks]):
        ids, nth = np.unique(blocks[lot], return_inverse=True)
        joined = pa.concat_batches(reader.read_blocks(g, ids.tolist(), columns))
        shifts = table["rows"][ids].cumsum(dtype=np.int64) - ends[ids]
        some = [runs[run] for run in lot.tolist()]
        sizes = list(map(len, some))
        yield joined, np.concatenate(some) + shifts[nth].repeat(sizes), sizes


def _lots(sizes: np.ndarray) -> list[np.ndarray]:
    lot = (sizes.cumsum() - sizes) // _BYTES_AT_ONCE
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(lot)) + 1) if len(sizes) else []
