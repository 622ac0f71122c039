"""Arrow's types as NumPy's."""

from functools import cache

import numpy as np
import pyarrow as pa


@cache
def numpy_dtype(arrow_type: pa.DataType) -> np.dtype:
    """Returns NumPy's type for numbers or booleans. Before pyarrow 27, Arrow's needs pandas."""
    is_float = pa.types.is_floating(arrow_type)
    return np.dtype(f"f{arrow_type.byte_width}" if is_float else str(arrow_type))
