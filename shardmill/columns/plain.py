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
def plain_type(arrow_type: pa.DataType) -> pa.DataType:
    """Strip a type of dictionaries, views, 64-bit offsets, extensions and item names."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        return plain_type(arrow_type.storage_type)
    if _types.is_dictionary(arrow_type) or _types.is_run_end_encoded(arrow_type):
        return plain_type(arrow_type.value_type)
    if _types.is_large_string(arrow_type) or _types.is_string_view(arrow_type):
        return pa.string()
    if arrow_type in (pa.large_binary(), pa.binary_view()) or _types.is_fixed_size_binary(
        arrow_type
    ):
        return pa.binary()
    if _types.is_map(arrow_type):
        return pa.map_(plain_type(arrow_type.key_type), plain_type(arrow_type.item_type))
    if _types.is_fixed_size_list(arrow_type):
        return pa.list_(plain_type(arrow_type.value_type), arrow_type.list_size)
    if hasattr(arrow_type, "value_field"):
        return pa.list_(plain_type(arrow_type.value_type))
    if _types.is_struct(arrow_type):
        return pa.struct([(field.name, plain_type(field.type)) for field in arrow_type])
    if _types.is_union(arrow_type):
        raise Error(
            f"it has the Arrow type {arrow_type}. Write each kind of value to its own column."
        )
    return arrow_type


def make_plain(field: pa.Field, array: pa.Array) -> tuple[pa.Array, tuple[int, ...]]:
    """Cast an array to its plain type with tensors flat, and find its tensors' shape if any."""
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
    """Flatten nested fixed-size lists of numbers to one level, and return their shape too."""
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
