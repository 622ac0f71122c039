"""Values spelt as bytes to hash, which stay the same when their type is widened.

These spellings must never change, since a row's side of a holdout follows from them.
"""

import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.compute.lists import is_listlike, is_numeric, lengths_of, offsets_of

_types = pa.types
_NAN_BITS = np.float64("nan").view("<i8")


def as_bytes(array: pa.Array) -> list[bytes | None]:
    """Spell values as bytes that are equal for equal values, whatever their width or unit.

    What is missing or empty is false.
    """
    arrow_type = array.type
    if _types.is_floating(arrow_type):
        array = float_text(array.cast(pa.float64()))
    elif (
        _types.is_timestamp(arrow_type)
        or _types.is_time(arrow_type)
        or _types.is_duration(arrow_type)
    ):
        array = _in_microseconds(array)
    elif _types.is_decimal(arrow_type):
        array = pa.array(map(plain_value, array.to_pylist()), pa.string())
    elif holds_numbers(arrow_type):
        return _lists_as_bytes(array)
    elif _types.is_nested(arrow_type):
        return [_nested_as_bytes(plain_value(row)) for row in array.to_pylist()]
    elif arrow_type != pa.binary():
        array = array.cast(pa.string())
    return array.cast(pa.binary()).to_pylist()


def holds_numbers(arrow_type: pa.DataType) -> bool:
    """Whether this is a list of numbers or of flat tensors."""
    if not is_listlike(arrow_type):
        return False
    item = arrow_type.value_type
    return is_numeric(item.value_type if _types.is_fixed_size_list(item) else item)


def float_text(floats: pa.Array) -> pa.Array:
    whole = pc.and_(pc.equal(pc.floor(floats), floats), pc.less(pc.abs(floats), 2.0**63))
    if not whole.true_count:
        return floats.cast(pa.string())
    integers = pc.if_else(whole, floats, 0.0).cast(pa.int64(), safe=False)
    return pc.if_else(whole, integers.cast(pa.string()), floats.cast(pa.string()))


def _in_microseconds(times: pa.Array) -> pa.Array:
    """Spell times in microseconds as text, because a cast to a finer unit can overflow.

    Instants are given in UTC.
    """
    unit, zone = times.type.unit, "Z" if getattr(times.type, "tz", None) else ""
    text = (times.cast(pa.timestamp(unit)) if zone else times).cast(pa.string())
    is_count = _types.is_duration(times.type)
    if unit == "ns":
        text = pc.replace_substring_regex(text, "([0-9]{3})$", r" \1")
        text = pc.replace_substring_regex(text, " 000$", "")
    zeros = {"s": "000000" if is_count else ".000000", "ms": "000"}.get(unit, "")
    text = pc.binary_join_element_wise(text, zeros, zone, "")
    return pc.replace_substring_regex(text, "^0+$", "0") if is_count else text


def _lists_as_bytes(lists: pa.Array) -> list[bytes | None]:
    """Spell lists of numbers with eight bytes a number, in which 1.0 and 1 are alike."""
    ends, items = offsets_of(lengths_of(lists)), lists.flatten()
    if is_listlike(items.type):
        ends, items = offsets_of(lengths_of(items))[ends], items.flatten()
    if _types.is_floating(items.type):
        floats = items.to_numpy(zero_copy_only=False)
        with np.errstate(invalid="ignore"):
            words = floats.astype("<f8").view("<i8")
            whole = np.flatnonzero(np.trunc(floats) == floats)
            integers = words[whole].view("<f8").astype("<i8")
        words[whole] = np.where(integers == words[whole].view("<f8"), integers, words[whole])
        words[np.isnan(floats)] = _NAN_BITS
    else:
        words = items.cast(pa.int64(), safe=False).fill_null(_NAN_BITS).to_numpy()
    buffers = [None, pa.py_buffer(ends * 8), pa.py_buffer(words)]
    return pa.Array.from_buffers(pa.large_binary(), len(lists), buffers).to_pylist()


def _nested_as_bytes(value: object) -> bytes | None:
    # Nulls alone have no type, so they must be spelt as they are in a list of numbers.
    if isinstance(value, list) and all(item is None for item in value):
        return _NAN_BITS.tobytes() * len(value)
    return json.dumps(value, sort_keys=True, default=repr).encode() if value else None


def plain_value(value: object) -> object:
    if isinstance(value, dict):
        return {key: plain_value(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [plain_value(item) for item in value]
    if isinstance(value, Decimal):
        whole, _, fraction = f"{value:f}".partition(".")
        return f"{whole}.{fraction.rstrip('0')}".rstrip(".")
    return int(value) if isinstance(value, float) and value.is_integer() else value
