"""The start and end tokens around a text, which it does not get twice."""

from typing import TypeVar

import numpy as np
import pyarrow as pa

from shardmill.compute.lists import lengths_of, lists_from, offsets_of

_T = TypeVar("_T")


def doubled_tokens(ids: list[int], start: int, stop: int) -> set[int]:
    """Find the start and end tokens that the text at ids[start:stop] has, and was given again."""
    doubled = set()
    if 0 < start < stop and ids[start] == ids[start - 1]:
        doubled.add(start)
    if start < stop < len(ids) and ids[stop - 1] == ids[stop]:
        doubled.add(stop - 1)
    return doubled


def without(items: list[_T], places: set[int]) -> list[_T]:
    return [item for place, item in enumerate(items) if place not in places] if places else items


def framed(bodies: pa.Array, before: list[int], after: list[int], dtype: type) -> pa.Array:
    """Put these ids around each list, which loses its first or last id if that would be doubled."""
    ids = bodies.flatten().to_numpy().astype(dtype)
    offsets = offsets_of(lengths_of(bodies))
    is_filled = np.diff(offsets) > 0
    first, last = offsets[:-1][is_filled], offsets[1:][is_filled] - 1
    doubled = np.union1d(
        first[np.isin(ids[first], before[-1:])], last[np.isin(ids[last], after[:1])]
    )
    ids, offsets = np.delete(ids, doubled), offsets - doubled.searchsorted(offsets)
    places = np.stack([offsets[:-1], offsets[1:]], axis=1).repeat([len(before), len(after)], axis=1)
    ids = np.insert(ids, places.ravel(), np.tile(before + after, len(bodies)))
    return lists_from(pa.array(ids), np.diff(offsets) + len(before) + len(after))
