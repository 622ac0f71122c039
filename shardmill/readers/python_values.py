"""Values that the user's Python gives, as an Arrow column."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.readers.reading import SHAPE

NO_ONE_TYPE = (pa.ArrowException, OverflowError, TypeError, ValueError)


def as_numpy(value: Any) -> Any:
    """Copies an array of any library to NumPy, and leaves other values as they are."""
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        if hasattr(value, "detach"):  # a tensor of torch, which may be on a GPU
            value = value.detach().cpu()
        array = np.asarray(value).copy()
        return array if array.ndim else array[()]
    return value


def column_of(values: list[Any]) -> tuple[pa.Array, dict[bytes, str] | None]:
    """Returns the values as an Arrow array, with its field's metadata, or raises NO_ONE_TYPE.

    NumPy arrays of one dimension are sequences; those of more are tensors, all of one shape.
    """
    if any(isinstance(value, np.ndarray) and value.ndim > 1 for value in values):
        stacked = np.stack(values)
        flat = pa.FixedSizeListArray.from_arrays(stacked.ravel(), stacked[0].size)
        return flat, {SHAPE: json.dumps(stacked.shape[1:])}
    try:
        return pa.array(values), None
    except OverflowError:
        return pa.array(values, pa.uint64()), None
