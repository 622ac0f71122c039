"""Messages between the training process and a worker.

They travel by socket, not by shared memory, so there is nothing to leak and no /dev/shm to fill.
"""

import io
import pickle
import socket
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

# Arrays of this size travel beside the pickle, which saves a copy at each end.
_LARGE_BYTES = 1 << 18

Parts = Sequence[Any]  # a pickle, then the buffers that it refers to


class _Pickler(pickle.Pickler):
    """A pickler that sends arrays and tensors as their bare buffers."""

    def reducer_override(self, value: Any) -> Any:
        # The standard reductions of arrays and tensors cost more than gathering a batch does.
        if type(value) is np.ndarray and value.dtype.kind in "biuf":
            return _array, _fields(value)
        if type(value) is torch.Tensor:
            try:
                return _tensor, _fields(value.numpy())
            except (TypeError, RuntimeError):  # bfloat16, sparse, or part of a graph
                pass
        return NotImplemented


def _fields(array: np.ndarray) -> tuple[Any, ...]:
    if not (array.flags.c_contiguous and array.flags.writeable):
        array = array.copy(order="C")
    return array.shape, array.dtype.str, pickle.PickleBuffer(array.data)


def _array(shape: tuple[int, ...], dtype: str, buffer: Any) -> np.ndarray:
    return np.ndarray(shape, dtype, buffer)


def _tensor(shape: tuple[int, ...], dtype: str, buffer: Any) -> torch.Tensor:
    return torch.from_numpy(np.ndarray(shape, dtype, buffer))


def pack(value: object, *, copy: bool = False) -> Parts:
    """Serializes a value. Without `copy`, its large arrays must not change until they are sent."""
    large: list[pickle.PickleBuffer] = []

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        if copy or buffer.raw().nbytes < _LARGE_BYTES:
            return True
        large.append(buffer)
        return False

    file = io.BytesIO()
    _Pickler(file, 5, buffer_callback=is_small).dump(value)
    return [pickle.PickleBuffer(file.getbuffer()), *large]


def unpack(parts: Parts) -> Any:
    # Both ends of the socket are this program's own processes: no stored data is unpickled.
    return pickle.loads(parts[0], buffers=parts[1:])


def size_of(parts: Parts) -> int:
    return sum(memoryview(part).nbytes for part in parts)


def send(channel: socket.socket, parts: Parts) -> None:
    views = [part.raw() for part in parts]
    channel.sendall(struct.pack(f"{len(views) + 1}Q", len(views), *map(len, views)))
    for view in views:
        channel.sendall(view)


def receive(channel: socket.socket) -> Parts:
    (count,) = struct.unpack("Q", _read(channel, 8))
    return [_read(channel, size) for size in struct.unpack(f"{count}Q", _read(channel, 8 * count))]


def _read(channel: socket.socket, size: int) -> memoryview:
    whole = rest = np.empty(size, np.uint8).data
    while rest:
        # One call for all of it: each return has to win the interpreter lock again.
        if not (count := channel.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[count:]
    return whole
