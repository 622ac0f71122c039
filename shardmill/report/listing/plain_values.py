"""Arrow values of any type as JSON, and as text."""

import base64
import json
import math
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from shardmill.base.text import escape_in_json
from shardmill.report.listing.listing import Role

_types = pa.types


def json_values(field: pa.Field, values: pa.Array) -> list[Any]:
    """Convert a column for `json_text`. A column of JSON gives the values that it spells."""
    if Role.of(field).type == "json":
        return [text and json.loads(text) for text in values.to_pylist()]
    # By way of text, a narrow float gains no digits, and a time needs no Python type to hold it.
    as_written = values.cast(_with_leaves(values.type, _written_type))
    return as_written.cast(_with_leaves(values.type, _json_type)).to_pylist()


def json_text(value: object) -> str:
    """One line of strict JSON that is safe to print. Bytes are in base64, and NaN is null."""
    try:
        return escape_in_json(_ENCODER.encode(value))
    except ValueError:
        return escape_in_json(_ENCODER.encode(_finite(value)))


def as_text(values: pa.Array) -> pa.Array:
    """Spell each value as a string: a nested one in JSON, and bytes in base64."""
    if not (_types.is_nested(values.type) or values.type == pa.binary()):
        return values.cast(pa.string())
    spell = _base64 if values.type == pa.binary() else json_text
    plain = json_values(pa.field("", values.type), values)
    return pa.array([None if value is None else spell(value) for value in plain], pa.string())


def _base64(content: Any) -> str:
    return base64.b64encode(content).decode()


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_base64)


def _finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value


def _written_type(leaf: pa.DataType) -> pa.DataType:
    return pa.string() if leaf == pa.float32() else _json_type(leaf)


def _json_type(leaf: pa.DataType) -> pa.DataType:
    if _types.is_temporal(leaf) or _types.is_decimal(leaf):
        return pa.string()
    return pa.float64() if _types.is_floating(leaf) else leaf


def _with_leaves(of: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    if _types.is_struct(of):
        return pa.struct([field.with_type(_with_leaves(field.type, change)) for field in of])
    if _types.is_map(of):
        return pa.map_(_with_leaves(of.key_type, change), _with_leaves(of.item_type, change))
    if _types.is_nested(of):
        return pa.list_(_with_leaves(of.value_type, change), getattr(of, "list_size", -1))
    return change(of)
