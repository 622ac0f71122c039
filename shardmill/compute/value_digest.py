"""A digest of an array's values, which does not depend on how its buffers are laid out."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardmill.compute.lists import is_listlike, lengths_of


def value_digest(array: pa.Array) -> str:
    """Equal only for arrays of one type whose values have the same bits, so 0.0 is not -0.0."""
    running = xxhash.xxh3_128(f"{array.type} {len(array)}".encode())
    _update(running, array)
    return running.hexdigest()


def _update(running: xxhash.xxh3_128, array: pa.Array) -> None:
    kind, types = array.type, pa.types
    running.update(f"{array.null_count} ".encode())
    if array.null_count == len(array):
        return
    if array.null_count:
        running.update(np.packbits(array.is_null().to_numpy(zero_copy_only=False)).data)
        array = array.drop_null()
    if types.is_struct(kind):
        for child in array.flatten():
            _update(running, child)
    elif is_listlike(kind):
        running.update(lengths_of(array).data)
        _update(running, array.flatten())
    elif kind in (pa.string(), pa.binary()):
        running.update(pc.binary_length(array).to_numpy())
        offsets = np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, 4 * array.offset)
        running.update(memoryview(array.buffers()[2] or b"")[offsets[0] : offsets[-1]])
    elif types.is_boolean(kind):
        running.update(np.packbits(array.to_numpy(zero_copy_only=False)).data)
    elif types.is_primitive(kind):
        width = kind.byte_width
        running.update(array.buffers()[1].slice(array.offset * width, len(array) * width))
    else:  # a rarer type, whose equal values may then differ in their digests
        own = pa.record_batch({"": pa.concat_arrays([array])})
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), own.schema) as writer:
            writer.write_batch(own)
        running.update(sink.getvalue())
