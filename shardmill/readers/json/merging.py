"""Finding an object that comes back changed, because its column's objects share one type."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def suspects(values: pa.Array, is_within: bool = False) -> np.ndarray:
    """The rows whose objects hold a null or a whole float, which may not have been written so."""
    found = np.zeros(len(values), bool)
    if pa.types.is_struct(values.type):
        for field in values.flatten():
            found |= suspects(field, True) | _mask(field.is_null())
        return found & _mask(values.is_valid())
    if pa.types.is_list(values.type):
        found[values.value_parent_indices().to_numpy()[suspects(values.flatten(), is_within)]] = 1
    elif is_within and pa.types.is_floating(values.type):
        return _mask(pc.equal(pc.floor(values), values).fill_null(False))
    return found


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def is_changed(written: object, stored: pa.Scalar) -> bool:
    return json.dumps(written, sort_keys=True) != json.dumps(stored.as_py(), sort_keys=True)
