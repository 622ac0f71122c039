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
    """Reads the rows at ascending `positions` of generation `g`, or all, some at a time."""
    table = reader.blocks(g)
    if positions is None:
        return (reader.read_blocks(g, some, columns) for some in _lots(table["decoded_size"]))
    ends = table["rows"].cumsum(dtype=np.int64)
    groups = np.split(positions, np.searchsorted(positions, ends))
    lots = read_groups(reader, g, ends, [group for group in groups if len(group)], columns)
    return ([blocks.take(places)] for blocks, places, _ in lots)


def read_groups(
    reader: SplitReader,
    g: int,
    ends: np.ndarray,
    groups: Sequence[np.ndarray],
    columns: Sequence[str] | None,
) -> Iterator[tuple[pa.RecordBatch, np.ndarray, list[int]]]:
    """Reads groups of rows, each of which lies in one block, some groups at a time.

    `ends` are the rows at which the generation's blocks end. It yields the groups' blocks joined,
    the rows' places there, and the groups' sizes. Joining costs a copy, but less than a take from
    each block would.
    """
    table = reader.blocks(g)
    blocks = np.searchsorted(ends, [group[0] for group in groups], "right")
    for lot in _lots(table["decoded_size"][blocks]):
        ids, nth = np.unique(blocks[lot], return_inverse=True)
        joined = pa.concat_batches(reader.read_blocks(g, ids.tolist(), columns))
        shifts = table["rows"][ids].cumsum(dtype=np.int64) - ends[ids]
        some = [groups[group] for group in lot.tolist()]
        sizes = list(map(len, some))
        yield joined, np.concatenate(some) + shifts[nth].repeat(sizes), sizes


def _lots(sizes: np.ndarray) -> list[np.ndarray]:
    """Divides the positions of `sizes` into lots that can be read at once."""
    lot = (sizes.cumsum() - sizes) // _BYTES_AT_ONCE
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(lot)) + 1) if len(sizes) else []
