"""Applying each column's max_length, to it and to the columns that keep step with it."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.columns.convert import Recipe
from shardmill.columns.evidence import LIKE_SPLIT, UNLIKE_SPLIT, Seen
from shardmill.columns.findings import Findings
from shardmill.columns.resizing import segmentation, truncation
from shardmill.columns.text.followed import (
    count_chats_without_end,
    count_chats_without_replies,
    endings_key,
    first_length_key,
    truncation_of_pairs,
)
from shardmill.columns.text.siblings import spoilt_by_truncation
from shardmill.columns.transcripts import refuse_transcripts
from shardmill.compute.lists import lengths_of
from shardmill.compute.recordings import truncated
from shardmill.kinds.audio import Audio
from shardmill.kinds.kind import ColumnKind

_MOST_ITEMS = 2**31  # in the lists of one Arrow array


def _splitting(recipes: Mapping[str, Recipe]) -> list[str]:
    """Name the columns with `overflow: split`.

    They are sorted, since DVC ignores the order of keys.
    """
    return sorted(name for name, recipe in recipes.items() if recipe.params.overflow == "split")


def segment_column(recipes: Mapping[str, Recipe]) -> str | None:
    return next((f"{name}_segment" for name in _splitting(recipes)), None)


def out_of_step(
    arrays: Mapping[str, pa.Array], recipes: Mapping[str, Recipe]
) -> Iterator[tuple[int, str]]:
    """Find the rows whose columns cannot be split in step, each with its reason."""
    if len(names := [name for name in _splitting(recipes) if name in arrays]) < 2:
        return
    lengths = np.stack([lengths_of(arrays[name]) for name in names], axis=1)
    for row in np.flatnonzero(np.ptp(lengths, axis=1)).tolist():
        found = " and ".join(f"{n!r} has {k}" for n, k in zip(names, lengths[row], strict=True))
        yield row, f"columns that are split in step must have one length, but {found} items"


def too_long(arrays: Mapping[str, pa.Array], recipes: Mapping[str, Recipe]) -> dict[int, str]:
    """Find the rows that `overflow: drop` leaves out or a cut would spoil, each with its reason."""
    reasons = spoilt_by_truncation(arrays, recipes)
    for name, recipe in sorted(recipes.items()):
        if recipe.params.overflow == "drop" and recipe.max_length and name in arrays:
            rows = np.flatnonzero(recipe.params.lengths(arrays[name]) > recipe.max_length)
            reason = f"{name!r} is longer than its max_length, {recipe.max_length:,}"
            reasons = dict.fromkeys(rows.tolist(), reason) | reasons
    return reasons


def cut(
    arrays: dict[str, pa.Array],
    recipes: Mapping[str, Recipe],
    kinds: Mapping[str, ColumnKind],
    findings: Findings,
) -> np.ndarray | slice:
    """Cut `arrays` in place to their max_length. `kinds` includes those that a reader gave.

    Return the row that each resulting row came from.
    """
    for name, recipe in recipes.items():
        first_lengths = arrays.pop(first_length_key(name), None)
        if name not in arrays or not recipe.max_length or recipe.params.overflow == "drop":
            continue
        lengths = recipe.params.lengths(arrays[name])
        excess = np.maximum(lengths - recipe.max_length, 0)
        if isinstance(recipe.params, Audio) and excess.any():
            refuse_transcripts(name, arrays, recipes, kinds)
        findings.cut_rows[name] += int(np.count_nonzero(excess))
        if recipe.params.overflow == "truncate" and excess.any():
            findings.cut_tokens[name] += int(excess.sum())
            _truncate(arrays, name, recipe, lengths, first_lengths)
    for name, recipe in recipes.items():
        if (endings := arrays.pop(endings_key(name), None)) is not None:
            count_chats_without_end(name, arrays[recipe.followers(name)[0]], endings)
    names = [name for name in _splitting(recipes) if name in arrays and recipes[name].max_length]
    rows = _split(arrays, names, recipes, findings) if names else slice(None)
    for name, recipe in recipes.items():
        if recipe.params.has_template and name in arrays:
            count_chats_without_replies(name, arrays[recipe.followers(name)[0]])
    return rows


def _truncate(
    arrays: dict[str, pa.Array],
    name: str,
    recipe: Recipe,
    lengths: np.ndarray,
    first_lengths: pa.Array | None,
) -> None:
    """Truncate a column and its followers. A pair has the `first_lengths` of its first texts."""
    params, limit = recipe.params, recipe.max_length or 0
    if isinstance(params, Audio) and params.sample_rate:
        arrays[name] = truncated(arrays[name], params.sample_rate, limit, params.truncate_side)
        return
    if first_lengths is None:
        kept = truncation(lengths, limit, params.truncate_side, recipe.special_at_ends)
    else:
        kept = truncation_of_pairs(lengths, first_lengths.to_numpy(), limit, recipe)
    for own in arrays.keys() & {name, *recipe.followers(name), endings_key(name)}:
        arrays[own] = kept.apply(arrays[own], nulls_of=arrays[own])


def _split(
    arrays: dict[str, pa.Array], names: list[str], recipes: Mapping[str, Recipe], findings: Findings
) -> np.ndarray:
    """Split the columns `names` into segments in step, and repeat the others in each segment."""
    lengths, limit = lengths_of(arrays[names[0]]), recipes[names[0]].max_length or 0
    frames = {recipes[name].special_at_ends for name in names} - {(0, 0)}
    if len(frames) > 1:
        raise Error(
            f"columns.{names[0]}: {' and '.join(names)} cannot be split in step, as their "
            "tokenizers add special tokens in different places. Give them one tokenizer."
        )
    frame, is_long = next(iter(frames), (0, 0)), lengths > limit
    if limit <= sum(frame):
        raise Error(
            f"columns.{names[0]}.max_length: {limit} leaves no room beside the {sum(frame)} "
            "special tokens of each segment. Raise it."
        )
    if stride := recipes[names[0]].params.stride:
        _check_stride(names[0], stride, limit - sum(frame), lengths)
    segments, rows, numbers = segmentation(lengths, limit, frame, stride)
    in_step = {own for name in names for own in (name, *recipes[name].followers(name))}
    for name, array in arrays.items():
        seen = findings.columns.setdefault(name, Seen())
        if name not in in_step and pa.types.is_list(array.type) and is_long.any():
            is_alike = np.array_equal(lengths_of(array)[is_long], lengths[is_long])
            seen.traits.setdefault(LIKE_SPLIT if is_alike else UNLIKE_SPLIT, "")
        arrays[name] = segments.apply(array) if name in in_step else array.take(rows)
    arrays[str(segment_column(recipes))] = pa.array(numbers)
    return rows


def _check_stride(name: str, stride: int, room: int, lengths: np.ndarray) -> None:
    """Refuse a stride that leaves gaps between segments of `room` items, or makes too many."""
    if stride > room:
        raise Error(
            f"columns.{name}.stride: {stride:,} would skip the items between two segments, which "
            f"max_length leaves {room:,} each. Make it at most {room:,}."
        )
    if lengths.sum() // stride * room >= _MOST_ITEMS:
        raise Error(
            f"columns.{name}.stride: rows of up to {lengths.max():,} items give too many segments "
            "to hold at once. Raise stride, or divide the rows in a map."
        )
