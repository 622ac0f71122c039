"""Counts of a window's rows and tokens, which a plan sums over batches and steps."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.compute.lists import lengths_of
from shardmill.formats.manifest import NO_TAG
from shardmill.loading.planning.partitions import Partition, trimmed
from shardmill.loading.planning.ranges import bounds_of
from shardmill.loading.planning.slices import BlockSlices, Measure
from shardmill.loading.planning.subsets import Subset

# Gives a number for each row or piece of a row in a window, in the order of its partition.
Count = Callable[[BlockSlices, Partition], np.ndarray]

_SLICES_AT_ONCE = 64


def count_rows(slices: BlockSlices, partition: Partition) -> np.ndarray:
    return np.ones_like(partition.order)


def count_tokens(
    measures: Sequence[Measure], is_cut: bool, slices: BlockSlices, partition: Partition
) -> np.ndarray:
    """Counts tokens by the index. Unless the column `is_cut`, each piece has all of its row's."""
    lengths = slices.measure(measures)[partition.order]
    if is_cut and partition.trims is not None:
        return trimmed(lengths, partition.trims)[1]
    return lengths


def count_learnt(
    subsets: Sequence[Subset], column: str, is_cut: bool, slices: BlockSlices, partition: Partition
) -> np.ndarray:
    """Counts the tokens that a loss column marks or that have a tag, by reading the column."""
    counts = np.zeros(len(partition.order), np.int64)
    by_row = np.argsort(partition.order)
    firsts = np.searchsorted(partition.order[by_row], slices.bounds)
    for component, which in slices.by_component():
        for some in np.array_split(which, -(-len(which) // _SLICES_AT_ONCE)):
            blocks = subsets[component].read(slices[some], [column])
            for number, block in zip(some.tolist(), blocks, strict=True):
                pieces = by_row[firsts[number] : firsts[number + 1]]
                rows = partition.order[pieces] - slices.bounds[number]
                trims = partition.trims[pieces] if is_cut and partition.trims is not None else None
                counts[pieces] = _learnt(block.column(column), rows, trims)
    return counts


def _learnt(lists: pa.Array, rows: np.ndarray, trims: np.ndarray | None) -> np.ndarray:
    """Counts the learnt tokens in some rows of a block, or in their ranges `trims`."""
    marks = pc.list_flatten(lists).to_numpy(zero_copy_only=False)
    before = bounds_of(marks if marks.dtype == bool else marks != NO_TAG)
    bounds = bounds_of(lengths_of(lists))
    starts, lengths = bounds[rows], np.diff(bounds)[rows]
    if trims is not None:
        skipped, lengths = trimmed(lengths, trims)
        starts += skipped
    stops = starts + lengths
    if marks.dtype == bool:  # nothing predicts the first token of a row or piece
        starts = np.minimum(starts + 1, stops)
    return before[stops] - before[starts]
