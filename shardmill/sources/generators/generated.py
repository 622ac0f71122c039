"""Turning what a generator yields into Arrow batches and files."""

import copy
from collections.abc import Iterator, Mapping, Set
from itertools import chain, pairwise
from typing import Any

import pyarrow as pa

from shardmill.base.causes import cause_of
from shardmill.base.errors import Error
from shardmill.readers.python_values import NO_ONE_TYPE, as_numpy, column_of

# Fixed, and not drawn from the memory budget, because they decide the pinned bytes.
_FILE_BYTES = 256_000_000
_BATCH_ROWS = 4096
_BATCH_BYTES = 16_000_000


def to_batches(
    items: Iterator[object], declared_rows: int | None, ends: Set[int]
) -> Iterator[pa.RecordBatch]:
    """The generator's rows and tables as batches. One ends at each row count in `ends`."""
    rows: list[dict[str, Any]] = []
    count = size = 0
    for item in items:
        is_table = isinstance(item, pa.Table | pa.RecordBatch)
        is_full = len(rows) >= _BATCH_ROWS or size >= _BATCH_BYTES or count in ends
        if rows and (is_table or is_full):
            yield _batch(rows, count)
            rows, size = [], 0
        if isinstance(item, pa.Table | pa.RecordBatch):
            for batch in map(_without_dictionaries, pa.table(item).to_batches()):
                yield from _divided(batch, sorted(end - count for end in ends))
                count += batch.num_rows
        elif isinstance(item, Mapping) and item and all(isinstance(key, str) for key in item):
            count += 1
            rows.append({key: _snapshot(value) for key, value in item.items()})
            size += sum(map(_weight, rows[-1].values()))
        else:
            raise Error(
                f"yielded a {type(item).__name__} as row {count + 1:,}. Yield dicts from column "
                "names to values, or Arrow tables or record batches."
            )
        if declared_rows is not None and count > declared_rows:
            raise Error(f"yielded more than its {declared_rows:,} declared rows. Correct `rows`.")
    if declared_rows not in (None, count):
        raise Error(f"yielded {count:,} of its {declared_rows:,} declared rows. Correct `rows`.")
    if rows:
        yield _batch(rows, count)


def write_file(
    path: str, first: pa.RecordBatch, rest: Iterator[pa.RecordBatch], most_rows: float
) -> tuple[int, pa.RecordBatch | None]:
    """Write batches to one Arrow file. Returns its row count, and the batch that is next.

    A batch with another schema starts a new file, and the schemas are unified later.
    """
    rows = 0
    with pa.OSFile(path, "wb") as sink, pa.ipc.new_file(sink, first.schema) as writer:
        for batch in chain([first], rest):
            is_alike = batch.schema.equals(first.schema, check_metadata=True)
            if not is_alike or sink.tell() >= _FILE_BYTES or rows + batch.num_rows > most_rows:
                return rows, batch
            writer.write_batch(batch)
            rows += batch.num_rows
    return rows, None


def _divided(batch: pa.RecordBatch, ends: list[int]) -> Iterator[pa.RecordBatch]:
    if not (inner := [end for end in ends if 0 < end < batch.num_rows]):
        yield batch
        return
    for start, stop in pairwise([0, *inner, batch.num_rows]):
        # A slice is written with some bytes of the rows after it, as padding.
        yield batch.take(pa.array(range(start, stop)))


def _without_dictionaries(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The batch with its dictionaries decoded, as a file cannot hold one for each batch."""
    fields = [
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in batch.schema
    ]
    return batch.cast(pa.schema(fields))


def _snapshot(value: Any) -> Any:
    """A copy of the value, as a generator may fill the same list or array for its next row."""
    if isinstance(value, list | dict | bytearray):
        return copy.deepcopy(value)
    return as_numpy(value)


def _weight(value: Any) -> int:
    """An estimate of the value's size in bytes."""
    if isinstance(value, str | bytes | bytearray):
        return len(value)
    if isinstance(value, list | tuple):
        return 8 + sum(map(_weight, value[:1])) * len(value)
    return (
        sum(map(_weight, value.values()))
        if isinstance(value, dict)
        else getattr(value, "nbytes", 8)
    )


def _batch(rows: list[dict[str, Any]], end: int) -> pa.RecordBatch:
    fields, arrays = [], []
    for name in dict.fromkeys(name for row in rows for name in row):
        try:
            array, metadata = column_of([row.get(name) for row in rows])
        except NO_ONE_TYPE as error:
            raise Error(
                f"yielded values for {name!r} that fit no one type, in rows "
                f"{end - len(rows) + 1:,} to {end:,}: {cause_of(error)}. Convert them to one."
            ) from None
        fields.append(pa.field(name, array.type, metadata=metadata))
        arrays.append(array)
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))
