"""NumPy's .npy, read from front to back and never unpickled."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from tokenize import TokenError
from typing import IO

import numpy as np

from shardmill.base.errors import Error
from shardmill.readers.arrays.array_rows import UNNAMED, ArrayRows, array_chunks, streamed_array
from shardmill.readers.input_file import InputFile, damaged
from shardmill.readers.reading import Chunk, Reading

_BAD_HEADER = (
    ValueError,
    TypeError,
    LookupError,
    SyntaxError,
    RecursionError,
    MemoryError,
    TokenError,
)


def read(file: InputFile, reading: Reading) -> Iterator[Chunk]:
    with ExitStack() as stack:
        rows = open_array(UNNAMED, file, reading, stack)
        if rows is None:
            raise Error(f"{file.place} holds one value, not rows. Leave the file out.")
        yield from array_chunks([rows], file.place, reading)


def read_header(stream: IO[bytes], place: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether values are in Fortran's order, and their type."""
    try:
        version = np.lib.format.read_magic(stream)
        if version == (1, 0):
            shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, fortran, dtype = np.lib.format.read_array_header_2_0(stream)
        if version == (3, 0) and dtype.names:  # version 2, with names in UTF-8
            dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
    except _BAD_HEADER as error:
        raise damaged(place, "npy", error) from None
    if dtype.hasobject:
        raise Error(
            f"{place} holds Python objects, and loading them could run code. Save numbers or "
            "text instead; rows of different lengths fit Parquet or JSON Lines."
        )
    if any(not 0 <= size < 2**48 for size in shape) or dtype.shape:
        raise damaged(place, "npy", f"its shape is {shape}")
    return shape, fortran, dtype


def open_array(name: str, file: InputFile, reading: Reading, stack: ExitStack) -> ArrayRows | None:
    """Opens an array until `stack` ends. Returns None for a single value, which has no rows."""
    stream = stack.enter_context(file.open())
    shape, fortran, dtype = read_header(stream, file.place)
    if not shape:
        return None
    if not fortran or len(shape) == 1:
        return streamed_array(name, stream, shape, dtype)

    # Each row is spread over the whole file, so gather it by seeking.
    handle = stack.enter_context(stack.enter_context(file.on_disk(reading.scratch)).open("rb"))
    read_header(handle, file.place)
    offset, width = handle.tell(), math.prod(shape[1:])
    if handle.seek(0, 2) != offset + shape[0] * width * dtype.itemsize:
        raise damaged(file.place, "npy", f"its size does not suit its shape, {shape}")

    def take(start: int, stop: int) -> np.ndarray:
        runs = bytearray()
        for value in range(width):
            handle.seek(offset + (value * shape[0] + start) * dtype.itemsize)
            runs += handle.read((stop - start) * dtype.itemsize)
        return np.frombuffer(runs, dtype).reshape((stop - start, *shape[1:]), order="F")

    return ArrayRows(name, shape[0], width * dtype.itemsize, take)
