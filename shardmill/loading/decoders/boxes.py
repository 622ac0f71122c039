"""Boxes of x, y, width and height, which follow an image's crop and flip."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shardmill.base.errors import Error, suggest
from shardmill.compute.boxes import (
    Sizes,
    column_and_path,
    json_fields,
    number_fields,
    stranded_boxes,
    with_boxes_changed,
)
from shardmill.formats.manifest import Column
from shardmill.loading.decoders.crops import Crop, Size


class Move(NamedTuple):
    """How one row's pixels were taken from its image."""

    crop: Crop
    output: Size
    is_flipped: bool


def fields_of(columns: Mapping[str, Column]) -> dict[str, Sizes]:
    """List the fields of numbers that the columns' types show."""
    return {
        field: sizes
        for name, column in columns.items()
        for field, sizes in number_fields(name, column.arrow_type, column.shape)
    }


def check_boxes(name: str, columns: Mapping[str, Column]) -> None:
    """Refuse a field that cannot be boxes."""
    column, fields = columns.get(column_and_path(name, columns)[0]), fields_of(columns)
    if column and column.type == "json":
        return
    if column is None or (name not in columns and name not in fields):
        hint = suggest(name, {**columns, **fields})
        raise Error(f"Image: boxes names {name!r}, which is not loaded. {hint}")
    if not (fields.get(name) if column.type == "other" else column.shape[-1:] == (4,)):
        raise Error(
            f"Image: boxes names {name!r}, which is in the form {column.describe()}. Boxes are "
            "lists of four numbers. Declare a column of them as {type: sequence, shape: [4]}, or "
            "one with a box in each row as {type: tensor}."
        )


def refuse_boxes(image: str, fields: Mapping[str, Sizes], named: Sequence[str]) -> None:
    """Refuse to move an image's pixels, if a field seems to hold boxes and is not `named`."""
    if found := stranded_boxes(fields, named):
        every = [*(name for name in named if name in fields), *found]
        listed = f'"{every[0]}"' if len(every) == 1 else str(every)
        other_way = (
            "do not load them" if every != found else "boxes=False to leave them as they are"
        )
        raise Error(
            f"Image resizes or flips {image!r}, and boxes in {' and '.join(map(repr, found))} "
            f"would no longer fit it. Give boxes={listed} to move lists of x, y, width and height "
            f"with it, or {other_way}."
        )


def refuse_boxes_in_json(
    image: str, named: Sequence[str], columns: Mapping[str, Column], batch: Mapping[str, Any]
) -> None:
    """Look in a batch for what the types do not show."""
    fields = {
        field: sizes
        for name, column in columns.items()
        if column.type == "json"
        for value in batch[name]
        for field, sizes in json_fields(name, value)
    }
    if fields:
        typed = {field: sizes for field, sizes in fields_of(columns).items() if field in named}
        refuse_boxes(image, fields | typed, named)


def followed_boxes(name: str, batch: Mapping[str, Any], moves: Sequence[Move]) -> dict[str, Any]:
    """Give the batch's column that has the boxes `name`, with each row's moved."""
    column, path = column_and_path(name, batch)
    stored, is_real = batch[column], batch.get(f"{column}_mask")
    if isinstance(stored, list):
        changes = (partial(_moved_list, move=move) for move in moves)
        try:
            rows = zip(stored, changes, strict=True)
            return {column: [with_boxes_changed(row, path, change) for row, change in rows]}
        except ValueError:
            raise Error(
                f"boxes names {name!r}, which does not hold lists of four numbers. Name another."
            ) from None
    boxes = stored.astype(stored.dtype if stored.dtype.kind == "f" else np.float32)
    for row, move in enumerate(moves):
        real = row if is_real is None else (row, is_real[row])  # padding stays as it is
        boxes[real] = _moved(boxes[real], *move)
    return {column: boxes}


def _moved_list(numbers: list[Any], move: Move) -> list[Any]:
    return list(_moved(np.array(numbers, float).reshape(-1, 4), *move).ravel().tolist())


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
