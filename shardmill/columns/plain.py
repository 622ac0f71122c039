"""One spelling for each Arrow type, whichever writer made the file."""

import json
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import Error
from shardmill.compute.lists import is_numeric, leaf_type
from shardmill.readers.reading import SHAPE

_types = pa.types


@lru_cache(maxsize=1024)
def plain_type(kind: pa.DataType) -> pa.DataType:
    """`kind` without dictionaries, views, 64-bit offsets, extensions or item names."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if _types.is_dictionary(kind) or _types.is_run_end_encoded(kind):
        return plain_type(kind.value_type)
    if _types.is_large_string(kind) or _types.is_string_view(kind):
        return pa.string()
    if kind in (pa.large_binary(), pa.binary_view()) or _types.is_fixed_size_binary(kind):
        return pa.binary()
    if _types.is_map(kind):
        return pa.map_(plain_type(kind.key_type), plain_type(kind.item_type))
    if _types.is_fixed_size_list(kind):
        return pa.list_(plain_type(kind.value_type), kind.list_size)
    if hasattr(kind, "value_field"):
        return pa.list_(plain_type(kind.value_type))
    if _types.is_struct(kind):
        return pa.struct([(field.name, plain_type(field.type)) for field in kind])
    if _types.is_union(kind):
        raise Error(f"it has the Arrow type {kind}. Write each kind of value to its own column.")
    return kind


def make_plain(field: pa.Field, array: pa.Array) -> tuple[pa.Array, tuple[int, ...]]:
    """The array in its plain type with tensors flat, and the shape of its tensors if any."""
    declared_shape = (field.metadata or {}).get(SHAPE)
    shape = tuple(json.loads(declared_shape)) if declared_shape else ()
    if isinstance(array.type, pa.FixedShapeTensorType):
        shape = tuple(array.type.shape)
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if isinstance(array, pa.RunEndEncodedArray):
        array = pc.run_end_decode(array)
    if isinstance(array, pa.DictionaryArray):
        array = array.dictionary_decode()
    target = plain_type(array.type)
    if not array.type.equals(target, check_metadata=True):
        array = array.cast(target)
    if not is_numeric(leaf_type(target)):
        return array, ()
    if _types.is_list(target) and _types.is_fixed_size_list(target.value_type):
        steps, found = _flat_tensors(array.values)
        if found:
            array = pa.Array.from_buffers(
                pa.list_(steps.type), len(array), array.buffers()[:2], -1, array.offset, [steps]
            )
        return array, shape or found
    array, found = _flat_tensors(array)
    return array, shape or found


def _flat_tensors(array: pa.Array) -> tuple[pa.Array, tuple[int, ...]]:
    shape, size, values = [], 1, array
    while _types.is_fixed_size_list(values.type):
        width = values.type.list_size
        shape.append(width)
        size *= width
        values = values.values.slice(values.offset * width, len(values) * width)
    if not shape or not is_numeric(values.type):
        return array, ()
    if len(shape) > 1:
        mask = array.is_null() if array.null_count else None
        array = pa.FixedSizeListArray.from_arrays(values, size, mask=mask)
    return array, tuple(shape)
