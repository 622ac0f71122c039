"""Fast sorts of evenly spread 64-bit keys."""

import numpy as np

KEY_SPACE = 2**64
ROUGH_GRAIN = 2**48


def sort_roughly(keys: np.ndarray) -> np.ndarray:
    """The indices that sort `keys` to within ROUGH_GRAIN. NumPy sorts 16 bits in linear time."""
    return np.argsort(np.ascontiguousarray(keys.view("<u2")[3::4]), kind="stable")


def sort_by_key(keys: np.ndarray, *ties: np.ndarray) -> np.ndarray:
    """The indices that sort `keys`, which come in roughly sorted runs, and then by each of `ties`.

    NumPy sorts values several times as fast as indices, so each row's index takes the place of
    its key's lowest bits. That leaves few keys tied, and those are put right afterwards.
    """
    low = np.uint64(2 ** len(keys).bit_length() - 1)
    packed = keys & ~low
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort(kind="stable")  # merges the runs; the default is far slower on AMD's AVX-512
    tied = np.flatnonzero((packed[1:] ^ packed[:-1]) <= low)
    packed &= low
    order = packed.view(np.int64)
    if len(tied):
        places = np.union1d(tied, tied + 1)
        rows = order[places]
        order[places] = rows[np.lexsort([values[rows] for values in (*ties[::-1], keys)])]
    return order
