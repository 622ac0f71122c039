"""The mean and the deviation of a column's features, and values that are standardized by them."""

import numpy as np
import pyarrow as pa

from shardmill.columns.numbers import to_numbers
from shardmill.compute.lists import is_listlike, lengths_of, lists_from
from shardmill.formats.columns_lock import Moments

_BLOCK_VALUES = 2**14


def feature_count(shape: tuple[int, ...]) -> int:
    """Count the features of a tensor or a step: one for each place on its last axis."""
    return shape[-1] if shape else 1


def features_of(values: pa.Array, count: int) -> np.ndarray:
    """Lay out converted numbers, tensors or sequences as float64 [n, count], with NaN for null."""
    while is_listlike(values.type):
        values = values.flatten()
    floats = to_numbers(values, "float64", ".")
    return floats.to_numpy(zero_copy_only=False).reshape(-1, count)


class RunningMoments:
    """Takes the moments of a stream of features, passing over those that are not finite.

    Rounding depends on how sums are grouped. It therefore adds up blocks of a fixed size, and gives
    the same bits however the stream was cut into chunks.
    """

    def __init__(self, features: int) -> None:
        self._block_rows = max(_BLOCK_VALUES // features, 1)
        self._waiting = np.empty((0, features))
        self._count, self._mean, self._squares = np.zeros((3, features))
        self._least, self._most = np.full(features, np.inf), np.full(features, -np.inf)

    def add(self, features: np.ndarray) -> None:
        rows = np.concatenate([self._waiting, features])
        whole = len(rows) - len(rows) % self._block_rows
        for start in range(0, whole, self._block_rows):
            self._merge(rows[start : start + self._block_rows])
        self._waiting = rows[whole:].copy()

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """Give each feature's mean and deviation. The mean of one that had no value is NaN.

        A constant feature gets the deviation 1, so that it is only shifted.
        """
        self._merge(self._waiting)
        is_constant = self._least == self._most
        mean = np.where(is_constant, self._least, self._mean)
        std = np.sqrt(self._squares / np.maximum(self._count, 1))
        return np.where(self._count, mean, np.nan), np.where(is_constant | (std == 0), 1, std)

    @np.errstate(over="ignore", invalid="ignore")  # the caller refuses a result that is not finite
    def _merge(self, block: np.ndarray) -> None:
        """Add a block by Chan's formula, which stays exact for values that lie far from 0."""
        known = np.isfinite(block)
        count = known.sum(axis=0)
        mean = block.sum(axis=0, where=known) / np.maximum(count, 1)
        squares = np.square(block - mean).sum(axis=0, where=known)
        shift, share = mean - self._mean, count / np.maximum(self._count + count, 1)
        self._squares = self._squares + squares + self._count * share * shift * shift
        self._mean = self._mean + share * shift
        self._count = self._count + count
        self._least = np.minimum(self._least, block.min(axis=0, where=known, initial=np.inf))
        self._most = np.maximum(self._most, block.max(axis=0, where=known, initial=-np.inf))


def standardized(values: pa.Array, moments: Moments, dtype: str) -> pa.Array:
    """Subtract the mean and divide by the deviation. Lists keep their form, and nulls stay."""
    if is_listlike(values.type):
        items = standardized(values.flatten(), moments, dtype)
        if pa.types.is_fixed_size_list(values.type):
            return pa.FixedSizeListArray.from_arrays(items, values.type.list_size)
        return lists_from(items, lengths_of(values), values)
    scaled = (features_of(values, moments.features) - moments.mean) / moments.std
    is_null = values.is_null().to_numpy(zero_copy_only=False)
    return to_numbers(pa.array(scaled.ravel(), mask=is_null), dtype, ".")
