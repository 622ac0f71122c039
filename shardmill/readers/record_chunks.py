"""Chunks from formats that are read a record at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shardmill.readers.reading import BadRecord, Chunk

# About what Python spends on a record beyond its content.
_OVERHEAD_BYTES = 400


@dataclass(frozen=True, slots=True)
class Record:
    """One row as Python values. `size` is about the bytes that it holds."""

    values: dict[str, Any]
    schema: pa.Schema
    place: str
    size: int


def to_batch(rows: list[dict[str, Any]], schema: pa.Schema) -> pa.RecordBatch:
    """Converts rows of Python values to Arrow, with a null object's fields null too.

    Arrow fills the fields of a null object with empty values here, and with nulls everywhere else.
    Which rows come this way depends on the chunk size, and shards must not show it.
    """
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


def into_chunks(
    records: Iterable[Record | BadRecord], chunk_bytes: int
) -> Iterator[Chunk | BadRecord]:
    """Joins neighbouring records of one schema into chunks of about `chunk_bytes`."""
    held: list[Record] = []
    size = 0
    for record in records:
        if held and (
            size >= chunk_bytes or isinstance(record, BadRecord) or record.schema != held[0].schema
        ):
            yield _release(held)
            size = 0
        if isinstance(record, BadRecord):
            yield record
        else:
            held.append(record)
            size += record.size + _OVERHEAD_BYTES
    if held:
        yield _release(held)


def _release(held: list[Record]) -> Chunk:
    rows = to_batch([record.values for record in held], held[0].schema)
    places = [record.place for record in held]
    held.clear()
    return Chunk(rows, places.__getitem__)
