"""Feeding long rows to a model a segment at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from shardmill.base.errors import Error, suggest
from shardmill.loading.batches.masks import padded_on_the_right


def iter_segments(batch: Mapping[str, Any], column: str, size: int) -> Iterator[dict[str, Any]]:
    """The batch again and again, with the next `size` steps of `column` each time.

    Rows keep their places, so a model can carry a state for each. The column's mask and length
    describe the segment, and padding is on the right. `<column>_start` is the segment's offset,
    and `<column>_last` is true for the rows that end in it.
    """
    if f"{column}_mask" not in batch:
        sequences = [key for key in batch if f"{key}_mask" in batch]
        raise Error(f"{column!r} is not a sequence in this batch. {suggest(column, sequences)}")
    if type(size) is not int or size < 1:
        raise Error(f"The segment size is {size!r}. Give a whole number above 0.")
    values = padded_on_the_right(batch[column], batch[f"{column}_mask"])
    lengths = batch[f"{column}_mask"].sum(dim=1)
    # Empty rows end in the first segment, so even a batch of them has one.
    longest = max(1, int(lengths.max())) if len(lengths) else 0
    last_start = (lengths - 1).clamp(min=0) // size * size
    for start in range(0, longest, size):
        piece = values[:, start : start + size]
        left = (lengths - start).clamp(0, size)
        yield {
            **batch,
            column: piece,
            f"{column}_mask": torch.arange(piece.shape[1], device=left.device) < left[:, None],
            f"{column}_length": left,
            f"{column}_start": start,
            f"{column}_last": last_start == start,
        }
