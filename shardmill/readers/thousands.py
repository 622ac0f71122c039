"""Separators between thousands, in the text of columns that are declared as numbers."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.readers.column_names import match_declared
from shardmill.readers.reading import UNTYPED, Chunk

# Commas that cannot be decimal marks, as there are several or a point follows.
SURELY_THOUSANDS = r"[-+]?[1-9]\d{0,2}((,\d{2,3})+,\d{3}(\.\d*)?|,\d{3}\.\d*)"


def without_separators(chunk: Chunk, declared: Mapping[str, str], decimal: str | None) -> Chunk:
    """Removes them. If the decimal mark is not known, only cells that read one way lose them."""
    rows = chunk.rows
    for position, name in enumerate(match_declared(rows.schema.names, declared)):
        field = rows.field(position)
        if declared.get(name) != "number" or field.type not in (pa.string(), pa.large_string()):
            continue
        cells = rows.column(position)
        if decimal:
            field = field.with_metadata((field.metadata or {}) | {UNTYPED: decimal.encode()})
            cells = _ungrouped(cells, decimal)
        else:
            is_sure = pc.match_substring_regex(cells, rf"^\s*{SURELY_THOUSANDS}\s*$")
            cells = pc.if_else(is_sure, _ungrouped(cells, "."), cells)
        rows = rows.set_column(position, field, cells)
    return replace(chunk, rows=rows)


def _ungrouped(cells: pa.Array, decimal: str) -> pa.Array:
    """Joins groups of three digits, and India's of two. Any other cell stays as it is."""
    separator = f"[{',' if decimal == '.' else '.'} '’\u00a0\u2009\u202f]"
    groups = rf"\d{{0,2}}({separator}\d{{3}})+|\d?({separator}\d\d)+{separator}\d{{3}}"
    is_grouped = pc.match_substring_regex(cells, rf"^\s*[-+]?[1-9]({groups})([{decimal}]\d*)?\s*$")
    if not is_grouped.true_count:
        return cells
    return pc.if_else(is_grouped, pc.replace_substring_regex(cells, separator, ""), cells)
