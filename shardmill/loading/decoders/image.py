"""The decoder of image files."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from torch.nn.functional import interpolate

from shardmill.base.errors import Error, require, suggest
from shardmill.loading.decoders.decoder import Decoder, Target

if TYPE_CHECKING:
    import PIL.Image

_MODES = ("RGB", "L", "RGBA", "P")
_VALUES_IN_CACHE = 1 << 16


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


def _centre_box(height: int, width: int, rows: int, columns: int) -> tuple[int, int, int, int]:
    """Find the largest box around the centre with the proportions of `rows` to `columns`."""
    scale = min(height / rows, width / columns)
    kept_height, kept_width = max(1, round(rows * scale)), max(1, round(columns * scale))
    top, left = (height - kept_height) // 2, (width - kept_width) // 2
    return left, top, left + kept_width, top + kept_height


@dataclass(frozen=True)
class Image(Decoder):
    """Decode to float32 `[channels, height, width]`: `(pixel / 255 - mean) / std`.

    `size` is `(height, width)` or the side of a square. Images are stretched to it, or with
    `crop` cut to its proportions around the centre. Mode "P" is for masks: it gives each pixel's
    class number as int64 `[height, width]`, and resizes without blending.

    A photo is turned as its EXIF says, unless `upright` is false. Transparency is laid on white.
    """

    KIND = "image"

    size: int | tuple[int, int] | None = None
    _: KW_ONLY
    crop: bool = False
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    mode: Literal["RGB", "L", "RGBA", "P"] = "RGB"
    upright: bool = True

    def __post_init__(self) -> None:
        require("PIL.Image", "image", "Decoding images")
        if self.mode not in _MODES:
            raise Error(f"Image: {self.mode!r} is not a mode. {suggest(self.mode, _MODES)}")
        if self._shape is not None and not (
            len(self._shape) == 2 and all(map(_is_count, self._shape))
        ):
            raise Error(f"Image: size is {self.size!r}. Give (height, width), or one side.")
        if self.crop and self.size is None:
            raise Error("Image: crop needs a size to crop to. Give one.")
        if self.mode == "P" and (np.any(self.mean) or np.any(np.asarray(self.std) != 1)):
            raise Error('Image: mode "P" gives class numbers, not colours. Remove mean and std.')
        for name, value in (("mean", self.mean), ("std", self.std)):
            numbers = np.asarray(value)
            if (
                numbers.dtype.kind not in "iuf"
                or numbers.shape not in ((), (1,), (len(self.mode),))
                or not np.isfinite(numbers).all()
            ):
                raise Error(
                    f"Image: {name} is {value!r}. Give one number, or one for each of the "
                    f"{len(self.mode)} channels of mode {self.mode}."
                )
        if not np.all(np.asarray(self.std) > 0):
            raise Error(f"Image: std is {self.std!r}. Pixels are divided by it: make it above 0.")

    @cached_property
    def _shape(self) -> tuple[int, ...] | None:
        if self.size is None:
            return None
        return tuple(self.size) if isinstance(self.size, Sequence) else (self.size, self.size)

    def decode(self, content: bytes, seed: int) -> np.ndarray:
        """Return the pixels as uint8, a quarter of the bytes to send between processes.

        Those of a 16-bit image are float32 on the same scale, so that one batch can hold both.
        """
        from PIL import Image as pillow

        from shardmill.compute import pixels

        image: pillow.Image = pillow.open(io.BytesIO(content))
        has_16_bits = pixels.has_16_bits(image)
        orientation = pixels.orientation_of(image) if self.upright else 1
        if self.mode == "P":
            return self._class_numbers(pixels.turned(image, orientation))
        if has_16_bits:
            return self._fitted(pixels.deep_pixels(content, self.mode, orientation))
        if image.mode in ("I", "F"):
            raise Error("its 32-bit pixels have no fixed range. Decode it in a transform.")
        if self._shape:
            # A JPEG decodes straight to a half, a quarter or an eighth, never below the target.
            height, width = self._shape[::-1] if orientation in pixels.SIDEWAYS else self._shape
            image.draft(self.mode, (width, height))
        image = pixels.turned(pixels.in_mode(image, self.mode), orientation)
        if self._shape and self.crop:
            image = image.crop(_centre_box(image.height, image.width, *self._shape))
        # PyTorch's resize is vectorised and Pillow's is not. It is fastest on four bytes a pixel.
        packed = bytearray(image.tobytes("raw", "RGBX" if self.mode == "RGB" else self.mode))
        return self._resized(np.frombuffer(packed, np.uint8).reshape(image.height, image.width, -1))

    def _fitted(self, pixels: np.ndarray) -> np.ndarray:
        """Crop and resize `[height, width, channels]`."""
        if self._shape and self.crop:
            left, top, right, bottom = _centre_box(len(pixels), pixels.shape[1], *self._shape)
            pixels = pixels[top:bottom, left:right]
        return self._resized(pixels)

    def _resized(self, pixels: np.ndarray) -> np.ndarray:
        """Resize `[height, width, channels]`, and put the channels first."""
        pixels = pixels.reshape(1, *pixels.shape).transpose(0, 3, 1, 2)
        if self._shape not in (None, pixels.shape[2:]):
            tensor = torch.from_numpy(pixels)
            pixels = interpolate(tensor, self._shape, mode="bilinear", antialias=True).numpy()
        return np.ascontiguousarray(pixels[0, : len(self.mode)])

    def collate(self, rows: Iterator[np.ndarray], target: Target) -> dict[str, Any]:
        """Stack the images. For a transform, images of different shapes stay a list."""
        images: list[np.ndarray] = []
        for image in rows:
            images.append(image)
            if image.shape != images[0].shape and not target.has_transform:
                raise Error(
                    f"its shape is {list(image.shape)}, and another in the batch has "
                    f"{list(images[0].shape)}. Give Image a size."
                )
        if not images:
            channels = () if self.mode == "P" else (len(self.mode),)
            return {target.name: np.empty((0, *channels, *(self._shape or (0, 0))), np.uint8)}
        have_one_shape = len({image.shape for image in images}) == 1
        return {target.name: np.stack(images) if have_one_shape else images}

    def finish(self, values: np.ndarray | list[np.ndarray]) -> np.ndarray | list[np.ndarray]:
        if isinstance(values, list):
            return [self._normalise(image[None])[0] for image in values]
        return self._normalise(values)

    def _class_numbers(self, image: "PIL.Image.Image") -> np.ndarray:
        from PIL.Image import Resampling

        if image.mode in ("PA", "LA"):
            image = image.getchannel(0)
        if len(image.getbands()) > 1 or image.mode == "F":
            raise Error(
                f"it has {image.mode} pixels, not class numbers. Save it with a palette, "
                'or decode it with mode="RGB" and number its colours in a transform.'
            )
        if self._shape and self.crop:
            image = image.crop(_centre_box(image.height, image.width, *self._shape))
        if self._shape:
            image = image.resize((self._shape[1], self._shape[0]), Resampling.NEAREST)
        return np.array(image)

    def _normalise(self, pixels: np.ndarray) -> np.ndarray:
        """Scale `[B, C, H, W]` to float32, in pieces that stay in the processor's cache."""
        if self.mode == "P":
            return pixels.astype(np.int64)
        std = np.reshape(self.std, (-1, 1, 1))
        scale = (1 / (255 * std)).astype(np.float32)
        shift = (np.reshape(self.mean, (-1, 1, 1)) / std).astype(np.float32)
        out = np.empty(pixels.shape, np.float32)
        step = max(1, _VALUES_IN_CACHE // max(1, pixels[:1].size))
        for start in range(0, len(out), step):
            piece = out[start : start + step]
            piece[...] = pixels[start : start + step]
            piece *= scale
            piece -= shift
        return out
