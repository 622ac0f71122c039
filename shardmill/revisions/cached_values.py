"""Values that were worked out from stored rows, kept in the streaming cache."""

import pyarrow as pa
import xxhash

from shardmill.revisions.cache import Cache


def write_cached(cache: Cache, name: str, values: pa.ChunkedArray) -> None:
    table, sink = pa.table({"values": values}), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write(table)
    content = sink.getvalue().to_pybytes()
    cache.put(name, _checksum(name, content) + content)
    cache.settle()


def read_cached(cache: Cache, name: str) -> pa.ChunkedArray | None:
    entry = cache.get(name) or b""
    checksum, content = entry[:8], entry[8:]
    return (
        pa.ipc.open_stream(content).read_all()[0] if checksum == _checksum(name, content) else None
    )


def _checksum(name: str, content: bytes) -> bytes:
    return xxhash.xxh3_64_digest(name.encode() + content)
