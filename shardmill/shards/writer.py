"""Writing one shard: an Arrow IPC file whose record batches are the blocks."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import xxhash


@dataclass
class WrittenShard:
    """A shard on disk. `blocks` has each block's rows, offset, size, decoded size and checksum."""

    md5: str
    size: int
    blocks: list[tuple[int, int, int, int, int]]


class _HashingFile:
    """A file that hashes what passes through, while those bytes are still in the cache."""

    closed = False

    def __init__(self, out: BinaryIO, head: int) -> None:
        self._out, self._head_left = out, head
        self.whole, self.block = hashlib.md5(usedforsecurity=False), xxhash.xxh3_64()

    def write(self, content: bytes | pa.Buffer) -> None:
        self._out.write(content)
        self.whole.update(content)
        if self._head_left > 0:
            self._head_left -= len(content)
        else:
            self.block.update(content)


def write_shard(
    path: Path, schema: pa.Schema, blocks: Iterable[pa.RecordBatch], compression: str | None
) -> WrittenShard:
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    # Arrow writes the magic bytes and the schema together with the first block.
    head = 8 + schema.serialize().size
    places = []
    with path.open("wb") as out:
        sink = _HashingFile(out, head)
        with pa.ipc.new_file(sink, schema, options=options) as writer:
            start = head
            for block in blocks:
                sink.block.reset()
                writer.write_batch(block)
                size = out.tell() - start
                decoded = pa.ipc.get_record_batch_size(block) if compression else size
                places.append((block.num_rows, start, size, decoded, sink.block.intdigest()))
                start += size
        return WrittenShard(sink.whole.hexdigest(), out.tell(), places)
