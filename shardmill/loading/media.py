"""Decoding the images and audio that shards keep encoded."""

import io
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from shardmill.columns.waveform import read_waveform
from shardmill.errors import Error, require, suggest

_MODES = ("RGB", "L", "RGBA")
_VALUES_IN_CACHE = 1 << 16


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


@dataclass(frozen=True)
class Image:
    """Decode to float32 `[channels, height, width]`: `(pixel / 255 - mean) / std`.

    `size` is `(height, width)` or the side of a square. Images are stretched to it, or with
    `crop` cut to its proportions around the centre.
    """

    size: int | tuple[int, int] | None = None
    _: KW_ONLY
    crop: bool = False
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    mode: Literal["RGB", "L", "RGBA"] = "RGB"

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

    def _decode(self, content: bytes) -> np.ndarray:
        """Pixels as uint8, a quarter of the bytes to copy and to send between processes."""
        from PIL import Image as pillow

        image: pillow.Image = pillow.open(io.BytesIO(content))
        width, height = image.size
        target = (self._shape[1], self._shape[0]) if self._shape else image.size
        # A JPEG decodes straight to a half, a quarter or an eighth, never below the target.
        drafted = image.draft(self.mode, target) if self._shape else None
        if drafted:
            width, height = drafted[1][2:]  # type: ignore[assignment]
        if image.mode.startswith("I;16"):  # convert() would clip these at 255
            image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode != self.mode:
            image = image.convert(self.mode)
        if image.size != target:
            left = top = 0.0
            if self.crop:
                scale = min(width / target[0], height / target[1])
                left = max(0, (width - target[0] * scale) / 2)
                top = max(0, (height - target[1] * scale) / 2)
            box = (left, top, width - left, height - top)
            image = image.resize(target, pillow.Resampling.BILINEAR, box)
        planes = b"".join([image.tobytes("raw", band) for band in self.mode])
        return np.frombuffer(planes, np.uint8).reshape(len(self.mode), target[1], target[0])

    def _normalise(self, pixels: np.ndarray) -> np.ndarray:
        """A batch `[B, C, H, W]` as float32, in pieces that stay in the processor's cache."""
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

    def _no_rows(self) -> np.ndarray:
        return np.empty((0, len(self.mode), *(self._shape or (0, 0))), np.uint8)


@dataclass(frozen=True)
class Audio:
    """Decode to a sequence of mono float32 samples, resampled if `sample_rate` is given.

    `normalise` gives each recording a mean of 0 and a variance of 1.
    """

    sample_rate: int | None = None
    _: KW_ONLY
    normalise: bool = False

    def __post_init__(self) -> None:
        require("soundfile", "audio", "Decoding audio")
        if self.sample_rate is not None and not _is_count(self.sample_rate):
            raise Error(f"Audio: sample_rate is {self.sample_rate!r}. Give one such as 16000.")

    def _decode(self, content: bytes) -> tuple[np.ndarray, int]:
        samples, rate = read_waveform(content, self.sample_rate)
        if self.normalise and len(samples):
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-12)
        return samples, rate
