"""A 128-bit hash of each row's content, for de-duplication and holdouts.

It is taken from values as the source has them, and ignores column order, number width and empty
cells. So it does not change when other files widen the schema or add classes.
"""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardmill.columns.lists import is_listlike, is_numeric, lengths_of, offsets_of
from shardmill.readers.column_names import fold

_SLICE_BYTES = 1_000_000


def fingerprints(batch: pa.RecordBatch) -> np.ndarray:
    """uint64 [rows, 2]."""
    total = np.zeros((batch.num_rows, 2), np.uint64)
    step = max(batch.num_rows * _SLICE_BYTES // max(batch.nbytes, 1), 1)
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        seed = xxhash.xxh3_64_intdigest(fold(name).encode())
        for start in range(0, len(array), step):
            values = _as_bytes(array[start : start + step])
            digests = [xxhash.xxh3_128_digest(v, seed) if v else bytes(16) for v in values]
            total[start : start + step] += np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2)
    return total


def held_out(prints: np.ndarray, fraction: float) -> np.ndarray:
    return prints[:, 1] < np.uint64(int(fraction * 2**64))


def _as_bytes(array: pa.Array) -> list[bytes | None]:
    if pa.types.is_floating(array.type):
        array = array.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(array), array), pc.less(pc.abs(array), 2.0**63))
        integers = pc.if_else(whole, array, 0.0).cast(pa.int64(), safe=False)
        array = pc.if_else(whole, integers.cast(pa.string()), array.cast(pa.string()))
    elif is_listlike(array.type) and _holds_numbers(array.type):
        return _lists_as_bytes(array)
    elif pa.types.is_nested(array.type):
        rows = map(_canonical, array.to_pylist())
        return [json.dumps(r, sort_keys=True, default=repr).encode() if r else None for r in rows]
    elif array.type != pa.binary():
        array = array.cast(pa.string())
    return array.cast(pa.binary()).to_pylist()


def _holds_numbers(kind: pa.DataType) -> bool:
    item = kind.value_type
    return is_numeric(item.value_type if pa.types.is_fixed_size_list(item) else item)


def _lists_as_bytes(lists: pa.Array) -> list[bytes | None]:
    ends, items = offsets_of(lengths_of(lists)) * 8, lists.flatten()
    if is_listlike(items.type):
        ends, items = offsets_of(lengths_of(items))[ends // 8] * 8, items.flatten()
    values = items.to_numpy(zero_copy_only=False)
    if values.dtype.kind in "fO":
        values = values.astype("<f8")
        with np.errstate(invalid="ignore"):
            whole = values.astype("<i8")
        values = np.where(whole == values, whole, values.view("<i8"))
    content = values.astype("<i8").tobytes()
    return list(map(content.__getitem__, map(slice, ends[:-1].tolist(), ends[1:].tolist())))


def _canonical(value: object) -> object:
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
