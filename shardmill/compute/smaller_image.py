"""An image file made smaller."""

import io

import numpy as np
from PIL import ExifTags, Image

from shardmill.compute.pixels import SIDEWAYS, has_16_bits, orientation_of, turned

_JPEG_QUALITY = 90
_PNG_MODES = ("1", "L", "LA", "P", "I;16", "RGB", "RGBA")


def shrunk(content: bytes, side: int, is_mask: bool) -> tuple[bytes, tuple[float, float]]:
    """Reduce an image's shorter side to `side`, and give the factors of its upright x and y.

    It keeps its orientation, so that it turns as the smaller files do, which stay as they are.
    """
    image: Image.Image = Image.open(io.BytesIO(content))
    is_jpeg = image.format in ("JPEG", "MPO")
    # Saving these again would lose the other frames, or half of each colour's bits.
    is_animated = getattr(image, "is_animated", False) and not is_jpeg
    is_deep_colour = has_16_bits(image) and len(image.getbands()) > 1
    if min(image.size) <= side or is_animated or is_deep_colour:
        return content, (1, 1)
    width, height = (round(length * side / min(image.size)) for length in image.size)
    x, y = width / image.width, height / image.height
    orientation, exif = orientation_of(image), Image.Exif()
    if orientation != 1:
        exif[ExifTags.Base.Orientation] = orientation
    if has_16_bits(image) and image.mode != "I;16":
        image = Image.fromarray(np.asarray(image).astype(np.uint16))
    if is_mask:
        small = image.resize((width, height), Image.Resampling.NEAREST)
    else:
        small = _blended(image, (width, height))
    file = io.BytesIO()
    kept = {"exif": exif if exif else b"", "icc_profile": image.info.get("icc_profile")}
    if is_jpeg and not is_mask:
        small.save(file, "JPEG", quality=_JPEG_QUALITY, **kept)
    elif small.mode in _PNG_MODES:
        small.save(file, "PNG", **kept)
    else:
        turned(small, orientation).save(file, "TIFF", compression="tiff_adobe_deflate")
    return file.getvalue(), (y, x) if orientation in SIDEWAYS else (x, y)


def _blended(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Resize with antialiasing, which Pillow leaves out for a palette or single bits."""
    # A large JPEG is decoded at a fraction of its size, but at no less than twice the result.
    draft = image.draft(None, (2 * size[0], 2 * size[1]))
    if image.has_transparency_data and image.mode not in ("LA", "RGBA", "I;16"):
        image = image.convert("RGBA")
    elif image.mode in ("1", "P"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return image.resize(size, Image.Resampling.BILINEAR, draft[1] if draft else None)
