"""Parquet, a page at a time, so that a row group may be larger than memory."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.base.remarks import warn
from shardmill.readers.bookmark import Excerpt
from shardmill.readers.input_file import InputFile, damaged
from shardmill.readers.reading import Chunk, Reading, numbered_chunk
from shardmill.readers.tables.columnar import decoded_bytes, interpreter, leaf_types
from shardmill.readers.tables.times import is_beyond_nanoseconds, ticks, timestamps

_BUFFERS_BYTES = 1 << 20
_FIRST_BATCH_ROWS = 64
_GROWTH = 32


def read(file: InputFile, reading: Reading) -> Iterator[Chunk]:
    excerpt = reading.excerpt or Excerpt()
    mark, stop = excerpt.mark, excerpt.stop
    with _seekable(file, reading) as handle:
        metadata = pq.read_metadata(handle)
        buffers = _BUFFERS_BYTES
        if file.is_ranged and mark.offset:  # past the short head, as each refill costs a request
            buffers = max(buffers, 2 * reading.chunk_bytes)
        opened = partial(
            pq.ParquetFile,
            handle,
            metadata=metadata,
            buffer_size=max(4096, buffers // max(1, metadata.num_columns)),
            pre_buffer=False,
            page_checksum_verification=True,
        )
        mark.learned["int96"] = mark.learned.get("int96") or _int96_unit(opened, file.place)
        parquet = opened(coerce_int96_timestamp_unit=mark.learned["int96"])
        schema = parquet.schema_arrow
        interpret = interpreter(schema, file.place)
        # Parquet's reader takes text on trust; numbers cannot be invalid.
        unchecked = [
            position
            for position, field in enumerate(schema)
            if not all(map(pa.types.is_primitive, leaf_types(field.type, file.place)))
        ]
        bounds = _bounds(metadata)
        first = bisect_right(bounds, mark.offset) - 1 if mark.offset else 0
        done = bounds[first]
        for batch in _batches(parquet, first, reading.chunk_bytes):
            skipped = min(max(mark.offset - done, 0), batch.num_rows)
            done += skipped
            batch = batch.slice(skipped, None if stop is None else stop - done)
            for position in unchecked:
                batch.column(position).validate(full=True)
            yield numbered_chunk(interpret(batch), file.place, done)
            if (done := done + batch.num_rows) == stop:
                break
        mark.offset = done
        if done not in (stop, metadata.num_rows):
            raise damaged(file.place, "parquet", f"it has {done} of its {metadata.num_rows} rows")
        if not done:
            yield numbered_chunk(interpret(pa.RecordBatch.from_pylist([], schema)), file.place, 0)


def row_group_bounds(file: InputFile) -> list[int]:
    """The row at which each group starts, and then the number of rows."""
    with file.open() as stream:
        return _bounds(pq.read_metadata(stream))


def _bounds(metadata: pq.FileMetaData) -> list[int]:
    sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
    return list(accumulate(sizes, initial=0))


@contextmanager
def _seekable(file: InputFile, reading: Reading) -> Iterator[pa.NativeFile]:
    if reading.excerpt and not file.path:  # in a store, from which only its part is wanted
        with file.open() as stream:
            yield pa.PythonFile(stream, "r")
    else:
        with file.on_disk(reading.scratch) as path, pa.OSFile(os.fspath(path)) as handle:
            yield handle


def _int96_unit(opened: Callable[..., pq.ParquetFile], place: str) -> str:
    """Chooses the unit for Spark's INT96 times, as nanoseconds wrap round after 2262."""
    micro, nano = (opened(coerce_int96_timestamp_unit=unit) for unit in ("us", "ns"))
    columns = map(micro.schema.column, range(len(micro.schema)))
    if not (paths := [column.path for column in columns if column.physical_type == "INT96"]):
        return "ns"
    is_far = is_fine = False
    for pair in zip(*(file.iter_batches(columns=paths) for file in (micro, nano)), strict=True):
        for coarse, fine in zip(*(timestamps(b.to_struct_array()) for b in pair), strict=True):
            is_far |= is_beyond_nanoseconds(coarse)
            is_fine |= bool((ticks(coarse) * 1000 != ticks(fine)).any())
    if is_far and is_fine:
        warn(
            "nanoseconds",
            f"{place} has dates outside 1678 to 2261, so its times are cut to microseconds. To "
            "keep the nanoseconds, write such dates as nulls.",
        )
    return "us" if is_far else "ns"


def _batches(parquet: pq.ParquetFile, first: int, chunk_bytes: int) -> Iterator[pa.RecordBatch]:
    """Yields batches of about `chunk_bytes`, from the row group `first` on.

    The footer gives encoded sizes, which can be a thousandth of the decoded ones. So batches start
    small, and the size of each is set from the one before.

    A row group's `column()` would tell more, but aborts the process if the footer is damaged.
    """
    size = _FIRST_BATCH_ROWS
    for group in range(first, parquet.num_row_groups):
        footer = parquet.metadata.row_group(group)
        most = max(
            1, min(footer.num_rows * chunk_bytes // max(1, footer.total_byte_size), chunk_bytes)
        )
        for batch in parquet.iter_batches(min(size, most), row_groups=[group], use_threads=False):
            size = max(1, min(batch.num_rows * chunk_bytes // decoded_bytes(batch), size * _GROWTH))
            parquet.reader.set_batch_size(min(size, most))
            yield batch
