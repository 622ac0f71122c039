"""IDX, the format of MNIST."""

import struct
from collections.abc import Iterator

import numpy as np

from shardmill.readers.arrays.array_rows import array_chunks, streamed_array
from shardmill.readers.input_file import InputFile, damaged
from shardmill.readers.layouts.path_columns import LABEL
from shardmill.readers.reading import TYPE, Chunk, Reading

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_AXES = 8


def read(file: InputFile, reading: Reading) -> Iterator[Chunk]:
    with file.open() as stream:
        try:
            zero, code, axes = struct.unpack(">HBB", stream.read(4))
            if zero or code not in _DTYPES or not 1 <= axes <= _MAX_AXES:
                raise damaged(file.place, "idx", "it does not start as an IDX file does")
            shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
        except struct.error:
            raise damaged(file.place, "idx", "it ends within its header") from None
        dtype = np.dtype(_DTYPES[code])
        is_label = axes == 1 and dtype.kind != "f"
        rows = streamed_array(LABEL if is_label else "image", stream, shape, dtype)
        for chunk in array_chunks([rows], file.place, reading):
            if is_label:
                field = chunk.rows.field(0).with_metadata({TYPE: "label"})
                chunk = Chunk(chunk.rows.set_column(0, field, chunk.rows.column(0)), chunk.place)
            yield chunk
