"""Cutting a source's chunks anew, so that a step's batches do not end where the reader's do."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardmill.compute.lists import offsets_of
from shardmill.readers.reading import BadRecord
from shardmill.rows.step import StepInput


def in_whole_batches(
    items: Iterable[StepInput | BadRecord], size: int
) -> Iterator[StepInput | BadRecord]:
    """The same rows, in chunks that hold whole batches of `size` rows.

    A short batch is left at the source's end, where the columns change, and where a cut would part
    the rows of one record, which a holdout must see together. The first chunk is one batch, so that
    a mistake in a later step shows before a slow model has done much.
    """
    held: list[StepInput] = []
    rows, is_first = 0, True
    for item in items:
        if isinstance(item, BadRecord):
            yield item
            continue
        if held and not item.rows.schema.equals(held[0].rows.schema, check_metadata=True):
            yield _joined(held)
            held, rows = [], 0
        held.append(item)
        rows += len(item.rows)
        while rows >= size:
            chunk = _joined(held)
            last = chunk.positions[(size if is_first else rows - rows % size) - 1]
            cut = int(np.flatnonzero(chunk.positions == last)[-1]) + 1
            yield chunk[:cut]
            rows, is_first = rows - cut, False
            held = [held[-1][-rows:]] if rows else []  # the others made less than a batch
    if held:
        yield _joined(held)


def _joined(chunks: Sequence[StepInput]) -> StepInput:
    if len(chunks) == 1:
        return chunks[0]
    places = [chunk.place for chunk in chunks]
    starts = offsets_of(np.array([len(chunk.rows) for chunk in chunks]))

    def place(row: int) -> str:
        number = int(starts.searchsorted(row, "right")) - 1
        return places[number](row - int(starts[number]))

    rows = pa.concat_batches([chunk.rows for chunk in chunks])
    positions = np.concatenate([chunk.positions for chunk in chunks])
    return StepInput(rows, chunks[0].source, positions, place)
