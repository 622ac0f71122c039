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
    return ([block.take(places) for block, places in lot] for lot in lots)


def read_runs(
    reader: SplitReader, g: int, runs: Sequence[np.ndarray], columns: Sequence[str] | None
) -> Iterator[list[tuple[pa.RecordBatch, np.ndarray]]]:
    """For each run of positions that lie in one block, that block and their places in it."""
    table = reader.blocks(g)
    ends = table["rows"].cumsum(dtype=np.int64)
    blocks = np.searchsorted(ends, [run[0] for run in runs], "right")
    for lot in _lots(table["decoded_size"][blocks]):
        ids = np.unique(blocks[lot]).tolist()
        found = dict(zip(ids, reader.read_blocks(g, ids, columns), strict=True))
        yield [
            (found[block], runs[nth] - (ends[block] - len(found[block])))
            for nth, block in zip(lot.tolist(), blocks[lot].tolist(), strict=True)
        ]


def _lots(sizes: np.ndarray) -> list[np.ndarray]:
    lot = (sizes.cumsum() - sizes) // _BYTES_AT_ONCE
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(lot)) + 1) if len(sizes) else []
