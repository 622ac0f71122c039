"""The plan's randomness: a counter hash, as NumPy may change its generators' streams."""

import hashlib

import numpy as np


def derive(*parts: int | str) -> int:
    """A 64-bit key for one use, such as (seed, epoch, "rows", window)."""
    text = "/".join(map(str, parts))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def hashes(key: int, count: int) -> np.ndarray:
    """The first `count` outputs of SplitMix64 seeded with `key`."""
    values = np.arange(1, count + 1, dtype=np.uint64)
    values *= np.uint64(0x9E3779B97F4A7C15)
    values += np.uint64(key)
    shifted = np.empty_like(values)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= np.right_shift(values, shift, out=shifted)
        values *= np.uint64(factor)
    values ^= np.right_shift(values, 31, out=shifted)
    return values


def permutation(key: int, count: int) -> np.ndarray:
    # With each position in its hash's low bits, a plain sort does the work of an argsort in a
    # fraction of the time, and there are no ties for the sorting algorithm to decide.
    low = np.uint64((1 << count.bit_length()) - 1)
    values = hashes(key, count)
    values &= ~low
    values |= np.arange(count, dtype=np.uint64)
    values.sort()
    values &= low
    return values.view(np.int64)
