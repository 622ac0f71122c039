"""Arrays whose first axis is the row, as NumPy, PyTorch and IDX files hold them."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.readers.limits import MAX_RECORD_BYTES, record_too_large
from shardmill.readers.reading import SHAPE, Chunk, Reading, batch_of, numbered_chunk

UNNAMED = "data"


@dataclass(frozen=True)
class ArrayRows:
    """An array too large to hold. `take(start, stop)` is called for successive ranges."""

    name: str
    count: int
    row_bytes: int
    take: Callable[[int, int], np.ndarray | pa.Array]


def streamed_array(
    name: str, stream: IO[bytes], shape: Sequence[int], dtype: np.dtype
) -> ArrayRows:
    """Returns an array whose values are the rest of `stream`, in row-major order."""
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    if not shape[0] and stream.read(1):
        raise OSError("its header declares no rows, but more follows")

    def take(start: int, stop: int) -> np.ndarray:
        content = stream.read((stop - start) * row_bytes)
        if len(content) < (stop - start) * row_bytes:
            found = start + len(content) // row_bytes
            raise EOFError(f"it ends after {found:,} of its {shape[0]:,} rows")
        # Reaching the end also makes zip and gzip compare their checksums.
        if stop == shape[0] and stream.read(1):
            raise OSError(f"more follows the {shape[0]:,} rows that its header declares")
        return np.frombuffer(content, dtype).reshape(stop - start, *shape[1:])

    return ArrayRows(name, shape[0], row_bytes, take)


def column_names(found: Sequence[str], place: str, reading: Reading) -> Sequence[str]:
    """Returns options.column_names if it has a name for each column, or else those found."""
    given = reading.source.options.column_names
    if given and len(given) != len(found):
        raise Error(
            f"{place} has {len(found)} columns ({', '.join(found[:8])}), but options.column_names "
            f"gives {len(given)} names. Give one for each."
        )
    return given or found


def array_chunks(arrays: Sequence[ArrayRows], place: str, reading: Reading) -> Iterator[Chunk]:
    """Yields chunks with a column for each array, which must all have as many rows."""
    if len({array.count for array in arrays}) > 1:
        counts = ", ".join(f"{array.name} has {array.count:,}" for array in arrays[:8])
        raise Error(
            f"{place}: its arrays must have as many rows as each other, but {counts}. Choose "
            "those that belong together with options.members."
        )
    count, row_bytes = arrays[0].count if arrays else 0, sum(array.row_bytes for array in arrays)
    if row_bytes > MAX_RECORD_BYTES:
        raise record_too_large(place, "The first axis of an array must be its rows.")
    if count and (hollow := [array.name for array in arrays if not array.row_bytes]):
        raise Error(f"{place}: the rows of {hollow[0]!r} hold no values. Leave that array out.")
    step = max(1, reading.chunk_bytes // max(1, row_bytes))
    for start in range(0, count, step):
        stop = min(count, start + step)
        columns = [
            column for array in arrays for column in _split(array.name, array.take(start, stop))
        ]
        names = column_names([name for name, _ in columns], place, reading)
        named = zip(names, (values for _, values in columns), strict=True)
        yield numbered_chunk(batch_of([to_column(*pair, place) for pair in named]), place, start)


def _split(name: str, values: np.ndarray | pa.Array) -> list[tuple[str, np.ndarray | pa.Array]]:
    """Returns a column for each field of a structured array, or else the array itself."""
    if isinstance(values, pa.Array) or not values.dtype.names:
        return [(name, values)]
    prefix = "" if name == UNNAMED else f"{name}_"
    return [(prefix + part, values[part]) for part in values.dtype.names]


def to_column(name: str, values: np.ndarray | pa.Array, place: str) -> tuple[pa.Field, pa.Array]:
    """Converts an array's rows to numbers, text or flat tensors whose field has their shape."""
    if isinstance(values, pa.Array):
        return pa.field(name, values.type), values
    flat = flat_values(values, f"{place}: array {name!r}")
    if values.ndim == 1:
        return pa.field(name, flat.type), flat
    tensors = pa.FixedSizeListArray.from_arrays(flat, math.prod(values.shape[1:]))
    return pa.field(name, tensors.type, metadata={SHAPE: json.dumps(values.shape[1:])}), tensors


def as_steps(values: np.ndarray, place: str) -> pa.Array:
    """The items of a sequence, each with the shape of the axes after the first."""
    steps = flat_values(values, place)
    for size in reversed(values.shape[1:]):
        steps = pa.FixedSizeListArray.from_arrays(steps, size)
    return steps


def flat_values(values: np.ndarray, place: str) -> pa.Array:
    """Returns an array's values in row-major order, or refuses a type that shards cannot hold."""
    kind = values.dtype.kind
    if kind not in "biufUSMm" or (kind == "f" and values.dtype.itemsize > 8):
        raise Error(
            f"{place} has the type {values.dtype}, which shards cannot hold. Save it as integers, "
            "floats of up to 64 bits or text; a complex number can be two floats."
        )
    flat = np.ascontiguousarray(values, values.dtype.newbyteorder("=")).reshape(-1)
    if kind == "U" and flat.size and flat.view(np.uint32).max() > 0x10FFFF:
        raise UnicodeError("its text is not Unicode")
    if kind in "US":  # Arrow would cut each value at its first NUL
        return pa.array(flat.tolist(), pa.string() if kind == "U" else pa.binary())
    return pa.array(flat)
