"""Dividing texts among a tokenizer's calls, so that memory does not grow with a chunk."""

import itertools
from collections.abc import Iterator

import numpy as np

from shardmill.compute.lists import offsets_of

# The `tokenizers` library keeps some hundred bytes for each token of a call.
_SLICE_BYTES = 250_000


def slices(sizes: np.ndarray, slice_bytes: int = _SLICE_BYTES) -> Iterator[slice]:
    """Divide rows of these sizes in bytes into runs that are few enough to encode at once."""
    starts = offsets_of(sizes + 16)[:-1] // slice_bytes
    cuts = [0, *(np.flatnonzero(np.diff(starts)) + 1).tolist(), len(sizes)]
    return itertools.starmap(slice, itertools.pairwise(cuts))
