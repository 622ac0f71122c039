"""Applying each column's max_length, to it and to the columns that keep step with it."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
from shardmill.compute.lists import items_of, lengths_of
from shardmill.compute.recordings import truncated
from shardmill.kinds.audio import Audio
from shardmill.kinds.kind import ColumnKind

_MOST_ITEMS = 2**31  # in the lists of one Arrow array
_NAMED_AS_TRANSCRIPT = re.compile(
    r"(?i)(^|[\W_])(te?xt|transcript\w*|sentence|translation|words|phonemes)$"
)
# Two words, or a few characters of a script that is written without spaces.
_PHRASE = r"[\pL\pM]\pP*\s+\pP*\pL|[\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{4}"
_PATH = r"/|\.[A-Za-z0-9]{2,4}$"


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
            _refuse_whole_transcript(name, arrays, recipes)
            _refuse_phrases(name, arrays, kinds, excess > 0)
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


def _refuse_whole_transcript(
    name: str, arrays: Mapping[str, pa.Array], recipes: Mapping[str, Recipe]
) -> None:
    """Refuse to cut the audio in `name`, if a model would learn words that it cannot hear."""
    for other in sorted(arrays.keys() - {name}):
        if _is_transcript(other, recipes.get(other), recipes[name]):
            raise Error(
                f"columns.{name}.max_length would cut recordings, and their transcripts in "
                f"{other!r} would keep words that are no longer spoken. Set `overflow: drop` on "
                f"{name!r} to leave such rows out, or raise max_length."
            )


def _is_transcript(name: str, recipe: Recipe | None, audio: Recipe) -> bool:
    """Whether a column is tokenized or named as a transcript. Other text may be a file's name."""
    if recipe is None:
        return bool(_NAMED_AS_TRANSCRIPT.search(name))
    params = recipe.params
    has_item_a_frame = params.STORED_AS == "sequence" and recipe.max_length == audio.max_length
    if params.drop or params.STORED_AS == "label" or has_item_a_frame:
        return False
    return bool(params.tokenizer or _NAMED_AS_TRANSCRIPT.search(name))


def _refuse_phrases(
    name: str, arrays: Mapping[str, pa.Array], kinds: Mapping[str, ColumnKind], is_cut: np.ndarray
) -> None:
    """Refuse to cut the audio in `name` beside text that reads as speech, whatever its name."""
    for other, array in sorted(arrays.items()):
        is_text = other not in kinds or kinds[other].STORED_AS == "text"
        # A sample's key is the name of its files, without a suffix.
        if is_text and other != "key" and _has_phrase(array, is_cut):
            raise Error(
                f"columns.{name}.max_length would cut recordings, and {other!r} seems to hold "
                "their transcripts, which would keep words that are no longer spoken. Set "
                f"`overflow: drop` on {name!r} to leave such rows out, or raise max_length. If "
                f"{other!r} describes the whole recording, declare it as a label or as bytes."
            )


def _has_phrase(array: pa.Array, rows: np.ndarray) -> bool:
    """Whether one of the marked rows has a text of several words that is no file's path."""
    if (texts := items_of(array.filter(rows))).type != pa.string():
        return False
    phrases = texts.filter(pc.match_substring_regex(texts, _PHRASE))
    return bool(pc.match_substring_regex(phrases, _PATH).false_count)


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
