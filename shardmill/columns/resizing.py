"""Changing the length of sequences: stacking frames, truncating, and splitting into segments."""

import numpy as np
import pyarrow as pa

from shardmill.columns.lists import lengths_of, lists_from, offsets_of, ranks_within


def stack_frames(lists: pa.Array, count: int) -> pa.Array:
    """T steps of F values as ceil(T / count) steps of count * F. Zeros fill the last step."""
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


def truncate(lists: pa.Array, limit: int, side: str, frame: tuple[int, int]) -> pa.Array:
    """Cut from `side`, sparing the `frame` of special tokens at the start and the end."""
    lengths = lengths_of(lists)
    if lengths.max(initial=0) <= limit:
        return lists
    head = max(limit - frame[1], 0) if side == "right" else min(frame[0], limit)
    kept = np.minimum(lengths, limit)
    heads = np.minimum(kept, head)
    spans = np.stack([heads, lengths - kept, kept - heads], axis=1).ravel()
    keep = np.repeat(np.tile([True, False, True], len(lists)), spans)
    return lists_from(lists.flatten().filter(keep), kept, lists)


def split_into_segments(lists: pa.Array, limit: int) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The segments, with the row that each came from and its number within that row."""
    lengths = lengths_of(lists)
    counts = np.maximum(-(-lengths // limit), 1)
    rows, numbers = np.repeat(np.arange(len(lists)), counts), ranks_within(counts)
    sizes = np.minimum(lengths[rows] - numbers * limit, limit)
    return lists_from(lists.flatten(), sizes), rows, numbers


def percentile(counts: dict[int, int], percent: float) -> int:
    """The smallest length that at least `percent` of the rows do not exceed."""
    lengths = sorted(counts)
    covered = np.cumsum([counts[length] for length in lengths])
    return max(lengths[np.searchsorted(covered * 100, covered[-1] * percent)], 1)
