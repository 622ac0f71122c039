"""A stored value as a person would want to see it, in the report or in a notebook."""

from __future__ import annotations

import base64
import io
from typing import TYPE_CHECKING, NamedTuple

from shardmill.base.text import visible

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from shardmill.formats.manifest import Column

MAX_CHARACTERS = 300
_MAX_NUMBERS = 8
_MAX_PIXELS = 50_000_000
_THUMBNAIL = (96, 96)
_FRAMES_PICTURE = (240, 64)
_DARK, _MIDDLE, _BRIGHT = "#1b1240", "#c0407a", "#fdf0a8"


class Preview(NamedTuple):
    """What a table shows of one value. `image` and `audio` are `data:` addresses."""

    text: str = ""
    detail: str = ""
    image: str = ""
    audio: str = ""

    def html(self) -> str:
        from html import escape

        image = self.image and f'<img src="{self.image}" alt="image">'
        audio = self.audio and f'<audio src="{self.audio}" controls></audio>'
        detail = self.detail and f" <small>{escape(self.detail)}</small>"
        # In <bdi>, right-to-left text cannot take the detail beside it along.
        return f"{image}{audio}<bdi>{escape(self.text)}</bdi>{detail}"

    def without_media(self) -> Preview:
        if self.image or self.audio:
            return Preview(self.text, f"{self.detail} (left out, to keep the page small)")
        return self


def length_unit(column: Column) -> str:
    """Name what a column's length counts. A manifest does not say which frames are of audio."""
    if column.type != "sequence":
        return "sample" if column.sample_rate else "unit"
    if column.shape:
        return "frame"
    return "token" if column.number_dtype.kind in "iu" else "step"


def plain_preview(value: pa.Scalar) -> Preview:
    """Show a value as Python prints it."""
    try:
        shown = _python_value(value)
    except (ValueError, OverflowError, LookupError):  # such as a date that Python cannot hold
        return Preview(detail=visible(value.type))
    return Preview(visible(shown, MAX_CHARACTERS))


def numbers_preview(numbers: pa.Array, shape: list[int]) -> Preview:
    """Show the first of an array's numbers, and its shape."""
    text = " ".join(str(_python_value(number)) for number in numbers[:_MAX_NUMBERS])
    return Preview(text + " …" * (len(numbers) > _MAX_NUMBERS), str(shape))


def _python_value(value: pa.Scalar) -> object:
    """Convert a value so that a float keeps every digit that its type holds, and gains none."""
    import numpy as np
    import pyarrow as pa

    narrow_floats = {pa.float16(): np.float16, pa.float32(): np.float32}
    narrow = narrow_floats.get(value.type) if value.is_valid else None
    return float(str(narrow(value.as_py()))) if narrow else value.as_py()


def thumbnail(source: bytes | np.ndarray) -> str:
    """Make a small picture of a file or of pixels, or return "" where that fails.

    It is always encoded afresh, so the page holds pixels and never the user's file.
    """
    import numpy as np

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
    return data_address("image/png", png.getvalue())


def frames_picture(frames: np.ndarray) -> str:
    """Draw `[frames, bands]` as a spectrogram, or return "" without Pillow."""
    import numpy as np

    try:
        from PIL import Image, ImageOps
    except ImportError:
        return ""
    finite = frames[np.isfinite(frames)]
    # A log-mel's digital silence lies so far down that it would take most of the colours.
    audible = finite[finite > finite.min()] if len(finite) else finite
    low, high = np.percentile(audible, [2, 100]) if len(audible) else (0, 1)
    levels = np.nan_to_num(np.interp(frames, [low, high], [0, 255])).astype(np.uint8)
    image = Image.fromarray(levels.T[::-1]).resize(_FRAMES_PICTURE, Image.Resampling.BOX)
    coloured = ImageOps.colorize(image, _DARK, _BRIGHT, _MIDDLE)
    coloured.quantize(64).save(png := io.BytesIO(), "PNG")
    return data_address("image/png", png.getvalue())


def data_address(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
