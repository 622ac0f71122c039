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
            batch = pa.RecordBatch.from_pylist(rows, schema(rows))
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
