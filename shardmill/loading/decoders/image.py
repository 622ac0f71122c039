"""The decoder of image files."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Real
from random import Random
from typing import Any, Literal, NamedTuple

import numpy as np

from shardmill.base.errors import Error, require, suggest
from shardmill.formats.manifest import Column
from shardmill.kinds.image import box_names
from shardmill.loading.decoders.boxes import (
    Move,
    check_boxes,
    fields_of,
    followed_boxes,
    refuse_boxes,
    refuse_boxes_in_json,
)
from shardmill.loading.decoders.crops import Bounds, Crop, Size, centre_crop, random_crop
from shardmill.loading.decoders.decoder import Decoder, Target

_MODES = ("RGB", "L", "RGBA", "P")
_SCALE, _RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
_VALUES_IN_CACHE = 1 << 16


class Decoded(NamedTuple):
    """One row's pixels, and how they were taken from its image."""

    pixels: np.ndarray
    crop: Crop
    is_flipped: bool

    @property
    def size(self) -> Size:
        return self.pixels.shape[-1], self.pixels.shape[-2]


@dataclass(frozen=True)
class Image(Decoder):
    """Decode to `[channels, height, width]`: float32 `(pixel / 255 - mean) / std`, or uint8.

    `size` is `(height, width)` or the side of a square. Images are stretched to it, or with
    `crop=True` cut to its proportions around the centre. `crop="random"` keeps a share of the
    area within `scale`, whose proportions are those of `size` times a factor within `ratio`.
    `flip` mirrors half of the images. `boxes` names the (x, y, width, height) that follow: a
    column, a field such as "objects.bbox", or a list of those.

    Mode "P" is for masks: it gives each pixel's class number as int64 `[height, width]`, and
    resizes without blending. `mask` keeps the other modes from blending.

    A photo is turned as its EXIF says, unless `upright` is false. Transparency is laid on white.
    """

    KIND = "image"

    size: int | tuple[int, int] | None = None
    _: KW_ONLY
    crop: bool | Literal["random"] = False
    scale: Bounds = _SCALE
    ratio: Bounds = _RATIO
    flip: bool = False
    boxes: str | Sequence[str] | Literal[False] | None = None
    dtype: Literal["float32", "uint8"] = "float32"
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    mode: Literal["RGB", "L", "RGBA", "P"] = "RGB"
    mask: bool = False
    upright: bool = True

    def __post_init__(self) -> None:
        require("PIL.Image", "image", "Decoding images")
        require("simplejpeg", "image", "Decoding images")
        object.__setattr__(self, "scale", _bounds("scale", self.scale, 1, "(0.08, 1)"))
        object.__setattr__(self, "ratio", _bounds("ratio", self.ratio, math.inf, "(0.75, 1.33)"))
        dtype = getattr(self.dtype, "__name__", str(self.dtype)).removeprefix("torch.")
        object.__setattr__(self, "dtype", dtype)
        self._check_geometry()
        self._check_colours()

    def _check_geometry(self) -> None:
        sides = self.size if isinstance(self.size, Sequence) else (self.size, self.size)
        if self.size is not None and not (len(sides) == 2 and all(map(_is_count, sides))):
            raise Error(f"Image: size is {self.size!r}. Give (height, width), or one side.")
        if self.crop not in (False, True, "random"):
            raise Error(f'Image: crop is {self.crop!r}. Give True for the centre, or "random".')
        if self.crop and self.size is None:
            raise Error("Image: crop needs a size to crop to. Give one.")
        if self.crop != "random" and (self.scale, self.ratio) != (_SCALE, _RATIO):
            raise Error('Image: scale and ratio bound a random crop. Add crop="random".')
        if self.flip not in (False, True):
            raise Error(f"Image: flip is {self.flip!r}. Give True to mirror half of the images.")
        try:
            box_names(self.boxes)
        except ValueError:
            raise Error(
                f'Image: boxes is {self.boxes!r}. Name a column, as in boxes="boxes".'
            ) from None

    def _check_colours(self) -> None:
        if self.mode not in _MODES:
            raise Error(f"Image: {self.mode!r} is not a mode. {suggest(self.mode, _MODES)}")
        if self.dtype not in ("float32", "uint8"):
            raise Error(f'Image: dtype is {self.dtype}. Give "float32" or "uint8".')
        is_normalised = np.any(self.mean) or np.any(np.asarray(self.std) != 1)
        if is_normalised and self.mode == "P":
            raise Error('Image: mode "P" gives class numbers, not colours. Remove mean and std.')
        if is_normalised and self.dtype == "uint8":
            raise Error("Image: uint8 cannot hold normalised pixels. Remove mean and std.")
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
    def _output(self) -> Size | None:
        if isinstance(self.size, Sequence):
            return self.size[1], self.size[0]
        return None if self.size is None else (self.size, self.size)

    @property
    def _moves_pixels(self) -> bool:
        return bool(self.size or self.flip)

    @property
    def _draws(self) -> tuple[object, ...]:
        """What decides a row's crop and flip, beside its seed."""
        proportions = self._output[0] / self._output[1] if self.crop and self._output else None
        return self.crop, self.scale, self.ratio, self.flip, proportions

    def check(
        self, name: str, columns: Mapping[str, Column], decode: Mapping[str, Decoder]
    ) -> None:
        """Refuse settings that would leave a row's masks or boxes out of step with its image."""
        images = {key: other for key, other in decode.items() if isinstance(other, Image)}
        for key, other in images.items():
            if (self.crop == "random" or self.flip) and other._draws != self._draws:
                raise Error(
                    f"{name!r} and {key!r} would be cropped or flipped differently. Give both the "
                    "same crop, scale, ratio and flip, and sizes of the same proportions."
                )
            if key != name and (shared := {*box_names(self.boxes)} & {*box_names(other.boxes)}):
                raise Error(f"{name!r} and {key!r} both move {min(shared)!r}. Give boxes to one.")
        for field in box_names(self.boxes):
            check_boxes(field, columns)
        if self._moves_pixels and (named := _named_boxes(decode)) is not None:
            # Boxes within JSON are not among the fields that the types show.
            refuse_boxes(name, dict.fromkeys(named, ()) | fields_of(columns), named)

    def decode(self, content: bytes, seed: int) -> Decoded:
        """Decode to uint8, a quarter of float32's bytes to send between processes.

        The pixels of a 16-bit image are float32 on the same scale, so that a batch can hold both.
        """
        from shardmill.loading.decoders.image_pixels import ImageFile

        file, random = ImageFile(content, self.upright), Random(seed)
        output = self._output or file.size
        is_flipped = random.random() < 0.5 and self.flip
        if self.crop == "random":
            crop = random_crop(file.size, output, self.scale, self.ratio, random)
        else:
            crop = centre_crop(file.size, output) if self.crop else Crop(0, 0, *file.size)
        if self.mode == "P":
            pixels = file.class_numbers(crop, output)
        else:
            pixels = file.colours(self.mode, crop, output, blends=not self.mask)
        if self.dtype == "uint8" and pixels.dtype != np.uint8:
            pixels = _as_bytes(pixels)
        pixels = np.ascontiguousarray(pixels[..., ::-1] if is_flipped else pixels)
        return Decoded(pixels, crop, is_flipped)

    def collate(self, rows: Iterator[Decoded], target: Target) -> dict[str, Any]:
        """Stack the images. For a transform, images of different shapes stay a list."""
        decoded: list[Decoded] = []
        for row in rows:
            decoded.append(row)
            shape, first = row.pixels.shape, decoded[0].pixels.shape
            if shape != first and not target.has_transform:
                raise Error(
                    f"its shape is {list(shape)}, and another in the batch has {list(first)}. "
                    "Give Image a size."
                )
        batch: dict[str, Any] = {target.name: self._stacked([row.pixels for row in decoded])}
        if self._moves_pixels and (named := _named_boxes(target.decode)) is not None:
            refuse_boxes_in_json(target.name, named, target.collate_rows.columns, target.batch)
        for field in box_names(self.boxes):
            moves = [Move(row.crop, row.size, row.is_flipped) for row in decoded]
            batch |= followed_boxes(field, {**target.batch, **batch}, moves)
        return batch

    def _stacked(self, images: list[np.ndarray]) -> np.ndarray | list[np.ndarray]:
        if not images:
            channels = () if self.mode == "P" else (len(self.mode),)
            return np.empty((0, *channels, *(self._output or (0, 0))[::-1]), np.uint8)
        return np.stack(images) if len({image.shape for image in images}) == 1 else images

    def finish(self, values: np.ndarray | list[np.ndarray]) -> np.ndarray | list[np.ndarray]:
        if self.dtype == "uint8":
            return values
        if isinstance(values, list):
            return [self._normalise(image[None])[0] for image in values]
        return self._normalise(values)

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


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


def _bounds(name: str, given: Any, most: float, example: str) -> Bounds:
    is_pair = isinstance(given, Sequence) and len(given) == 2
    if is_pair and all(isinstance(bound, Real) for bound in given):
        low, high = map(float, given)
        if 0 < low <= high <= most and math.isfinite(high):
            return low, high
    raise Error(f"Image: {name} is {given!r}. Give the least and the most, such as {example}.")


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.kind == "f":
        return pixels.round().astype(np.uint8)
    if pixels.min() < 0 or pixels.max() > 255:
        raise Error("it has class numbers that uint8 cannot hold. Remove dtype.")
    return pixels.astype(np.uint8)


def _named_boxes(decode: Mapping[str, Decoder]) -> list[str] | None:
    """The boxes that follow any of a row's images, or None if all are to stay as they are."""
    settings = [decoder.boxes for decoder in decode.values() if isinstance(decoder, Image)]
    named = [name for boxes in settings for name in box_names(boxes)]
    return None if False in settings and not named else named
