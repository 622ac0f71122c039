"""`type: image`."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

from shardmill.base.causes import BadValue
from shardmill.base.errors import require
from shardmill.base.sizes import format_size
from shardmill.kinds.kind import Classes, ColumnKind, Conversions
from shardmill.kinds.preview import Preview, thumbnail

_MAX_PIXELS = 89_000_000

if TYPE_CHECKING:
    import pyarrow as pa

    from shardmill.formats.manifest import Column


class Image(ColumnKind):
    """An image file in each row. It is stored as it came, once it has proved to decode."""

    STORED_AS = "image"
    HOLDS_FILES = True
    MAGIC = rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP"

    def convert(self, values: pa.Array, conversions: Conversions) -> pa.Array:
        from shardmill.compute.media import as_files, decode_each

        files = as_files(values)
        pillow = require("PIL.Image", "image", "An image column")

        def check(content: bytes) -> None:
            with pillow.open(io.BytesIO(content)) as image:
                if image.width * image.height > _MAX_PIXELS:
                    raise BadValue(f"it has more than {_MAX_PIXELS:,} pixels")
                image.draft(None, (1, 1))
                image.load()

        decode_each(files, check, "image")
        return files

    @classmethod
    def preview(cls, value: pa.Scalar, column: Column, classes: Classes) -> Preview:
        content = value.as_py()
        return Preview(detail=format_size(len(content)), image=thumbnail(content))
