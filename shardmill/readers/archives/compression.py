"""gzip, bzip2, xz and zstd, undone as the file is read."""

import bz2
import gzip
import io
import lzma
import re
from collections.abc import Callable
from dataclasses import replace
from typing import IO, Any

import pyarrow as pa

from shardmill.readers.input_file import InputFile, PulledStream
from shardmill.readers.layouts.kinds import without_compression

_CODECS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    # pzstd starts with a skippable frame.
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda raw: pa.CompressedInputStream(raw, "zstd"),
}
_ANY_CODEC = re.compile(b"|".join(_CODECS))


def decompressed(file: InputFile) -> InputFile:
    """Returns the file with any compression undone.

    It goes by content, since servers and browsers unpack files without renaming them.
    """
    head = file.head(10)
    name = without_compression(file.name)
    if not _ANY_CODEC.match(head):
        return file if name == file.name else replace(file, name=name)
    codec = next(codec for magic, codec in _CODECS.items() if re.match(magic, head))
    charged = 0

    def open_plain() -> IO[bytes]:
        raw = file.open()
        stream, position = codec(raw), 0

        def pull(size: int) -> bytes:
            nonlocal position, charged
            data = stream.read(size)
            position += len(data)
            # Readers look at the start of a file more than once; it counts once.
            file.expansion.add(max(0, position - charged))
            charged = max(charged, position)
            return data

        return io.BufferedReader(PulledStream(pull, raw.close))

    return replace(file, name=name, open=open_plain, path=None, is_ranged=False)
