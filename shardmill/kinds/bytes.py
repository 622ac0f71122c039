"""`type: bytes`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shardmill.base.sizes import format_size
from shardmill.kinds.kind import Classes, ColumnKind, Conversions
from shardmill.kinds.preview import Preview

_SHOWN_BYTES = 16

if TYPE_CHECKING:
    import pyarrow as pa

    from shardmill.formats.manifest import Column


class Bytes(ColumnKind):
    """Bytes of any meaning in each row, such as a file's content."""

    STORED_AS = "bytes"
    HOLDS_FILES = True

    def convert(self, values: pa.Array, conversions: Conversions) -> pa.Array:
        return values.cast("binary")

    @classmethod
    def is_padded(cls, dimensions: int) -> bool:
        return dimensions == 1  # such as decoded audio

    @classmethod
    def preview(cls, value: pa.Scalar, column: Column, classes: Classes) -> Preview:
        content = value.as_py()
        start = content[:_SHOWN_BYTES].hex(" ") + " …" * (len(content) > _SHOWN_BYTES)
        return Preview(start, format_size(len(content)))
