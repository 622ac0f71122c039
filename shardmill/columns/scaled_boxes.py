"""The boxes of a row whose image has `resize`."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.compute.boxes import (
    Sizes,
    json_fields,
    number_fields,
    stranded_boxes,
    with_boxes_changed,
)
from shardmill.compute.lists import is_listlike, leaf_type
from shardmill.kinds.image import Image, box_names
from shardmill.kinds.kind import ColumnKind
from shardmill.readers.json.json_records import as_json_text

Factors = tuple[float, float]


def check_boxes(
    resized: Mapping[str, Image],
    arrays: Mapping[str, pa.Array],
    kinds: Mapping[str, ColumnKind],
    shapes: Mapping[str, tuple[int, ...]],
    source: str,
) -> None:
    """Refuse a chunk that seems to hold boxes, unless a `boxes` key says what becomes of them."""
    named = [name for kind in resized.values() for name in box_names(kind.boxes)]
    if repeated := [name for name in named if named.count(name) > 1]:
        raise Error(f"Two image columns have `boxes: {repeated[0]}`. Keep it on one.")
    if not named and any(kind.boxes is False for kind in resized.values()):
        return
    fields: dict[str, Sizes] = {}
    for name, array in arrays.items():
        if _is_json(kinds.get(name)):
            for value in _parsed(array):
                fields.update(json_fields(name, value))
        else:
            fields.update(number_fields(name, array.type, shapes.get(name, ())))
    fields |= {name: () for name in named if name in arrays and name not in fields}
    if found := stranded_boxes(fields, named):
        every = [*(name for name in named if name in fields), *found]
        listed = every[0] if len(every) == 1 else f"[{', '.join(every)}]"
        other_way = "drop them" if every != found else "`boxes: false` to leave them alone"
        raise Error(
            f"{source}: columns.{min(resized)} has resize, and boxes in "
            f"{' and '.join(map(repr, found))} would no longer fit it. Add `boxes: {listed}` to "
            f"scale lists of four numbers with it, or {other_way}."
        )


def scaled_boxes(
    array: pa.Array, kind: ColumnKind | None, path: Sequence[str], factors: Sequence[Factors]
) -> pa.Array:
    """Scale the boxes below `path` in each row of a column. Anything else is a ValueError.

    Whole numbers become floats, or are rounded if the column has a `dtype`.
    """
    rounds = bool(kind and kind.dtype) and pa.types.is_integer(leaf_type(array.type))
    values = _parsed(array) if _is_json(kind) else array.to_pylist()
    rows = [
        with_boxes_changed(value, path, partial(_scaled, factors=own, rounds=rounds))
        for value, own in zip(values, factors, strict=True)
    ]
    if _is_json(kind):
        return pa.array([None if row is None else as_json_text(row) for row in rows], array.type)
    return pa.array(rows, array.type if rounds else _with_floats(array.type, path))


def _is_json(kind: ColumnKind | None) -> bool:
    return kind is not None and kind.STORED_AS == "json"


def _parsed(texts: pa.Array) -> list[Any]:
    return [text and json.loads(text) for text in texts.to_pylist()]


def _scaled(box: list[Any], factors: Factors, rounds: bool) -> list[Any]:
    numbers = [None if number is None else number * factors[n % 2] for n, number in enumerate(box)]
    return [number and round(number) for number in numbers] if rounds else numbers


def _with_floats(arrow_type: pa.DataType, path: Sequence[str]) -> pa.DataType:
    """Make floats of the whole numbers below `path`."""
    if is_listlike(arrow_type):
        size = getattr(arrow_type, "list_size", -1)
        return pa.list_(_with_floats(arrow_type.value_type, path), size)
    if pa.types.is_struct(arrow_type) and path:
        return pa.struct(
            field.with_type(_with_floats(field.type, path[1:])) if field.name == path[0] else field
            for field in arrow_type
        )
    return pa.float32() if pa.types.is_integer(arrow_type) else arrow_type
