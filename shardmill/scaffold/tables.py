"""Tables in memory, written as the Parquet files that a project keeps in raw/."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.base.errors import Error

_ROWS_AT_ONCE = 1000


def is_table(value: object) -> bool:
    return (
        hasattr(value, "__arrow_c_stream__")
        or _is_a(value, "pandas", "DataFrame")
        or _is_a(value, "datasets", "Dataset")
    )


def write_table(table: Any, path: Path) -> None:
    try:
        schema, pieces = _pieces(table)
        with pq.ParquetWriter(path, schema) as writer:
            for piece in pieces:
                writer.write(piece)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        cause = "; ".join(map(str, error.args))
        raise Error(
            f"The {type(table).__name__} cannot be stored: {cause}. Give a table in which each "
            "column has its own name and values of one type."
        ) from None


def _pieces(table: Any) -> tuple[pa.Schema, Iterable[pa.Table | pa.RecordBatch]]:
    if _is_a(table, "datasets", "Dataset"):
        from datasets.table import embed_table_storage

        # Its schema names the classes, and its images and audio may be only paths so far.
        pieces = table.with_format("arrow").iter(_ROWS_AT_ONCE)
        return table.features.arrow_schema, map(embed_table_storage, pieces)
    if _is_a(table, "pandas", "DataFrame"):
        # An index without a name is what filtering left behind, and no column of the data.
        named = [name for name in table.index.names if name is not None and name not in table]
        frame = table.reset_index(named) if named else table
        table = pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False)
        table = table.replace_schema_metadata()
    reader = pa.RecordBatchReader.from_stream(table)
    return reader.schema, reader


def _is_a(value: object, module: str, name: str) -> bool:
    """`isinstance` without importing the library, as whoever holds such a value has done that."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
