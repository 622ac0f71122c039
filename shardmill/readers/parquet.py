"""Parquet, a page at a time, so that a row group may be larger than memory."""

import os
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.readers.base import Chunk, Reading, numbered
from shardmill.readers.columnar import decoded_bytes, interpreter, leaf_types
from shardmill.readers.inputs import Input, damaged

_BUFFERS_BYTES = 4 << 20
_FIRST_BATCH_ROWS = 64
_GROWTH = 16


def read(file: Input, reading: Reading) -> Iterator[Chunk]:
    with file.on_disk(reading.scratch) as path, pa.OSFile(os.fspath(path)) as handle:
        metadata = pq.read_metadata(handle)
        parquet = pq.ParquetFile(
            handle,
            metadata=metadata,
            buffer_size=max(4096, _BUFFERS_BYTES // max(1, metadata.num_columns) // 4),
            pre_buffer=False,
            page_checksum_verification=True,
        )
        schema = parquet.schema_arrow
        interpret = interpreter(schema, file.place)
        # Parquet's reader takes text on trust; numbers cannot be invalid.
        unchecked = [
            position
            for position, field in enumerate(schema)
            if not all(map(pa.types.is_primitive, leaf_types(field.type, file.place)))
        ]
        done, expected = 0, 0
        for group in range(metadata.num_row_groups):
            expected += metadata.row_group(group).num_rows
            for batch in _batches(parquet, group, reading.chunk_bytes):
                for position in unchecked:
                    batch.column(position).validate(full=True)
                yield numbered(interpret(batch), file.place, done)
                done += batch.num_rows
        if not done == expected == metadata.num_rows:
            raise damaged(file.place, "parquet", f"it has {done} of its {metadata.num_rows} rows")
        if not done:
            yield numbered(interpret(pa.RecordBatch.from_pylist([], schema)), file.place, 0)


def _batches(parquet: pq.ParquetFile, group: int, chunk_bytes: int) -> Iterator[pa.RecordBatch]:
    """The footer gives encoded sizes, which can be a thousandth of the decoded ones. So batches
    of text start small, and the size of each is set from the one before."""
    footer = parquet.metadata.row_group(group)
    if footer.num_rows <= 0:
        return
    stated_bytes, has_text = 1, False
    for column in map(footer.column, range(footer.num_columns)):
        width = 8 if column.physical_type in ("INT64", "INT96", "DOUBLE") else 4
        stated_bytes += max(column.total_uncompressed_size, column.num_values * width)
        has_text |= column.physical_type.endswith("BYTE_ARRAY")
    most = max(1, min(footer.num_rows, footer.num_rows * chunk_bytes // stated_bytes))
    size = min(most, _FIRST_BATCH_ROWS) if has_text else most
    for batch in parquet.iter_batches(size, row_groups=[group], use_threads=False):
        fitting = batch.num_rows * chunk_bytes // decoded_bytes(batch)
        size = max(1, min(most, fitting, size * _GROWTH))
        parquet.reader.set_batch_size(size)
        yield batch
