"""From an image file to the pixels of one crop, at the size that is asked for."""

import io
from contextlib import suppress

import numpy as np
import simplejpeg
import torch
from PIL import Image
from torch.nn.functional import interpolate

from shardmill.base.errors import Error
from shardmill.compute import pixels
from shardmill.loading.decoders.crops import Crop, Size


class ImageFile:
    """An image of which only the header has been read. Its pixels can be taken once."""

    def __init__(self, content: bytes, upright: bool) -> None:
        self._content = content
        self._image: Image.Image = Image.open(io.BytesIO(content))
        self._has_16_bits = pixels.has_16_bits(self._image)
        self._orientation = pixels.orientation_of(self._image) if upright else 1
        self.size = self._turned(self._image.size)

    def colours(self, mode: str, crop: Crop, output: Size, blends: bool) -> np.ndarray:
        """Decode to `[channels, height, width]`, with antialiasing if it `blends`.

        The values are uint8, or for a 16-bit image float32 on the same scale.
        """
        if self._has_16_bits:
            kept = _cut(pixels.deep_pixels(self._content, mode, self._orientation), crop)
        elif self._image.mode in ("I", "F"):
            raise Error("its 32-bit pixels have no fixed range. Decode it in a transform.")
        else:
            kept = self._bytes(mode, crop, output if blends else crop.size)
        planes = kept.reshape(1, *kept.shape).transpose(0, 3, 1, 2)
        if planes.shape[2:] != output[::-1]:
            # PyTorch's resize is vectorised and Pillow's is not. It is fastest on 4 bytes a pixel.
            tensor, method = torch.from_numpy(planes), "bilinear" if blends else "nearest-exact"
            planes = interpolate(tensor, output[::-1], mode=method, antialias=blends).numpy()
        return planes[0, : len(mode)]

    def class_numbers(self, crop: Crop, output: Size) -> np.ndarray:
        """Decode a mask to `[height, width]`, without blending."""
        image = pixels.turned(self._image, self._orientation)
        if image.mode in ("PA", "LA"):
            image = image.getchannel(0)
        if len(image.getbands()) > 1 or image.mode == "F":
            raise Error(
                f"it has {image.mode} pixels, not class numbers. Save it with a palette, "
                'or decode it with mode="RGB", mask=True and number its colours in a transform.'
            )
        return np.array(image.crop(crop).resize(output, Image.Resampling.NEAREST))

    def _turned(self, size: Size) -> Size:
        return (size[1], size[0]) if self._orientation in pixels.SIDEWAYS else size

    def _bytes(self, mode: str, crop: Crop, output: Size) -> np.ndarray:
        """Decode a crop to `[height, width, channels]`. RGB has a fourth channel, as padding."""
        image, packing = self._image, "RGBX" if mode == "RGB" else mode
        # A JPEG decodes straight to a half, a quarter or an eighth, never below the output.
        width, height = (-(-self.size[n] * output[n] // crop.size[n]) for n in (0, 1))
        image.draft(mode, self._turned((width, height)))
        least = (0, 0)
        if self._turned(image.size) != self.size:
            crop, least = crop.rescaled(self.size, self._turned(image.size)), image.size
        if (image.format, image.mode, mode, self._orientation) == ("JPEG", "RGB", "RGB", 1):
            # This gives Pillow's pixels sooner, but refuses some blemishes that Pillow forgives.
            with suppress(ValueError):
                whole = simplejpeg.decode_jpeg(
                    self._content, packing, min_width=least[0], min_height=least[1]
                )
                return _cut(whole, crop)
        image = pixels.turned(pixels.in_mode(image, mode), self._orientation)
        if crop.size != image.size:
            image = image.crop(crop)
        packed = bytearray(image.tobytes("raw", packing))
        return np.frombuffer(packed, np.uint8).reshape(image.height, image.width, -1)


def _cut(whole: np.ndarray, crop: Crop) -> np.ndarray:
    return np.ascontiguousarray(whole[crop.top : crop.bottom, crop.left : crop.right])
