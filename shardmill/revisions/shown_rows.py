"""A few rows of a split, as a person would want to see them."""

import base64
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html import escape
from itertools import islice

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.base.sizes import format_size
from shardmill.base.text import visible
from shardmill.formats.manifest import ORIGIN, Column
from shardmill.revisions.reader import SplitReader
from shardmill.revisions.stored_tokenizers import load_tokenizer

_MAX_COLUMNS = 40
_MAX_CHARACTERS = 300
_MAX_VALUES = 8
_MAX_PIXELS = 50_000_000
_MAX_AUDIO_BYTES = 200_000
_THUMBNAIL = (96, 96)
_NARROW_FLOATS = {pa.float16(): np.float16, pa.float32(): np.float32}
_AUDIO_TYPES = {b"RIFF": "wav", b"fLaC": "flac", b"OggS": "ogg"}


@dataclass(frozen=True)
class Cell:
    """`image` and `audio` are data: addresses."""

    text: str = ""
    detail: str = ""
    image: str = ""
    audio: str = ""

    def html(self) -> str:
        """In <bdi>, right-to-left text cannot take the detail beside it along."""
        image = self.image and f'<img src="{self.image}" alt="image">'
        audio = self.audio and f'<audio src="{self.audio}" controls></audio>'
        detail = self.detail and f" <small>{escape(self.detail)}</small>"
        return f"{image}{audio}<bdi>{escape(self.text)}</bdi>{detail}"


@dataclass(frozen=True)
class Sample:
    header: list[str]
    rows: list[list[Cell]]


def sample_rows(reader: SplitReader, count: int) -> Sample:
    """The first rows of each generation, which the shuffle made a random choice."""
    names, paint = shown_columns(reader), row_painter(reader)
    total = sum(generation.rows for generation in reader.generations)
    rows, first = [], 0
    for g, generation in enumerate(reader.generations):
        # Rounding the running total shares out exactly `count` rows.
        share = count * (first + generation.rows) // max(1, total) - count * first // max(1, total)
        stored = ((b, i) for b in stored_blocks(reader, g, names) for i in range(b.num_rows))
        for place, (batch, i) in enumerate(islice(stored, share)):
            origin = visible(reader.origin(g, batch[ORIGIN][i].as_py()))
            rows.append([Cell(f"{first + place}"), *paint(batch, i), Cell(origin)])
        first += generation.rows
    return Sample(["Row", *map(visible, names), "From"], rows)


def stored_blocks(reader: SplitReader, g: int, names: list[str]) -> Iterator[pa.RecordBatch]:
    for block in range(len(reader.blocks(g))):
        yield from reader.read_blocks(g, [block], names)


def shown_columns(reader: SplitReader) -> list[str]:
    return list(reader.manifest.columns)[:_MAX_COLUMNS]


def row_painter(reader: SplitReader) -> Callable[[pa.RecordBatch, int], list[Cell]]:
    painters = {name: _painter(reader, name) for name in shown_columns(reader)}
    return lambda batch, row: [
        paint(value) if (value := batch[name][row]).is_valid else Cell(detail="null")
        for name, paint in painters.items()
    ]


def _painter(reader: SplitReader, name: str) -> Callable[[pa.Scalar], Cell]:
    column = reader.manifest.columns[name]
    if column.multiple:
        classes = reader.manifest.classes[name]
        return lambda value: Cell(visible(", ".join(str(classes[n]) for n in value.as_py())))
    if column.type == "label":
        names = reader.manifest.classes[name]
        return lambda v: (
            Cell(visible(names[v.as_py()])) if v.as_py() >= 0 else Cell(detail="unlabelled")
        )
    if decode := _decoder(reader, name):
        return lambda value: Cell(
            visible(decode(value.values[: _MAX_CHARACTERS * 4 + 4].to_pylist()), _MAX_CHARACTERS),
            f"{len(value):,} tokens",
        )
    if column.type in ("tensor", "sequence"):
        return lambda value: _numbers(value.values, column)
    return {"image": _image, "audio": _audio, "bytes": _bytes}.get(column.type, _plain)


def _decoder(reader: SplitReader, name: str) -> Callable[[list[int]], str] | None:
    try:
        return load_tokenizer(reader, name).decode
    except Error:  # it is not tokenized, or the library is missing and the ids are shown
        return None


def _plain(value: pa.Scalar) -> Cell:
    try:
        shown = _python_value(value)
    except (ValueError, OverflowError, LookupError):  # such as a date that Python cannot hold
        return Cell(detail=visible(value.type))
    return Cell(visible(shown, _MAX_CHARACTERS))


def _python_value(value: pa.Scalar) -> object:
    """A float keeps every digit that its own type holds, and gains none."""
    narrow = _NARROW_FLOATS.get(value.type) if value.is_valid else None
    return float(str(narrow(value.as_py()))) if narrow else value.as_py()


def _bytes(value: pa.Scalar) -> Cell:
    content = value.as_py()
    return Cell(content[:16].hex(" ") + " …" * (len(content) > 16), format_size(len(content)))


def _numbers(values: pa.Array, column: Column) -> Cell:
    shape = [len(values), *column.shape] if column.type == "sequence" else list(column.shape)
    while pa.types.is_fixed_size_list(values.type):
        values = values.flatten()
    if column.type == "tensor" and values.type == pa.uint8() and not values.null_count:
        pixels = values.to_numpy().reshape(shape)
        if pixels.ndim == 3 and pixels.shape[0] in (1, 3):
            pixels = np.moveaxis(pixels, 0, -1)
        is_picture = pixels.ndim > 1 and pixels.shape[2:] in ((), (1,), (3,))
        if is_picture and min(pixels.shape[:2]) >= 8 and (image := _thumbnail(pixels.squeeze())):
            return Cell(detail=str(shape), image=image)
    text = " ".join(str(_python_value(value)) for value in values[:_MAX_VALUES])
    return Cell(text + " …" * (len(values) > _MAX_VALUES), str(shape))


def _image(value: pa.Scalar) -> Cell:
    content = value.as_py()
    return Cell(detail=format_size(len(content)), image=_thumbnail(content))


def _audio(value: pa.Scalar) -> Cell:
    content = value.as_py()
    kind = _AUDIO_TYPES.get(content[:4]) if len(content) <= _MAX_AUDIO_BYTES else None
    audio = _address(f"audio/{kind}", content) if kind else ""
    return Cell(detail=format_size(len(content)), audio=audio)


def _thumbnail(source: bytes | np.ndarray) -> str:
    """Always encoded afresh, so the page holds pixels and never the user's file."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        return ""
    try:
        image = (
            Image.open(io.BytesIO(source)) if isinstance(source, bytes) else Image.fromarray(source)
        )
        if image.width * image.height > _MAX_PIXELS:
            return ""
        if image.mode[0] in "IF":  # Pillow would clip more than 8 bits to white
            levels = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
            levels -= min(levels.min(), 0)
            image = Image.fromarray((levels * (255 / (levels.max() or 1))).astype(np.uint8))
        image.draft(None, _THUMBNAIL)
        image = ImageOps.exif_transpose(image).convert("RGBA")
        image.thumbnail(_THUMBNAIL)
        # Both black and white strokes show on these greys.
        squares = (np.indices((image.height, image.width)) // 8).sum(0) % 2
        ground = Image.fromarray((176 + 32 * squares).astype(np.uint8)).convert("RGBA")
        Image.alpha_composite(ground, image).convert("RGB").save(png := io.BytesIO(), "PNG")
    except (OSError, ValueError, Image.DecompressionBombError):
        return ""
    return _address("image/png", png.getvalue())


def _address(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
