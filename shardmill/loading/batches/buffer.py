"""A window's buffer, which holds the values of all its columns, and copying runs out of it."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.loading.batches.memory import Memory

_ALIGNMENT = 64
_UNCHECKED = pc.TakeOptions(boundscheck=False)


class WindowBuffer:
    """Bytes that are filled from the front. Offsets into them hold when they move to grow."""

    def __init__(self, memory: Memory, size: int) -> None:
        self._memory, self._used = memory, 0
        self._move_to(memory.take(size))

    def room(self, size: int) -> memoryview:
        """Returns the next `size` bytes. Fill them before asking for more."""
        start = self.reserve(size)
        return self.bytes.data[start : start + size]

    def reserve(self, size: int) -> int:
        """Sets `size` bytes aside, and returns their offset."""
        start = -(-self._used // _ALIGNMENT) * _ALIGNMENT
        if start + size > len(self.bytes):
            larger = self._memory.take(start + size)
            larger[: self._used] = self.bytes[: self._used]
            self._move_to(larger)
        self._used = start + size
        return start

    def place(self, content: pa.Buffer, start: int, size: int) -> int:
        """Returns the offset of some bytes of `content`, which are copied if they lie elsewhere."""
        offset = content.address - self._arrow.address
        if 0 <= offset < self._used and offset % 8 == 0:
            return offset + start
        return self.append(np.frombuffer(content, np.uint8, size, start))

    def append(self, values: np.ndarray) -> int:
        """Copies a flat array to the end, and returns its offset."""
        start = self.reserve(values.nbytes)
        self.view(start, len(values), values.dtype)[:] = values
        return start

    def view(self, offset: int, count: int, dtype: np.dtype) -> np.ndarray:
        return np.ndarray(count, dtype, self.bytes, offset)

    def runs(self, offsets: np.ndarray, sizes: np.ndarray) -> "Runs":
        return Runs(self._arrow, offsets, sizes)

    def _move_to(self, room: np.ndarray) -> None:
        self.bytes, self._arrow = room, pa.py_buffer(room)


class Runs:
    """Runs of bytes, of any sizes and at any places, that can be copied out end to end.

    Arrow does that for the values of a binary array, so these are every second value of one. The
    values between them would be invalid, and are never read.
    """

    def __init__(self, content: pa.Buffer, offsets: np.ndarray, sizes: np.ndarray) -> None:
        bounds = np.zeros(2 * len(sizes) + 2, np.int64)
        bounds[1:-1:2], bounds[2:-1:2] = offsets, offsets + sizes
        # From the last bound Arrow guesses how much memory a copy needs.
        bounds[-1] = min(3 * int(sizes.sum()), content.size)
        buffers = [None, pa.py_buffer(bounds), content]
        self._values = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)
        odd = pa.py_buffer(np.arange(1, 2 * len(sizes), 2))
        self._odd = pa.Array.from_buffers(pa.int64(), len(sizes), [None, odd])

    def copy(self, start: int, stop: int) -> pa.Array:
        """Returns these runs as a binary array in new memory."""
        chosen = self._odd.slice(start, stop - start)
        return pc.call_function("array_take", [self._values, chosen], _UNCHECKED)


def runs_of_size(content: np.ndarray, size: int, stop: int | None = None) -> np.ndarray:
    """The run that starts at each byte before `stop`, as an item that NumPy copies in one go."""
    count = len(content) - size + 1 if stop is None else stop
    return np.ndarray(count, _item_of(size), content, 0, 1)


@lru_cache(maxsize=1 << 13)
def _item_of(size: int) -> np.dtype:
    return np.dtype((np.void, size))
