"""Encoded images and audio: proof that each decodes, and audio as log-mel frames."""

import io
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa

from shardmill.base.causes import BadValue, cause_of
from shardmill.base.errors import Error, require
from shardmill.columns.mel import log_mel
from shardmill.compute.lists import lists_from
from shardmill.compute.rejected import Rejected, wrong_kind
from shardmill.compute.waveform import read_waveform
from shardmill.params.column_keys import LogMel

T = TypeVar("T")

MAX_PIXELS = 89_000_000


def as_bytes(array: pa.Array) -> pa.Array:
    """The bytes of each file. Hugging Face datasets keep them in a struct beside a path."""
    if pa.types.is_struct(array.type) and "bytes" in array.type.names:
        array = array.flatten()[array.type.names.index("bytes")]
    if array.type not in (pa.binary(), pa.null()):
        raise wrong_kind(array.type, "a file's bytes. Decoded values are a tensor")
    return array.cast(pa.binary())


def check_images(files: pa.Array) -> pa.Array:
    pillow = require("PIL.Image", "image", "An image column")

    def decode(content: bytes) -> None:
        with pillow.open(io.BytesIO(content)) as image:
            if image.width * image.height > MAX_PIXELS:
                raise BadValue(f"it has more than {MAX_PIXELS:,} pixels")
            image.draft(None, (1, 1))
            image.load()

    _decode_each(files, decode, "image")
    return files


def check_audio(files: pa.Array) -> pa.Array:
    _decode_each(files, lambda content: read_waveform(content, None)[1], "audio")
    return files


def to_log_mel(files: pa.Array, params: LogMel) -> pa.Array:
    def frames(content: bytes) -> np.ndarray:
        return log_mel(read_waveform(content, params.sample_rate)[0], params)

    rows = _decode_each(files, frames, "audio")
    values = np.concatenate([np.empty(0, np.float32), *(r.ravel() for r in rows if r is not None)])
    lengths = np.array([0 if row is None else len(row) for row in rows], np.int64)
    return lists_from(pa.FixedSizeListArray.from_arrays(values, params.mels), lengths, files)


def _decode_each(files: pa.Array, decode: Callable[[bytes], T], kind: str) -> list[T | None]:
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
