"""Reading a window's rows into memory, and handing out its batches."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, pairwise, repeat
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.loading.batches.batch_gather import BatchRows, loaded_column
from shardmill.loading.batches.memory import Memory
from shardmill.loading.batches.output import Output
from shardmill.loading.planning.partitions import Partition
from shardmill.loading.planning.plan import Plan
from shardmill.loading.planning.ranges import bounds_of, expand
from shardmill.loading.planning.selection import Selection
from shardmill.loading.planning.slices import BlockSlices
from shardmill.loading.planning.subsets import Subset

Batch = dict[str, Any]
Convert = Callable[[np.ndarray], Any]
Lot = list[pa.ChunkedArray]

# Batches are gathered this many bytes at a time, which spreads NumPy's overhead thinly. It is
# also all that keeping one batch can keep alive.
_GATHER_BYTES = 1 << 20
_GATHER_BATCHES = 256
# A large window is read in lots, so that some are fetched and checked while another is copied.
_LOT_BYTES = 8_000_000
_LOTS_AHEAD = 4


class Window:
    """A window's rows, read into memory. With an `id_key`, batches have their row ids under it."""

    def __init__(
        self,
        selection: Selection,
        plan: Plan,
        slices: BlockSlices,
        outputs: Mapping[str, Output],
        id_key: str | None,
        memory: Memory,
    ) -> None:
        self.slices, self.subsets = slices, selection.subsets(plan.epoch)
        schema = pa.schema((name, column.arrow_type) for name, column in selection.columns.items())
        if id_key:
            outputs = {**outputs, id_key: Output(np.dtype(np.int64))}
        self._columns = [loaded_column(name, output, memory) for name, output in outputs.items()]
        self._is_array = {
            key: output.dtype is not None
            for name, output in outputs.items()
            for key in (name, *output.added_keys(name))
        }
        filled, rows = bounds_of(slices.sizes(plan.components)), int(slices.bounds[-1])
        size = max(int(filled[-1]), 1)
        marks = np.linspace(0, size, max(size // _LOT_BYTES, 1) + 1)[1:-1]
        ends = sorted({*np.searchsorted(filled, marks).tolist(), len(slices)})
        lots = [slices[start:stop] for start, stop in pairwise([0, *ends])]
        read = partial(_read, self.subsets, schema, bool(id_key))
        for end, columns in zip(ends, _ahead(read, lots), strict=True):
            for loaded, column in zip(self._columns, columns, strict=True):
                loaded.add(column, max(filled[end], 1) / size)
        for loaded in self._columns:
            loaded.close(rows)
        stored = size // max(rows, 1)
        cast = sum(
            o.dtype.itemsize * prod(o.shape) for o in outputs.values() if o.dtype is not None
        )
        self._rows_at_once = _GATHER_BYTES // max(stored, cast, 1)

    def batches(
        self, partition: Partition, starts: np.ndarray, stops: np.ndarray, convert: Convert | None
    ) -> Iterator[Batch]:
        """Gathers a batch for each range of units, and applies `convert` to its arrays."""
        return chain.from_iterable(
            self._gather(wanted, convert) for wanted in self._groups(partition, starts, stops)
        )

    def no_rows(self, convert: Convert | None) -> Batch:
        """Returns an empty batch, for a rank that has no rows in a step."""
        zeros = np.zeros(2, np.int64)
        return next(self._gather(BatchRows(zeros[:0], zeros, BatchRows(zeros[:0], zeros)), convert))

    def _groups(
        self, partition: Partition, starts: np.ndarray, stops: np.ndarray
    ) -> Iterator[BatchRows]:
        """Yields the batches' rows in groups, each of which is gathered in one go."""
        first = partition.places(starts)
        sizes = partition.places(stops) - first
        at_once = min(self._rows_at_once * len(sizes) // sizes.sum() + 1, _GATHER_BATCHES)
        for start in range(0, len(sizes), at_once):
            some = slice(start, start + at_once)
            packs = None
            if partition.packs is not None:
                counts = stops[some] - starts[some]
                units = expand(starts[some], counts)
                packs = BatchRows(
                    partition.packs[units + 1] - partition.packs[units], bounds_of(counts)
                )
            places = expand(first[some], sizes[some])
            trims = None if partition.trims is None else partition.trims[places]
            yield BatchRows(partition.order[places], bounds_of(sizes[some]), packs, trims)

    def _gather(self, wanted: BatchRows, convert: Convert | None) -> Iterator[Batch]:
        # Chained maps leave no Python frame to run for each batch.
        by_key = [values for column in self._columns for values in column.gather(wanted)]
        if convert:
            pairs = zip(by_key, self._is_array.values(), strict=True)
            by_key = [map(convert, values) if is_array else values for values, is_array in pairs]
        return map(dict, map(zip, repeat(tuple(self._is_array)), zip(*by_key, strict=True)))


def _ahead(read: Callable[[BlockSlices], Lot], lots: Sequence[BlockSlices]) -> Iterator[Lot]:
    """Yields the lots in order, while threads read the next few."""
    if len(lots) == 1:
        yield read(lots[0])
        return
    with ThreadPoolExecutor(_LOTS_AHEAD, "shardmill-window-lot") as pool:
        coming = deque(pool.submit(read, lot) for lot in lots[:_LOTS_AHEAD])
        for lot in lots[_LOTS_AHEAD:]:
            yield coming.popleft().result()
            coming.append(pool.submit(read, lot))
        while coming:
            yield coming.popleft().result()


def _read(subsets: Sequence[Subset], schema: pa.Schema, with_ids: bool, slices: BlockSlices) -> Lot:
    """Reads a lot: the columns of some slices, which may belong to several subsets."""
    blocks: list[pa.RecordBatch] = [None] * len(slices)
    for component, which in slices.by_component():
        found = subsets[component].read(slices[which], schema.names)
        table = _widened(pa.Table.from_batches(found).select(schema.names), schema)
        for position, block in zip(which.tolist(), table.to_batches(), strict=True):
            blocks[position] = block
    columns = pa.Table.from_batches(blocks, schema).columns
    if with_ids:
        columns.append(
            pa.chunked_array([slices.measure([subset.ids for subset in subsets], np.int64)])
        )
    return columns


def _widened(table: pa.Table, schema: pa.Schema) -> pa.Table:
    try:
        return table if table.schema == schema else table.cast(schema)
    except pa.ArrowException as error:
        raise Error(
            f"The mixed datasets have no type in common that holds all their values: {error}. "
            "Declare the same dtype in each params.yaml."
        ) from None
