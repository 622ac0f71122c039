"""Reading a window's rows into memory, and handing out its batches."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, pairwise, repeat
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.loading.batches.batch_gather import (
    ArrowValues,
    BatchRows,
    Dense,
    LoadedColumn,
    MultiHot,
    Strings,
)
from shardmill.loading.batches.buffer import WindowBuffer
from shardmill.loading.batches.memory import Memory
from shardmill.loading.batches.output import Output
from shardmill.loading.batches.sequences import Packed, Padded
from shardmill.loading.planning.partitions import Partition
from shardmill.loading.planning.plan import Plan
from shardmill.loading.planning.ranges import bounds_of, expand
from shardmill.loading.planning.selection import Selection
from shardmill.loading.planning.slices import BlockSlices
from shardmill.loading.planning.subsets import Subset
from shardmill.revisions.reader import Room

Batch = dict[str, Any]
Convert = Callable[[np.ndarray], Any]
Lot = list[pa.ChunkedArray]

# Batches are gathered this many bytes at a time, which spreads NumPy's overhead thinly. It is
# also all that keeping one batch can keep alive.
_GATHER_BYTES = 1 << 20
_GATHER_BATCHES = 256
_BYTES_TO_FIND_A_ROW = 64
# Blocks that are not kept whole are read in lots, some of which are decoded while one is copied.
_LOT_BYTES = 8_000_000
_LOTS_AHEAD = 4
_CHOSEN_DIVISOR = 8


class Window:
    """A window's rows, read into one buffer. With an `id_key`, batches have their row ids under it.

    Blocks of sequences, text or files are read straight into the buffer, and their values stay
    where they land. If blocks must be decoded, or are mostly of other columns, the buffer gets the
    wanted values alone. The window `is_quick` if reading it took only a copy of local bytes.
    """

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
        sizes = slices.sizes(plan.components)
        size, rows = int(sizes.sum()), int(slices.bounds[-1])
        buffer = WindowBuffer(memory, size)
        columns = [_column(field, outputs[field.name], buffer, rows) for field in schema]
        used = [self.subsets[component] for component in set(slices.component.tolist())]
        # A few chosen rows, such as those left of the blocks that a run had begun, are copied in.
        is_chosen = np.array([subset.chosen is not None for subset in self.subsets], bool)
        is_as_stored = sizes[is_chosen[slices.component]].sum() <= size // _CHOSEN_DIVISOR and all(
            subset.reader.is_as_stored(subset.generation, schema) for subset in used
        )
        keeps_blocks = is_as_stored and _are_mostly_in_place(columns, schema, size)
        if id_key:
            outputs = {**outputs, id_key: Output(np.dtype(np.int64))}
            columns.append(Dense(id_key, outputs[id_key], buffer, rows))
        read = partial(_read, self.subsets, schema, bool(id_key))
        lots = [read(slices, buffer.room)] if keeps_blocks else _in_lots(read, slices, sizes)
        for lot in lots:
            for loaded, column in zip(columns, lot, strict=True):
                loaded.add(column)
        for loaded in columns:
            loaded.close(slices.bounds)
        self._columns = columns
        self.is_quick = is_as_stored and not any(subset.reader.has_streamed for subset in used)
        self._is_array = {
            key: output.dtype is not None
            for name, output in outputs.items()
            for key in (name, *output.added_keys(name))
        }
        self._rows_at_once = _GATHER_BYTES // _bytes_made(outputs.values(), size // max(rows, 1))

    def batches(
        self, partition: Partition, starts: np.ndarray, stops: np.ndarray, convert: Convert | None
    ) -> Iterator[Batch]:
        """Gathers a batch for each range of units, and applies `convert` to its arrays."""
        return chain.from_iterable(
            self._gather(wanted, convert) for wanted in self._groups(partition, starts, stops)
        )

    def no_rows(self, convert: Convert | None) -> Batch:
        """Returns an empty batch, for a rank that has no rows in a step."""
        none, bounds = np.zeros(0, np.int64), np.zeros(2, np.int64)
        return next(self._gather(BatchRows(none, bounds, none, bounds), convert))

    def _groups(
        self, partition: Partition, starts: np.ndarray, stops: np.ndarray
    ) -> Iterator[BatchRows]:
        """Yields the batches' rows in groups, each of which is gathered in one go."""
        first = partition.places(starts)
        sizes = partition.places(stops) - first
        at_once = min(self._rows_at_once * len(sizes) // sizes.sum() + 1, _GATHER_BATCHES)
        for start in range(0, len(sizes), at_once):
            some = slice(start, start + at_once)
            packs = pack_bounds = None
            if partition.packs is not None:
                counts = stops[some] - starts[some]
                units, pack_bounds = expand(starts[some], counts), bounds_of(counts)
                packs = partition.packs[units + 1] - partition.packs[units]
            places = expand(first[some], sizes[some])
            trims = None if partition.trims is None else partition.trims[places]
            rows = partition.order.take(places).astype(np.int64, copy=False)
            yield BatchRows(rows, bounds_of(sizes[some]), packs, pack_bounds, trims)

    def _gather(self, wanted: BatchRows, convert: Convert | None) -> Iterator[Batch]:
        # Chained maps leave no Python frame to run for each batch.
        by_key = [values for column in self._columns for values in column.gather(wanted)]
        if convert:
            pairs = zip(by_key, self._is_array.values(), strict=True)
            by_key = [map(convert, values) if is_array else values for values, is_array in pairs]
        return map(dict, map(zip, repeat(tuple(self._is_array)), zip(*by_key, strict=True)))


def _column(field: pa.Field, output: Output, buffer: WindowBuffer, rows: int) -> LoadedColumn:
    """Returns an empty column of the class that can give this output."""
    if output.dtype is None:
        if field.type in Strings.TYPES:
            return Strings(field.name, output.kind, field.type, buffer)
        return ArrowValues(field.name, output.kind)
    if output.is_multi_hot:
        return MultiHot(field.name, output.dtype, output.shape[0], buffer)
    if output.padding is None:
        return Dense(field.name, output, buffer, rows)
    if output.pack:
        return Packed(field.name, output, buffer, output.pack)
    return Padded(field.name, output, buffer)


def _bytes_made(outputs: Collection[Output], stored: int) -> int:
    """What gathering makes of a row of `stored` bytes, before its batch is wanted."""
    made = stored if any(output.dtype is None for output in outputs) else 0
    for output in outputs:
        if output.padding or output.is_multi_hot:
            made += _BYTES_TO_FIND_A_ROW
        elif output.dtype is not None:
            made += output.dtype.itemsize * prod(output.shape)
    return max(made, 1)


def _are_mostly_in_place(columns: Sequence[LoadedColumn], schema: pa.Schema, size: int) -> bool:
    """Whether little would be in memory twice, if blocks of `size` bytes were kept whole."""
    for column, arrow_type in zip(columns, schema.types, strict=True):
        if isinstance(column, ArrowValues) and pa.types.is_nested(arrow_type):
            return False
    return sum(column.size for column in columns if isinstance(column, Dense)) <= size // 8


def _in_lots(
    read: Callable[[BlockSlices], Lot], slices: BlockSlices, sizes: np.ndarray
) -> Iterator[Lot]:
    """Yields the slices' lots in order, while threads read the next few."""
    filled = bounds_of(sizes)
    marks = np.linspace(0, filled[-1], max(filled[-1] // _LOT_BYTES, 1) + 1)[1:-1]
    ends = sorted({*np.searchsorted(filled, marks).tolist(), len(slices)})
    lots = [slices[start:stop] for start, stop in pairwise([0, *ends])]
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


def _read(
    subsets: Sequence[Subset],
    schema: pa.Schema,
    with_ids: bool,
    slices: BlockSlices,
    room: Room | None = None,
) -> Lot:
    """Reads a lot: the columns of some slices, which may belong to several subsets."""
    blocks: list[pa.RecordBatch] = [None] * len(slices)
    for component, which in slices.by_component():
        found = subsets[component].read(slices[which], schema.names, room)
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
