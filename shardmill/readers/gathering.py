"""Chunks from formats that are read a record at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shardmill.readers.base import BadRecord, Chunk

# About what Python spends on a record beyond its content.
_OVERHEAD_BYTES = 400


@dataclass(frozen=True, slots=True)
class Record:
    values: dict[str, Any]
    place: str
    size: int


def to_batch(rows: list[dict[str, Any]], schema: pa.Schema) -> pa.RecordBatch:
    """Arrow fills the fields of a null object with empty values here, and with nulls everywhere
    else. Which rows come this way depends on the chunk size, and shards must not show it."""
    batch = pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(schema)))
    if not any(field.type.num_fields for field in schema):
        return batch
    return pa.RecordBatch.from_arrays(list(map(_null_throughout, batch.columns)), schema=schema)


def _null_throughout(values: pa.Array) -> pa.Array:
    if pa.types.is_struct(values.type):
        children = values.flatten()
    elif pa.types.is_list(values.type):
        children = [values.values]
    else:
        return values
    own = values.buffers()[: values.type.num_buffers]
    children = list(map(_null_throughout, children))
    return pa.Array.from_buffers(values.type, len(values), own, children=children)


def gather(
    records: Iterable[Record | BadRecord],
    schema: Callable[[list[dict[str, Any]]], pa.Schema],
    chunk_bytes: int,
) -> Iterator[Chunk | BadRecord]:
    held: list[Record] = []
    size = 0

    def release() -> Iterator[Chunk]:
        nonlocal held, size
        rows, places = [record.values for record in held], [record.place for record in held]
        held, size = [], 0
        if rows:
            batch = to_batch(rows, schema(rows))
            rows.clear()
            yield Chunk(batch, places.__getitem__)

    for record in records:
        if isinstance(record, BadRecord):
            yield from release()
            yield record
        else:
            held.append(record)
            if (size := size + record.size + _OVERHEAD_BYTES) >= chunk_bytes:
                yield from release()
    yield from release()
