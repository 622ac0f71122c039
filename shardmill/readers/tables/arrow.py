"""Arrow IPC files and streams, which include Feather version 2 and `datasets` caches."""

import mmap
from collections.abc import Iterator

import pyarrow as pa

from shardmill.readers.input_file import InputFile
from shardmill.readers.reading import Chunk, Reading, numbered_chunk
from shardmill.readers.tables.columnar import decoded_bytes, interpreter


def read(file: InputFile, reading: Reading) -> Iterator[Chunk]:
    with file.on_disk(reading.scratch) as path, path.open("rb") as handle:
        # Mapped, so that one record batch may be larger than memory.
        mapped = mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ)
        schema, batches = _open(pa.py_buffer(mapped))
        interpret, done = interpreter(schema, file.place), 0
        for batch in batches:
            for rows in _copies(batch, reading.chunk_bytes):
                mapped.madvise(mmap.MADV_DONTNEED)
                yield numbered_chunk(interpret(rows), file.place, done)
                done += rows.num_rows
        if not done:
            yield numbered_chunk(interpret(pa.RecordBatch.from_pylist([], schema)), file.place, 0)


def _open(content: pa.Buffer) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    if content[:6] == b"ARROW1":
        whole = pa.ipc.open_file(content)
        return whole.schema, map(whole.get_batch, range(whole.num_record_batches))
    stream = pa.ipc.open_stream(content)
    return stream.schema, iter(stream)


def _copies(batch: pa.RecordBatch, chunk_bytes: int) -> Iterator[pa.RecordBatch]:
    """Checked copies of a batch's slices. Arrow trusts the offsets in a file until asked."""
    batch.validate()
    size = decoded_bytes(batch)
    if size <= chunk_bytes:
        batch.validate(full=True)
    step = max(1, batch.num_rows * chunk_bytes // size)
    for start in range(0, batch.num_rows if batch.num_columns else 0, step):
        rows = pa.concat_batches([batch.slice(start, step)])
        if size > chunk_bytes:
            rows.validate(full=True)
        yield rows
