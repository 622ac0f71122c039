"""Keeping photos in step with their boxes and masks, as decoding turns them by their EXIF.

Some labelling tools show a photo upright, and others show its pixels as they are stored. The size
that the annotations or the mask have tells which it was.
"""

import io
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from shardmill.base.errors import require
from shardmill.base.remarks import note_library
from shardmill.readers.reading import TYPE, BadRecord, Chunk

_ORIENTATION = 0x0112


class _Frame(NamedTuple):
    """What an image file's header says."""

    format: str
    stored_size: tuple[int, int]
    orientation: int
    is_sideways: bool  # turning it upright gives it another size


def _frame(content: bytes | None) -> _Frame | None:
    """Returns None for a file that is no image, which the column's conversion then rejects."""
    pillow = require("PIL.Image", "image", "An image column")
    from shardmill.compute.pixels import SIDEWAYS, orientation_of

    try:
        image = pillow.open(io.BytesIO(content or b""))
        # Pillow decodes a whole PNG to look for its EXIF.
        lacks_exif = image.format == "PNG" and b"eXIf" not in (content or b"")
        orientation = 1 if lacks_exif else orientation_of(image)
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError):
        return None
    is_sideways = orientation in SIDEWAYS and image.width != image.height
    return _Frame(image.format, image.size, orientation, is_sideways)


def as_annotated(content: bytes, size: tuple[int, int]) -> bytes:
    """Returns a photo that decodes to the size which its annotations give, or raises ValueError."""
    frame = _frame(content)
    if frame is None:
        return content
    upright_size = frame.stored_size[::-1] if frame.is_sideways else frame.stored_size
    if size == upright_size:
        return content
    if size == frame.stored_size:
        unturned = content
        for order in "<>":
            old, new = (struct.pack(f"{order}HHIH", _ORIENTATION, 3, 1, value)
                        for value in (frame.orientation, 1))  # fmt: skip
            unturned = unturned.replace(old, new, 1)
        if (changed := _frame(unturned)) and not changed.is_sideways:
            return unturned
    raise ValueError(
        "its annotations are for {} by {} pixels, but the image has {} by {} once it is upright by "
        "its EXIF. Correct them or the image. To keep both as they are, set `layout: plain` in "
        "options".format(*size, *upright_size)
    )


def with_masks_in_step(
    records: Iterable[Chunk | BadRecord], declared: Mapping[str, str]
) -> Iterator[Chunk | BadRecord]:
    """Gives a photo's orientation to each mask in its row that was drawn on its stored pixels."""
    for record in records:
        if isinstance(record, Chunk) and len(columns := _image_columns(record.rows, declared)) > 1:
            rows = record.rows
            files = zip(*(rows.column(n).to_pylist() for n in columns), strict=True)
            for n, column in zip(columns, zip(*map(_in_step, files), strict=True), strict=False):
                if not rows.column(n).equals(values := pa.array(column, pa.binary())):
                    rows = rows.set_column(n, rows.field(n), values)
            record = replace(record, rows=rows)
        yield record


def _image_columns(rows: pa.RecordBatch, declared: Mapping[str, str]) -> list[int]:
    """The columns of images, where there is room for a photo and its mask."""
    if rows.num_columns < 2:  # which spares each of many small files the search
        return []
    fields = ((n, rows.field(n)) for n, type in enumerate(rows.schema.types) if type == pa.binary())
    return [
        n
        for n, field in fields
        if declared.get(field.name, (field.metadata or {}).get(TYPE, b"").decode()) == "image"
    ]


def _in_step(files: tuple[bytes | None, ...]) -> tuple[bytes | None, ...]:
    frames = list(map(_frame, files))
    photo = next((frame for frame in frames if frame and frame.is_sideways), None)
    if photo is None:
        return files

    def is_stored_alike(frame: _Frame | None) -> bool:
        # A JPEG is another photo, which may well have been taken the other way up.
        if frame is None or frame.format in ("JPEG", "MPO") or frame.orientation != 1:
            return False
        (width, height), (photo_width, photo_height) = frame.stored_size, photo.stored_size
        return abs(width / height * photo_height / photo_width - 1) < 0.01

    return tuple(
        _with_orientation(file, photo.orientation) if file and is_stored_alike(frame) else file
        for file, frame in zip(files, frames, strict=True)
    )


def _with_orientation(content: bytes, orientation: int) -> bytes:
    from PIL import Image

    exif, file = Image.Exif(), io.BytesIO()
    exif[_ORIENTATION] = orientation
    try:
        mask = Image.open(io.BytesIO(content))
        mask.save(file, "TIFF" if mask.format == "TIFF" else "PNG", exif=exif)
    except (OSError, ValueError, SyntaxError):  # the column's conversion rejects it
        return content
    note_library("pillow")
    return file.getvalue()
