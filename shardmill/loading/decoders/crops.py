"""The part of an image that a decoder keeps."""

import math
from functools import lru_cache
from random import Random
from typing import NamedTuple

import numpy as np

Size = tuple[int, int]  # width and height
Bounds = tuple[float, float]

_AREA_STEPS = 64


class Crop(NamedTuple):
    """A rectangle of an image's pixels. `right` and `bottom` lie just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> Size:
        return self.right - self.left, self.bottom - self.top

    def rescaled(self, old: Size, new: Size) -> "Crop":
        """Find the same part of an image that was reduced from the size `old` to `new`."""
        x, y = new[0] / old[0], new[1] / old[1]
        left, top = min(round(self.left * x), new[0] - 1), min(round(self.top * y), new[1] - 1)
        right, bottom = max(round(self.right * x), left + 1), max(round(self.bottom * y), top + 1)
        return Crop(left, top, right, bottom)


def centre_crop(image: Size, output: Size) -> Crop:
    """Find the largest crop around the centre that has the proportions of `output`."""
    scale = min(image[0] / output[0], image[1] / output[1])
    width, height = (max(1, round(side * scale)) for side in output)
    left, top = (image[0] - width) // 2, (image[1] - height) // 2
    return Crop(left, top, left + width, top + height)


def random_crop(image: Size, output: Size, scale: Bounds, ratio: Bounds, random: Random) -> Crop:
    """Draw an area and a log aspect ratio, evenly from the pairs that fit in the image.

    The usual way is to draw again until a pair fits. A mask that was rounded to slightly other
    proportions than its photo would then sometimes get another crop altogether.
    """
    aspect = math.log(image[0] * output[1] / (image[1] * output[0]))
    area = float(np.interp(random.random(), *_area_quantiles(aspect, scale, ratio)))
    stretch = math.exp((random.uniform(*_fitting_ratios(area, aspect, ratio)) - aspect) / 2)
    width = min(max(1, round(image[0] * math.sqrt(area) * stretch)), image[0])
    height = min(max(1, round(image[1] * math.sqrt(area) / stretch)), image[1])
    left = int(random.random() * (image[0] - width + 1))
    top = int(random.random() * (image[1] - height + 1))
    return Crop(left, top, left + width, top + height)


def _fitting_ratios(area: float, aspect: float, ratio: Bounds) -> Bounds:
    """Bound the log aspect ratio of a crop with this share of an image whose own is `aspect`."""
    room = -math.log(area)
    return max(math.log(ratio[0]), aspect - room), min(math.log(ratio[1]), aspect + room)


@lru_cache(maxsize=4096)
def _area_quantiles(aspect: float, scale: Bounds, ratio: Bounds) -> tuple[np.ndarray, np.ndarray]:
    """Tabulate the distribution of areas, each weighted by the range of ratios at which it fits."""
    low, high = map(math.log, ratio)
    largest = math.exp(-max(low - aspect, aspect - high, 0))
    areas = np.linspace(min(scale[0], largest), min(scale[1], largest), _AREA_STEPS + 1)
    room = -np.log((areas[1:] + areas[:-1]) / 2)
    ranges = np.minimum(high, aspect + room) - np.maximum(low, aspect - room)
    total = np.cumsum(np.maximum(ranges, 1e-9))  # a fixed ratio has no range
    return np.append(0, total / total[-1]), areas
