"""`type: tensor`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shardmill.kinds.kind import Classes, Conversions
from shardmill.kinds.numeric import Numeric
from shardmill.kinds.preview import Preview, numbers_preview, thumbnail

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from shardmill.formats.manifest import Column


class Tensor(Numeric):
    """An array of numbers that has the same shape in every row. It is stored flat."""

    STORED_AS = "tensor"
    SHARED_KEYS = ("dtype", "shape")

    def convert(self, values: pa.Array, conversions: Conversions) -> pa.Array:
        return conversions.to_tensors(values)

    @classmethod
    def batch_dtype(cls, column: Column) -> np.dtype:
        return column.number_dtype

    @classmethod
    def preview(cls, value: pa.Scalar, column: Column, classes: Classes) -> Preview:
        numbers, shape = value.values, list(column.shape)
        if numbers.type == "uint8" and not numbers.null_count:
            pixels = _as_picture(numbers.to_numpy().reshape(shape))
            if pixels is not None and (image := thumbnail(pixels)):
                return Preview(detail=str(shape), image=image)
        return numbers_preview(numbers, shape)


def _as_picture(pixels: np.ndarray) -> np.ndarray | None:
    """Arrange an array as rows of grey or colour pixels, if its shape looks like a picture's."""
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3):
        pixels = pixels.transpose(1, 2, 0)
    has_pixels = pixels.ndim > 1 and pixels.shape[2:] in ((), (1,), (3,))
    return pixels.squeeze() if has_pixels and min(pixels.shape[:2]) >= 8 else None
