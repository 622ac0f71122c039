"""Writing rows as JSON Lines, CSV or Parquet."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.disk import replacing
from shardmill.base.errors import Error
from shardmill.compute.lists import is_numeric, lengths_of, lists_from
from shardmill.report.listing.listing import Role, RowStream
from shardmill.report.listing.plain_values import as_text, json_text, json_values

_ROW_GROUP_BYTES = 32_000_000
# What a spreadsheet would take for the start of a formula, also in full-width signs.
_FORMULA = r"^([\t\r]|\s*[-=+@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])"
_MEDIA_FEATURES = {"image": "Image", "audio": "Audio"}
_MEDIA = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def write_file(rows: RowStream, path: Path) -> None:
    """Write the format that the suffix names. The file appears only once it is whole."""
    if path.is_dir() or (write := _WRITERS.get(path.suffix.lower())) is None:
        raise Error(f"Rows cannot be written to {path}. Name a .parquet, .csv or .jsonl file.")
    with replacing(path) as temporary, temporary.open("wb") as file:
        write(rows, file)


def write_json_lines(rows: RowStream, file: BinaryIO) -> None:
    names = rows.schema.names
    for batch in rows.batches:
        columns = map(json_values, rows.schema, batch.columns)
        records = (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))
        file.write("".join(f"{json_text(record)}\n" for record in records).encode())
        file.flush()


def _write_csv(rows: RowStream, file: BinaryIO) -> None:
    from pyarrow import csv

    names = _as_cells(pa.array(rows.schema.names)).to_pylist()
    types = [_as_cells(pa.nulls(0, field.type)).type for field in rows.schema]
    with csv.CSVWriter(file, pa.schema(zip(names, types, strict=True))) as writer:
        for batch in rows.batches:
            writer.write(pa.record_batch(list(map(_as_cells, batch.columns)), names))


def _as_cells(values: pa.Array) -> pa.Array:
    """Put an apostrophe, a spreadsheet's mark for text, before text that it would run."""
    if is_numeric(values.type) or pa.types.is_decimal(values.type):
        return values
    return pc.replace_substring_regex(as_text(values), _FORMULA, r"'\1")


def _write_parquet(rows: RowStream, file: BinaryIO) -> None:
    from pyarrow import parquet

    features = {field.name: feature for field in rows.schema if (feature := _feature(field))}
    schema = pa.schema(
        [(field.name, _for_parquet(field, pa.nulls(0, field.type)).type) for field in rows.schema],
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for group in _row_groups(rows.batches):
            batches = [list(map(_for_parquet, rows.schema, batch.columns)) for batch in group]
            writer.write(pa.Table.from_batches([pa.record_batch(b, schema) for b in batches]))


def _feature(field: pa.Field) -> dict[str, Any] | None:
    """A column's feature in `datasets`, where that cannot be inferred from its type."""
    role = Role.of(field)
    if role.classes is not None:
        label = {"_type": "ClassLabel", "names": list(map(str, role.classes))}
        return {"_type": "Sequence", "feature": label} if pa.types.is_list(field.type) else label
    return {"_type": _MEDIA_FEATURES[role.type]} if role.type in _MEDIA_FEATURES else None


def _for_parquet(field: pa.Field, values: pa.Array) -> pa.Array:
    """Lay a column out as `datasets` stores its feature."""
    role = Role.of(field)
    if role.classes is not None:
        return _class_numbers(values, pa.array(map(str, role.classes), pa.string()))
    if role.type in _MEDIA_FEATURES:
        paths = pa.nulls(len(values), pa.string())
        return pa.StructArray.from_arrays([values, paths], type=_MEDIA, mask=values.is_null())
    return values.cast(pa.json_()) if role.type == "json" else values


def _class_numbers(labels: pa.Array, names: pa.Array) -> pa.Array:
    """Number labels, alone or in lists. For `datasets`, -1 is no class."""
    if pa.types.is_list(labels.type):
        return lists_from(_class_numbers(labels.flatten(), names), lengths_of(labels), labels)
    return pc.index_in(labels.cast(pa.string()), names).cast(pa.int64()).fill_null(-1)


def _row_groups(batches: Iterator[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    group, size = [], 0
    for batch in filter(len, batches):
        group.append(batch)
        if (size := size + batch.nbytes) >= _ROW_GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


_WRITERS: dict[str, Callable[[RowStream, BinaryIO], None]] = {
    ".parquet": _write_parquet,
    ".csv": _write_csv,
    ".jsonl": write_json_lines,
    ".ndjson": write_json_lines,
}
