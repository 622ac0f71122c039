"""`type: json`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from shardmill.kinds.kind import ColumnKind, Conversions

if TYPE_CHECKING:
    import pyarrow as pa


class Json(ColumnKind):
    """A value of any form in each row, stored as JSON text."""

    STORED_AS = "json"
    STACKED_TYPES = ()  # its values stay Python's own, as they are without a transform

    def convert(self, values: pa.Array, conversions: Conversions) -> pa.Array:
        return conversions.to_json(values)

    @classmethod
    def to_python(cls, name: str, values: pa.Array) -> list[Any]:
        return [text and json.loads(text) for text in values.to_pylist()]
