"""Boxes of x, y, width and height, which follow an image's crop and flip."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shardmill.base.errors import Error, suggest
from shardmill.formats.manifest import Column
from shardmill.loading.decoders.crops import Crop, Size


def check_boxes(name: str, columns: Mapping[str, Column]) -> None:
    """Refuse a column that cannot be boxes."""
    if name not in columns:
        raise Error(f"Image: boxes names {name!r}, which is not loaded. {suggest(name, columns)}")
    if columns[name].shape[-1:] != (4,):
        raise Error(
            f"Image: boxes names {name!r}, which is {columns[name].describe()}. Boxes have four "
            "numbers each: declare it as {type: sequence, shape: [4]}."
        )


def followed_boxes(
    name: str, batch: Mapping[str, Any], moves: Iterable[tuple[Crop, Size, bool]]
) -> np.ndarray:
    """Move a batch's boxes by each row's crop, output size and flip. Padding stays as it is."""
    stored, is_real = batch[name], batch.get(f"{name}_mask")
    boxes = stored.astype(stored.dtype if stored.dtype.kind == "f" else np.float32)
    for row, move in enumerate(moves):
        real = row if is_real is None else (row, is_real[row])
        boxes[real] = _moved(boxes[real], *move)
    return boxes


def _moved(boxes: np.ndarray, crop: Crop, output: Size, is_flipped: bool) -> np.ndarray:
    """Follow a crop with `[..., 4]` boxes. One that lies outside it becomes four zeros."""
    starts = boxes[..., :2].astype(np.float64) - (crop.left, crop.top)
    corners = np.stack([starts, starts + boxes[..., 2:]])
    starts, ends = np.clip(corners * output / crop.size, 0, output)
    moved = np.concatenate([starts, ends - starts], axis=-1)
    if is_flipped:
        moved[..., 0] = output[0] - ends[..., 0]
    moved[(ends <= starts).any(axis=-1)] = 0
    return moved
