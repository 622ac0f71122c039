"""The plan's randomness: a counter hash, as NumPy may change its generators' streams."""

import hashlib

import numpy as np

# A permutation makes many passes, over no more values than the processor's cache holds.
_AT_ONCE = 1 << 16
_ROUNDS = 6
# Too few bits would mix badly.
_LEAST_BITS = 12


def derive(*parts: int | str) -> int:
    """A 64-bit key for one use, such as (seed, epoch, "rows", window)."""
    text = "/".join(map(str, parts))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def hashes(key: int, counters: np.ndarray) -> np.ndarray:
    """Returns the outputs of SplitMix64, seeded with `key`, that the counters number from 0."""
    values = (counters + 1).astype(np.uint64)
    values *= np.uint64(0x9E3779B97F4A7C15)
    values += np.uint64(key)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> shift
        values *= np.uint64(factor)
    values ^= values >> 31
    return values


def permutation(key: int, count: int) -> np.ndarray:
    """The numbers below `count`, in random order.

    Each step below maps the numbers of so many bits onto themselves, so the result needs no sort,
    which would cost as much as gathering the rows. Numbers that are too large are then left out.
    """
    bits = max((count - 1).bit_length(), _LEAST_BITS)
    dtype, mask = np.dtype(np.uint32 if bits < 32 else np.uint64), (1 << bits) - 1
    keys = (hashes(key, np.arange(2 * _ROUNDS)) & mask).reshape(-1, 2).tolist()
    order, done = np.empty(count, dtype), 0
    for start in range(0, 1 << bits, _AT_ONCE):
        values = np.arange(start, min(start + _AT_ONCE, 1 << bits), dtype=dtype)
        for addend, factor in keys:
            values *= factor | 1
            values += addend
            values &= mask
            values ^= values >> (bits // 2)
        kept = values.compress(values < count)
        order[done : done + len(kept)] = kept
        done += len(kept)
    return order.view(f"i{dtype.itemsize}")


def longest_first(key: int, lengths: np.ndarray) -> np.ndarray:
    """Positions by falling length, and in random order where lengths are equal."""
    shuffled = permutation(key, len(lengths))
    top = int(lengths.max(initial=0))
    # NumPy's stable sort of integers of up to 16 bits takes linear time.
    shortfall = top - lengths.astype(np.min_scalar_type(top))
    return shuffled[np.argsort(shortfall[shuffled], kind="stable")]
