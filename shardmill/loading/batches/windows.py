"""Reading a window's rows into memory, and handing out its batches."""

from collections.abc import Callable, Iterator, Mapping
from itertools import repeat
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.loading.batches.batch_gather import Chosen, Dense, hold
from shardmill.loading.batches.output import Output
from shardmill.loading.planning.cutting import Cut
from shardmill.loading.planning.pieces import Pieces
from shardmill.loading.planning.plan import Plan
from shardmill.loading.planning.runs import bounds_of, expand
from shardmill.loading.planning.selection import Selection

Batch = dict[str, Any]
Convert = Callable[[np.ndarray], Any]

# Batches are gathered this many bytes at a time, which spreads NumPy's overhead thinly. It is
# also all that keeping one batch can keep alive.
_GATHER_BYTES = 1 << 20
_GATHER_BATCHES = 256


class Window:
    """Some pieces in memory. With an `id_key`, batches have their row ids under it."""

    def __init__(
        self,
        selection: Selection,
        plan: Plan,
        pieces: Pieces,
        outputs: Mapping[str, Output],
        id_key: str | None,
    ) -> None:
        self.pieces, self.parts = pieces, selection.parts(plan.epoch)
        table = _read(selection, plan, pieces)
        self._columns = [hold(name, table[name], output) for name, output in outputs.items()]
        self._is_array = {
            key: output.dtype is not None
            for name, output in outputs.items()
            for key in (name, *output.added_keys(name))
        }
        if id_key:
            ids = pieces.measure([part.ids for part in self.parts], np.int64)
            self._columns.append(Dense(ids, ids.dtype))
            self._is_array[id_key] = True
        stored = int(pieces.sizes(plan.spans).sum()) // max(len(table), 1)
        cast = sum(
            o.dtype.itemsize * prod(o.shape) for o in outputs.values() if o.dtype is not None
        )
        self._rows_at_once = _GATHER_BYTES // max(stored, cast, 1)

    def batches(
        self, cut: Cut, starts: np.ndarray, stops: np.ndarray, convert: Convert | None
    ) -> Iterator[Batch]:
        """A batch for each range of the cut's units, with `convert` applied to its arrays."""
        first = cut.places(starts)
        sizes = cut.places(stops) - first
        at_once = min(self._rows_at_once * len(sizes) // sizes.sum() + 1, _GATHER_BATCHES)
        for start in range(0, len(sizes), at_once):
            some = slice(start, start + at_once)
            packs = None
            if cut.packs is not None:
                counts = stops[some] - starts[some]
                units = expand(starts[some], counts)
                packs = Chosen(cut.packs[units + 1] - cut.packs[units], bounds_of(counts))
            places = expand(first[some], sizes[some])
            trims = None if cut.trims is None else cut.trims[places]
            chosen = Chosen(cut.order[places], bounds_of(sizes[some]), packs, trims)
            yield from self._gather(chosen, convert)

    def no_rows(self, convert: Convert | None) -> Batch:
        zeros = np.zeros(2, np.int64)
        return next(self._gather(Chosen(zeros[:0], zeros, Chosen(zeros[:0], zeros)), convert))

    def _gather(self, chosen: Chosen, convert: Convert | None) -> Iterator[Batch]:
        # Chained maps leave no Python frame to run for each batch.
        by_key = [values for column in self._columns for values in column.gather(chosen)]
        if convert:
            pairs = zip(by_key, self._is_array.values(), strict=True)
            by_key = [map(convert, values) if is_array else values for values, is_array in pairs]
        return map(dict, map(zip, repeat(tuple(self._is_array)), zip(*by_key, strict=True)))


def _read(selection: Selection, plan: Plan, pieces: Pieces) -> pa.Table:
    schema = pa.schema([(name, column.arrow_type) for name, column in selection.columns.items()])
    blocks: list[pa.RecordBatch] = [None] * len(pieces)
    parts = selection.parts(plan.epoch)
    for span, which in pieces.by_span():
        found = parts[span].read(pieces[which], schema.names)
        table = _widened(pa.Table.from_batches(found).select(schema.names), schema)
        for piece, block in zip(which.tolist(), table.to_batches(), strict=True):
            blocks[piece] = block
    return pa.Table.from_batches(blocks, schema)


def _widened(table: pa.Table, schema: pa.Schema) -> pa.Table:
    try:
        return table if table.schema == schema else table.cast(schema)
    except pa.ArrowException as error:
        raise Error(
            f"The mixed datasets have no type in common that holds all their values: {error}. "
            "Declare the same dtype in each params.yaml."
        ) from None
