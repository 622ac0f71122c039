"""Columns of encoded files, such as images and recordings."""

from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa

from shardmill.base.causes import cause_of
from shardmill.base.errors import Error
from shardmill.compute.rejected import Rejected, wrong_type

T = TypeVar("T")


def as_files(array: pa.Array) -> pa.Array:
    """Take the bytes of each file. Hugging Face datasets keep them in a struct beside a path."""
    if pa.types.is_struct(array.type) and "bytes" in array.type.names:
        array = array.flatten()[array.type.names.index("bytes")]
    if array.type not in (pa.binary(), pa.null()):
        raise wrong_type(array.type, "a file's bytes. Decoded values are a tensor")
    return array.cast(pa.binary())


def decode_each(files: pa.Array, decode: Callable[[bytes], T], kind: str) -> list[T | None]:
    """Decode each file that is not null. Those that fail are rejected together."""
    results, bad = [], {}
    for row, file in enumerate(files):
        try:
            results.append(decode(file.as_py()) if file.is_valid else None)
        except (Error, MemoryError):
            raise
        except Exception as error:  # decoders raise many unrelated types on damaged files
            # Libraries name the stream, by its address, when they do not know its format.
            cause = "its format is unknown" if " at 0x" in str(error) else cause_of(error)
            bad[row] = f"the {kind} cannot be decoded ({cause})"
    if bad:
        raise Rejected(rows=bad)
    return results
