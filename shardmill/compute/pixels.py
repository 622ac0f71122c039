"""An image file's pixels as a viewer shows them: upright, on white, and with all their shades."""

import io
import re
import struct

import numpy as np
from PIL import ExifTags, Image

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# The EXIF orientations that swap the width and the height.
SIDEWAYS = (5, 6, 7, 8)
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16[BLN]")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def orientation_of(image: Image.Image) -> int:
    """Return the EXIF orientation that remains to be applied. It is 1 for an upright image."""
    if image.format == "TIFF":  # Pillow turns these as it loads them
        return 1
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):  # viewers show a photo whose EXIF is damaged
        return 1
    return orientation if orientation in _TURNS else 1


def turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    """Convert an 8-bit image. For a mode without alpha, what is transparent is laid on white."""
    if image.has_transparency_data and mode != "RGBA":
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def has_16_bits(image: Image.Image) -> bool:
    """Whether the file has 16 bits a channel. Ask before the image is loaded."""
    is_grey = image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I")
    return is_grey or bool(_DEEP_COLOUR.fullmatch(_raw_mode(image)))


def deep_pixels(content: bytes, mode: str, orientation: int) -> np.ndarray:
    """Decode a 16-bit image to float32 `[height, width, channels]`, on the scale of 0 to 255."""
    image = Image.open(io.BytesIO(content))
    raw_mode = _raw_mode(image)
    if len(image.getbands()) == 1:
        values = np.atleast_3d(np.asarray(turned(image, orientation)))
    elif raw_mode == "LA;16B":
        values = _unpacked_as("RGBA", content, orientation).view(">u2")
    else:
        # Pillow keeps each colour's high byte. Told the other byte order, it keeps the low one.
        other_order = raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B")
        high, low = (_unpacked_as(raw, content, orientation) for raw in (raw_mode, other_order))
        values = high.astype(np.uint16) << 8 | low

    colours = values.astype(np.float32) / 257
    alpha = np.full_like(colours[..., :1], 255)
    if colours.shape[2] in (2, 4):
        colours, alpha = colours[..., :-1], colours[..., -1:]
    elif "transparency" in image.info:
        alpha[(values == image.info["transparency"]).all(axis=2)] = 0
    if mode != "L":
        colours = np.broadcast_to(colours, (*colours.shape[:2], 3))
    elif colours.shape[2] == 3:
        colours = (colours * _LUMA).sum(axis=2, keepdims=True)
    if mode == "RGBA":
        return np.concatenate([colours, alpha], axis=2)
    return colours * (alpha / 255) + (255 - alpha)


def _raw_mode(image: Image.Image) -> str:
    """Return Pillow's name for the way that a PNG or a TIFF packs its pixels."""
    if image.format not in ("PNG", "TIFF") or not (tiles := getattr(image, "tile", None)):
        return ""
    args = tiles[0].args
    return args if isinstance(args, str) else args[0]


def _unpacked_as(raw_mode: str, content: bytes, orientation: int) -> np.ndarray:
    image = Image.open(io.BytesIO(content))
    image.tile = [
        tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)
        for tile in image.tile
    ]
    return np.array(turned(image, orientation))
