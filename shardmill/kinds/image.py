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

_MAX_PIXELS = 89_000_000

if TYPE_CHECKING:
    import pyarrow as pa

    from shardmill.formats.manifest import Column


def box_names(boxes: object) -> tuple[str, ...]:
    """List the fields that a `boxes` key names. A key of another form is a ValueError."""
    if boxes is None or boxes is False:
        return ()
    names = tuple(boxes) if isinstance(boxes, list | tuple) else (boxes,)
    if not (names and all(name and isinstance(name, str) for name in names)):
        raise ValueError("Name a column of boxes, or give false to leave them as they are.")
    return tuple(dict.fromkeys(map(str, names)))


def _checked(boxes: object) -> object:
    box_names(boxes)
    return boxes


class Image(ColumnKind):
    """An image file in each row. It is stored as it came, once it has proved to decode.

    `resize` concerns the row's masks and boxes too, so `columns/shrinking.py` applies it.
    """

    STORED_AS = "image"
    HOLDS_FILES = True
    MAGIC = rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP"

    resize: Positive | None = None
    boxes: Annotated[str | tuple[str, ...] | Literal[False] | None, BeforeValidator(_checked)] = (
        None
    )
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
        return {name: "sequence" for name in box_names(self.boxes) if "." not in name}

    @classmethod
    def preview(cls, value: pa.Scalar, column: Column, classes: Classes) -> Preview:
        content = value.as_py()
        return Preview(detail=format_size(len(content)), image=thumbnail(content))
