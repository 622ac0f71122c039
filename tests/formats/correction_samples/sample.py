"""What a sample is, and the files that samples of several parts need."""

import json
import struct
import zlib
from dataclasses import dataclass, field


@dataclass
class Sample:
    """The files of raw/, the keys of their entry under `sources`, and the rest of params.yaml."""

    files: dict
    entry: dict = field(default_factory=dict)
    params: dict = field(default_factory=dict)


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def png(shade):
    """Two grey pixels, in a block that is stored and not compressed."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    line = bytes([0, shade, 255 - shade])
    stream = b"\x78\x01\x01\x03\x00\xfc\xff" + line + struct.pack(">I", zlib.adler32(line))
    header = struct.pack(">IIBBBBB", 2, 1, 8, 0, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + stream, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))
