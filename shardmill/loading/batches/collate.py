"""Making a batch of the rows that a transform returned."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from shardmill.base.errors import Error, suggest
from shardmill.formats.manifest import Column
from shardmill.kinds.kind import ColumnKind
from shardmill.kinds.table import kind_of
from shardmill.loading.batches.output import Padding

_ARRAYS = (np.ndarray, np.generic, torch.Tensor)


@dataclass(frozen=True)
class Collate:
    """Makes a batch of rows, in which numbers are stacked and anything else is listed.

    Arrays are padded, with a mask and lengths, where they stand for a sequence, a recording, a text
    or bytes; where `named` has their key; and where their lengths differ.
    """

    columns: Mapping[str, Column]
    padding: Padding
    named: Mapping[str, Padding]

    def __call__(self, rows: list[dict[str, Any]]) -> dict[str, Any]:
        batch: dict[str, Any] = {}
        for key in rows[0]:
            values = [row[key] for row in rows]
            kind = kind_of(self.columns[key]) if key in self.columns else ColumnKind
            stacked = (ColumnKind if key in self.named else kind).STACKED_TYPES
            arrays = _as_arrays(values, (*_ARRAYS, *stacked))
            if arrays is None:
                batch[key] = values
                continue
            shapes = {array.shape for array in arrays}
            if len({shape[1:] if shape else None for shape in shapes}) > 1:
                first, second, *_ = sorted(shapes)
                raise Error(
                    f"{key!r} has the shapes {list(first)} and {list(second)} in one batch. Only "
                    "the first dimension may differ."
                )
            is_sequence = key in self.named or kind.is_padded(arrays[0].ndim)
            if len(shapes) > 1 or (is_sequence and arrays[0].ndim):
                batch = self.pad(key, arrays) | batch
            else:
                batch[key] = np.array(arrays)
        return {key: batch[key] for key in rows[0]} | batch

    def pad(self, key: str, arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
        return _padded(key, arrays, self.named.get(key, self.padding))

    def check_names(self, keys: Collection[str]) -> None:
        """Warns of a `padding` for a key that is not among those that a transform returned."""
        for name in self.named.keys() - keys - self.columns.keys():
            others = [key for key in keys if key not in self.named]
            warnings.warn(
                f"padding names {name!r}, which is not among the keys that transform returned, so "
                f"it has no effect. {suggest(name, others)}",
                stacklevel=1,
            )


def _as_arrays(values: list[Any], kinds: tuple[type, ...]) -> list[np.ndarray] | None:
    if not all(isinstance(value, kinds) for value in values):
        return None
    try:
        arrays = [v.numpy(force=True) if torch.is_tensor(v) else np.asarray(v) for v in values]
    except ValueError:  # lists of uneven depth
        return None
    return arrays if all(array.dtype.kind in "biufc" for array in arrays) else None


def _padded(key: str, arrays: list[np.ndarray], padding: Padding) -> dict[str, np.ndarray]:
    lengths = np.array([len(array) for array in arrays], np.int64)
    # An empty list has no type of its own, and would turn the others into floats.
    flat = np.concatenate([array for array in arrays if len(array)] or arrays)
    padding.check(key, flat.real.dtype)
    places = padding.places(padding.width(int(lengths.max())))
    mask = places < lengths[:, None]
    padded = np.full(mask.shape + flat.shape[1:], padding.fill, flat.dtype)
    padded[mask] = flat
    return {key: padded, f"{key}_mask": mask, f"{key}_length": lengths}
