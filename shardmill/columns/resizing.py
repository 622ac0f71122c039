"""Changing the length of sequences: stacking frames, truncating, and splitting into segments."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.compute.lists import lengths_of, lists_from, offsets_of, ranks_within


def stack_frames(lists: pa.Array, count: int) -> pa.Array:
    """Stack T steps of F values into ceil(T / count) steps of count * F.

    Zeros fill the last step.
    """
    lengths, steps = lengths_of(lists), lists.flatten()
    if steps.type == pa.null():
        return lists
    width = steps.type.list_size if pa.types.is_fixed_size_list(steps.type) else None
    values = (steps.flatten() if width else steps).to_numpy(zero_copy_only=False)
    stacked = -(-lengths // count)
    frames = np.zeros((stacked.sum() * count, width or 1), values.dtype)
    places = np.repeat(offsets_of(stacked)[:-1] * count, lengths) + ranks_within(lengths)
    frames[places] = values.reshape(-1, width or 1)
    wide = pa.FixedSizeListArray.from_arrays(pa.array(frames.ravel()), count * (width or 1))
    return lists_from(wide, stacked, lists)


@dataclass(frozen=True)
class Slicing:
    """Which items make each resulting list, so that lists of equal lengths can be cut alike.

    `items` is a mask over all the lists' items, or indices among them; None keeps them all.
    """

    lengths: np.ndarray
    items: np.ndarray | None

    def apply(self, lists: pa.Array, nulls_of: pa.Array | None = None) -> pa.Array:
        values, items = lists.flatten(), self.items
        if items is not None:
            values = values.filter(items) if items.dtype == bool else values.take(items)
        return lists_from(values, self.lengths, nulls_of)


def truncation(lengths: np.ndarray, limit: int, side: str, frame: tuple[int, int]) -> Slicing:
    """Cut from `side`, sparing the `frame` of special tokens at the start and the end."""
    head = max(limit - frame[1], 0) if side == "right" else min(frame[0], limit)
    kept = np.minimum(lengths, limit)
    heads = np.minimum(kept, head)
    spans = np.stack([heads, lengths - kept, kept - heads], axis=1).ravel()
    return Slicing(kept, np.repeat(np.tile([True, False, True], len(lengths)), spans))


def segmentation(
    lengths: np.ndarray, limit: int, frame: tuple[int, int], stride: int | None = None
) -> tuple[Slicing, np.ndarray, np.ndarray]:
    """Split into segments that each repeat the `frame`, until one reaches the row's end.

    They start `stride` items apart, or else end to end. Also return the row of each, and its
    number in that row.
    """
    head, tail = (np.where(lengths > limit, size, 0) for size in frame)
    body, room = lengths - head - tail, limit - head - tail
    step = room if stride is None else np.full_like(room, stride)
    counts = 1 + np.maximum(-((room - body) // step), 0)
    rows, numbers = np.repeat(np.arange(len(lengths)), counts), ranks_within(counts)
    done = numbers * step[rows]
    sizes = np.stack([head[rows], np.minimum(body[rows] - done, room[rows]), tail[rows]], axis=1)
    items = None
    if any(frame) or stride:
        offsets = offsets_of(lengths)
        starts = [offsets[rows], (offsets[:-1] + head)[rows] + done, (offsets[1:] - tail)[rows]]
        items = np.repeat(np.stack(starts, axis=1), sizes.ravel()) + ranks_within(sizes.ravel())
    return Slicing(sizes.sum(axis=1), items), rows, numbers


def percentile(counts: dict[int, int], percent: float) -> int:
    """Find the smallest length that at least `percent` of the rows do not exceed."""
    lengths = sorted(counts)
    covered = np.cumsum([counts[length] for length in lengths])
    return max(lengths[np.searchsorted(covered * 100, covered[-1] * percent)], 1)
