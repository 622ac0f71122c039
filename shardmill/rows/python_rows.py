"""Arrow rows as the dicts that a map function gets, and what it returns as Arrow rows again."""

import json
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from io import BytesIO
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from shardmill.base.causes import cause_of
from shardmill.base.errors import Error
from shardmill.columns.plain import make_plain
from shardmill.readers.json.json_records import as_json_text
from shardmill.readers.python_values import NO_ONE_TYPE, as_numpy, column_of
from shardmill.readers.reading import CLASSES, SHAPE, TYPE, batch_of

NUMBER_CELLS = b"shardmill.number_cells"  # field metadata: text that is known to spell numbers

_ARROW_TYPES: dict[type, pa.DataType] = {
    str: pa.string(),
    bytes: pa.binary(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
}
_KINDS = (types.is_integer, types.is_floating, types.is_decimal, types.is_timestamp, types.is_time)


def plain_rows(rows: pa.RecordBatch) -> pa.RecordBatch:
    """The rows in Arrow's plain types, with each tensor's shape in its field."""
    columns = []
    for field, array in zip(rows.schema, rows.columns, strict=True):
        array, shape = make_plain(field, array)
        metadata = (field.metadata or {}) | ({SHAPE: json.dumps(shape)} if shape else {})
        columns.append((pa.field(field.name, array.type, metadata=metadata), array))
    return batch_of(columns)


def to_columns(rows: pa.RecordBatch) -> dict[str, list[Any]]:
    """A list for each column of a batch that `plain_rows` gave."""
    return dict(zip(rows.schema.names, map(_values, rows.schema, rows.columns), strict=True))


def to_dicts(rows: pa.RecordBatch) -> Iterator[dict[str, Any]]:
    """A dict for each row of a batch that `plain_rows` gave."""
    columns = to_columns(rows)
    return map(dict, map(zip, repeat(list(columns)), zip(*columns.values(), strict=True)))


def with_class_names(field: pa.Field, array: pa.Array) -> pa.Array:
    """Labels that a file stores by number, as their names. One outside the classes is null."""
    if not (classes := _classes(field)):
        return array
    numbers = array.fill_null(-1).to_numpy()
    return pa.array(classes).take(pa.array(numbers, mask=(numbers < 0) | (numbers >= len(classes))))


def _classes(field: pa.Field) -> list[str]:
    has_numbers = types.is_signed_integer(field.type)
    return json.loads((field.metadata or {}).get(CLASSES, "[]")) if has_numbers else []


def _values(field: pa.Field, array: pa.Array) -> list[Any]:
    metadata = field.metadata or {}
    if SHAPE in metadata and types.is_fixed_size_list(field.type):
        stacked = np.array(array.flatten()).reshape(-1, *json.loads(metadata[SHAPE]))
        tensors = iter(stacked)
        return [next(tensors) if valid else None for valid in array.is_valid().to_pylist()]
    values = with_class_names(field, array).to_pylist()
    if metadata.get(TYPE) == b"json":
        return [text and json.loads(text) for text in values]
    if NUMBER_CELLS in metadata:
        return [c and (int(c) if c.removeprefix("-").isdigit() else float(c)) for c in values]
    return values


def from_columns(
    returned: Mapping[str, list[Any]], given: pa.Schema, json_columns: Collection[str]
) -> pa.RecordBatch:
    """A batch of the values that a function returned for rows of the `given` schema.

    A column that keeps its name and its kind of value keeps all that its reader knew of it.
    """
    fields, columns = {field.name: field for field in given}, []
    for name, values in returned.items():
        if not isinstance(name, str):
            raise Error(f"returned a key of type {type(name).__name__}. Column names are text.")
        try:
            before = fields.get(name) or pa.field(name, pa.null())
            columns.append(_column(values, before, name in json_columns))
        except NO_ONE_TYPE as error:
            raise Error(
                f"returned values for {name!r} that fit no one type ({cause_of(error)}). Convert "
                "them to one, or declare the column as {type: json}."
            ) from None
    return batch_of(columns)


def _column(values: list[Any], before: pa.Field, is_json: bool) -> tuple[pa.Field, pa.Array]:
    name, metadata = before.name, before.metadata or {}
    kinds = set(map(type, values)) - {type(None)}
    is_text = all(issubclass(kind, str) for kind in kinds)
    pillow = sys.modules.get("PIL.Image")
    if pillow and any(issubclass(kind, pillow.Image) for kind in kinds):
        files = [_as_png(value) if isinstance(value, pillow.Image) else value for value in values]
        return pa.field(name, pa.binary(), metadata={TYPE: "image"}), pa.array(files, pa.binary())
    # As in a CSV cell, text in a column that is declared as JSON is JSON already.
    if metadata.get(TYPE) == b"json" or (is_json and not is_text):
        texts = pa.array(map(as_json_text, values), pa.string())
        return pa.field(name, pa.string(), metadata={TYPE: "json"}), texts
    if is_text and (classes := _classes(before)):
        numbers: dict[str | None, int | None] = {
            None: None,
            **{c: n for n, c in enumerate(classes)},
        }
        if numbers.keys() >= set(values):
            return before, pa.array([numbers[value] for value in values], before.type)
        return pa.field(name, pa.string(), metadata={TYPE: "label"}), pa.array(values, pa.string())
    if types.is_map(before.type):  # its pairs have no type that Arrow could infer
        with suppress(*NO_ONE_TYPE):
            return before, pa.array(values, before.type)
    array, shape = _array_of(values, kinds)
    if not shape and NUMBER_CELLS not in metadata and _is_alike(array.type, before.type):
        with suppress(*NO_ONE_TYPE):
            return before, array if array.type == before.type else pa.array(values, before.type)
    return pa.field(name, array.type, metadata=shape), array


def _array_of(values: list[Any], kinds: set[type]) -> tuple[pa.Array, dict[bytes, str] | None]:
    """As `column_of`, but without a look at each value where their one class tells the type."""
    if len(kinds) == 1 and (known := _ARROW_TYPES.get(*kinds)):
        with suppress(OverflowError):
            return pa.array(values, known), None
    return column_of(
        values if kinds <= {*_ARROW_TYPES, list, dict} else list(map(as_numpy, values))
    )


def _as_png(image: Any) -> bytes:
    """A Pillow image as a file that loses none of its pixels' values."""
    if image.mode in ("CMYK", "YCbCr", "HSV"):
        image = image.convert("RGB")
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B"):
        raise Error(
            f"returned an image of the mode {image.mode}, which PNG cannot hold. Convert it, or "
            "return its pixels as a NumPy array."
        )
    try:
        image.save(file := BytesIO(), "PNG")
    except OSError as error:  # Pillow decodes an opened file only now
        raise Error(f"returned an image that cannot be read ({cause_of(error)}).") from None
    return file.getvalue()


def _is_alike(found: pa.DataType, before: pa.DataType) -> bool:
    """Whether Python's values of `before` come back as `found`, as a float32 does as a float64."""
    if types.is_list(found) and (types.is_list(before) or types.is_fixed_size_list(before)):
        return _is_alike(found.value_type, before.value_type)
    if types.is_struct(found) and types.is_struct(before):
        return found.names == before.names and all(
            _is_alike(ours.type, theirs.type) for ours, theirs in zip(found, before, strict=True)
        )
    same_kind = any(is_kind(found) and is_kind(before) for is_kind in _KINDS)
    return found in (before, pa.null()) or same_kind
