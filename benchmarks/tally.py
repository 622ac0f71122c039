"""A count and a checksum of rows that ignores their order, their format and their padding.

Each row's columns are hashed together, so a row that is dropped, repeated or parted from its
label changes the tally. Within one cell, values are summed.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

Tally = list[int]  # a list, as it travels in JSON
_LENGTH_WEIGHT = np.uint64(1 << 40)


def combine(tallies: Iterable[Tally]) -> Tally:
    count = checksum = 0
    for rows, part in tallies:
        count, checksum = count + rows, (checksum + part) % 2**64
    return [count, checksum]


def of_batches(batches: Iterable[Mapping[str, Any]]) -> Tally:
    """Of a loader's batches: arrays or tensors, padded with zeros, with `<column>_mask`."""

    def cells(batch: Mapping[str, Any]) -> Iterator[np.ndarray]:
        for name in sorted(batch):
            if not name.endswith(("_mask", "_length")):
                sums = _row_sums(np.asarray(batch[name]))
                if f"{name}_mask" in batch:
                    sums += _row_sums(np.asarray(batch[f"{name}_mask"])) * _LENGTH_WEIGHT
                yield sums

    return combine(_hash_rows(cells(batch)) for batch in batches)


def of_table(table: pa.Table | pa.RecordBatch, tensors: Iterable[str] = ("x", "image")) -> Tally:
    """Of Arrow data. Some peers store `tensors` as plain lists, whose lengths must not count."""
    names = sorted(name for name in table.schema.names if not name.startswith("__"))
    return combine(
        _hash_rows(_arrow_sums(batch[name], name not in tensors) for name in names)
        for batch in pa.table(table).to_batches(1 << 16)
        if len(batch)
    )


def of_folder(folder: Path | str) -> Tally:
    """Of every Parquet and Arrow file below `folder`."""
    return combine(map(of_file, data_files(folder)))


def of_file(path: Path) -> Tally:
    return of_table(_read(path))


def data_files(folder: Path | str) -> list[Path]:
    return sorted(p for p in Path(folder).rglob("*") if p.suffix in (".parquet", ".arrow"))


def _read(path: Path) -> pa.Table:
    if path.suffix == ".parquet":
        return pq.read_table(path)
    source = pa.memory_map(str(path))
    opener = pa.ipc.open_file if source.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream
    return opener(source).read_all()


def _bits(values: np.ndarray) -> np.ndarray:
    is_float = values.dtype.kind == "f"
    return values.astype(np.float32, copy=False).view(np.uint32) if is_float else values


def _row_sums(values: np.ndarray) -> np.ndarray:
    return _bits(values).sum(axis=tuple(range(1, values.ndim)), dtype=np.uint64)


def _arrow_sums(column: pa.Array, with_length: bool) -> np.ndarray:
    if column.type in (pa.string(), pa.large_string(), pa.string_view()):
        return np.array([zlib.crc32(text.encode()) for text in column.to_pylist()], np.uint64)
    if not hasattr(column.type, "value_type"):
        return _row_sums(column.to_numpy())
    lengths = column.value_lengths().to_numpy().astype(np.int64)
    values = _bits(column.flatten().to_numpy())
    sums = np.add.reduceat(values, np.cumsum(lengths) - lengths, dtype=np.uint64)
    return sums + lengths.astype(np.uint64) * _LENGTH_WEIGHT if with_length else sums


def _hash_rows(columns: Iterable[np.ndarray]) -> Tally:
    state = np.zeros(1, np.uint64)
    for sums in columns:
        state = (state + sums + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(29)
    return [len(state), int(state.sum(dtype=np.uint64))]
