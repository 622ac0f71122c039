"""One type for values that came with several, and casting to it."""

from collections.abc import Mapping
from functools import cache, partial

import numpy as np
import pyarrow as pa

from shardmill.base.causes import cause_of
from shardmill.base.dtypes import numpy_dtype
from shardmill.base.errors import Error
from shardmill.compute.lists import is_listlike
from shardmill.formats.manifest import ORIGIN, Column

_types = pa.types


def common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """Find the narrowest type that holds both, or return None when they conflict."""
    if a == b or _types.is_null(b):
        return a
    if _types.is_null(a):
        return b
    if _is_number(a) and _is_number(b):
        return _common_number(a, b)
    if is_listlike(a) and is_listlike(b):
        return _common_list(a, b)
    if _types.is_struct(a) and _types.is_struct(b):
        return _common_struct(a, b)
    return _promoted_by_arrow(a, b) if a.id == b.id else None


def _is_number(of: pa.DataType) -> bool:
    return _types.is_integer(of) or _types.is_floating(of)


def _common_number(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if _types.is_integer(a) and _types.is_integer(b) and pa.uint64() in (a, b):
        return pa.uint64()
    return pa.from_numpy_dtype(np.promote_types(numpy_dtype(a), numpy_dtype(b)))


def _common_struct(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    fields = {field.name: field.type for field in a}
    for field in b:
        fields[field.name] = common_type(fields.get(field.name, pa.null()), field.type)
    return None if any(t is None for t in fields.values()) else pa.struct(fields)


def _promoted_by_arrow(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """Unify two types that differ only in a parameter, such as the unit of a timestamp."""
    try:
        schemas = [pa.schema([("", a)]), pa.schema([("", b)])]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def _common_list(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    item = common_type(a.value_type, b.value_type)
    if item is None:
        return None
    if _types.is_list(a) or _types.is_list(b):
        return pa.list_(item)
    return pa.list_(item, a.list_size) if a.list_size == b.list_size else None


def changes_objects(own: pa.DataType, merged: pa.DataType, is_within: bool = False) -> bool:
    """Whether the wider type `merged` gives objects more keys, or makes their integers floats."""
    if _types.is_struct(own):
        return own.num_fields < merged.num_fields or any(
            changes_objects(field.type, merged.field(field.name).type, True) for field in own
        )
    if is_listlike(own):
        return changes_objects(own.value_type, merged.value_type, is_within)
    return is_within and _types.is_integer(own) and _types.is_floating(merged)


def widen(array: pa.Array, target: pa.DataType, column: str) -> pa.Array:
    """Cast a column to the wider type that other sources need, or explain why it does not fit."""
    try:
        return _widen(array, target)
    except pa.ArrowException as error:
        raise Error(
            f"Column {column!r} is {array.type} in one source, which does not fit {target}, the "
            f"type that the others need ({cause_of(error)}). Declare its type and dtype under "
            "`columns`."
        ) from None


def _widen(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Cast field by field.

    Arrow's own cast of a struct leaves wrong offsets in a field that is a list of nulls.
    """
    if array.type == target:
        return array
    if _types.is_null(array.type):
        return pa.nulls(len(array), target)
    mask = array.is_null() if array.null_count else None
    if _types.is_struct(target):
        have = dict(zip(array.type.names, array.flatten(), strict=True))
        nulls = cache(partial(pa.nulls, len(array)))
        children = [
            _widen(have[f.name], f.type) if f.name in have else nulls(f.type) for f in target
        ]
        return pa.StructArray.from_arrays(children, type=target, mask=mask)
    if _types.is_list(target) and _types.is_list(array.type):
        values = _widen(array.values, target.value_type)
        own = array.buffers()[:2]
        return pa.Array.from_buffers(target, len(array), own, -1, array.offset, [values])
    return array.cast(target)


def conform(batch: pa.RecordBatch, columns: Mapping[str, Column]) -> pa.RecordBatch:
    """Give rows stored under an older schema exactly these columns, and ORIGIN last."""
    have = dict(zip(batch.schema.names, batch.columns, strict=True))
    nulls = cache(partial(pa.nulls, batch.num_rows))
    arrays = {
        name: widen(have[name], c.arrow_type, name) if name in have else nulls(c.arrow_type)
        for name, c in columns.items()
    }
    return pa.record_batch(arrays | ({ORIGIN: have[ORIGIN]} if ORIGIN in have else {}))
