"""`type: sequence`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shardmill.base.wording import counted
from shardmill.kinds.kind import LENGTH_KEYS, Classes, Conversions
from shardmill.kinds.numeric import Numeric
from shardmill.kinds.preview import Preview, frames_picture, numbers_preview

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from shardmill.formats.manifest import Column

_FEWEST_BANDS = 8


class Sequence(Numeric):
    """Any number of steps in each row, each a number or a tensor.

    Tokenized text, chats and log-mel frames are stored as sequences, and so are read as this.
    """

    STORED_AS = "sequence"
    SHARED_KEYS = ("dtype", "shape", "classes", "stack", *LENGTH_KEYS)

    def convert(self, values: pa.Array, conversions: Conversions) -> pa.Array:
        return conversions.to_sequences(values)

    @classmethod
    def batch_dtype(cls, column: Column) -> np.dtype:
        import numpy as np

        # Embeddings and losses take token ids and tags as int64.
        are_ids = column.tokenizer or (column.follows and column.number_dtype.kind in "iu")
        return np.dtype(np.int64) if are_ids else column.number_dtype

    @classmethod
    def is_padded(cls, dimensions: int) -> bool:
        return True

    @classmethod
    def preview(cls, value: pa.Scalar, column: Column, classes: Classes) -> Preview:
        steps = value.values
        numbers = steps.flatten() if steps.type.num_fields else steps
        bands = len(numbers) // max(1, len(steps))
        if bands >= _FEWEST_BANDS and column.number_dtype.kind == "f":
            frames = numbers.to_numpy(zero_copy_only=False).astype(float).reshape(-1, bands)
            if image := frames_picture(frames):
                return Preview(detail=f"{counted(len(steps), 'frame')} of {bands:,}", image=image)
        return numbers_preview(numbers, [len(steps), *column.shape])
