"""`type: image`."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BeforeValidator, StrictBool, model_validator

from shardmill.base.causes import BadValue
from shardmill.base.errors import require
from shardmill.base.sizes import format_size
from shardmill.base.values import Positive
from shardmill.kinds.kind import Classes, ColumnKind, Conversions
from shardmill.kinds.preview import Preview, thumbnail

# COCO's column of boxes. Whatever changes an image's size must be told what to do with it.
BOXES = "boxes"
_MAX_PIXELS = 89_000_000

if TYPE_CHECKING:
    import pyarrow as pa

    from shardmill.formats.manifest import Column


def _name_or_false(boxes: object) -> object:
    if not (boxes is None or boxes is False or (boxes and isinstance(boxes, str))):
        raise ValueError("Name a column of boxes, or give false to leave them as they are.")
    return boxes


class Image(ColumnKind):
    """An image file in each row. It is stored as it came, once it has proved to decode.

    `resize` concerns the row's masks and boxes too, so `columns/shrinking.py` applies it.
    """

    STORED_AS = "image"
    HOLDS_FILES = True
    MAGIC = rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP"

    resize: Positive | None = None
    boxes: Annotated[str | Literal[False] | None, BeforeValidator(_name_or_false)] = None
    mask: StrictBool | None = None

    @model_validator(mode="after")
    def _boxes_follow_a_resize(self) -> Self:
        if self.boxes is not None and self.resize is None:
            raise ValueError("boxes says what follows a resize. Add resize, or remove it.")
        return self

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

    @property
    def libraries(self) -> tuple[str, ...]:
        return ("pillow",) if self.resize else ()

    @property
    def partners(self) -> dict[str, str]:
        return {self.boxes: "sequence"} if self.boxes else {}

    @classmethod
    def preview(cls, value: pa.Scalar, column: Column, classes: Classes) -> Preview:
        content = value.as_py()
        return Preview(detail=format_size(len(content)), image=thumbnail(content))
