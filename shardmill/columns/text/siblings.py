"""Columns that a model may compare, such as the `chosen` and `rejected` of one prompt."""

import itertools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from shardmill.columns.convert import Recipe
from shardmill.columns.resizing import truncation
from shardmill.compute.lists import lengths_of, lists_from, ranks_within
from shardmill.kinds.chat import Chat


def plain_key(name: str) -> str:
    """Name the array that marks the completions in plain text, until they are aligned."""
    return f"{name}\0plain"


def _siblings(arrays: Mapping[str, pa.Array], recipes: Mapping[str, Recipe]) -> list[list[str]]:
    """Group the columns that have one tokenizer and one prompt, which may be none."""
    groups: dict[tuple[str | None, str | None], list[str]] = {}
    for name, recipe in sorted(recipes.items()):
        params = recipe.params
        if params.tokenizer and not (params.pair or params.tags) and name in arrays:
            groups.setdefault((_prompt_of(recipe), recipe.tokenizer), []).append(name)
    return list(groups.values())


def _prompt_of(recipe: Recipe) -> str | None:
    return recipe.params.prompt if isinstance(recipe.params, Chat) else None


def align_completions(arrays: dict[str, pa.Array], recipes: Mapping[str, Recipe]) -> None:
    """Make a prompt's completions in plain text all start at the earliest one's token, in place.

    One may merge with the prompt's last token, and DPO needs them all to follow the same tokens.
    """
    for siblings in _siblings(arrays, recipes):
        if not (names := [name for name in siblings if plain_key(name) in arrays]):
            continue
        is_plain = np.all([arrays.pop(plain_key(n)).to_numpy(False) for n in names], axis=0)
        losses = {own: arrays[own] for name in names for own in recipes[name].followers(name)}
        start = np.min([_unmarked(loss) for loss in losses.values()], axis=0)
        for name, loss in losses.items():
            lengths = lengths_of(loss)
            is_learnt = ranks_within(lengths) >= np.where(is_plain, start, lengths).repeat(lengths)
            arrays[name] = lists_from(pa.array(loss.flatten().to_numpy(False) | is_learnt), lengths)


def _unmarked(marks: pa.Array) -> np.ndarray:
    """Count each row's tokens that have no mark."""
    rows = marks.value_parent_indices().filter(marks.flatten()).to_numpy()
    return lengths_of(marks) - np.bincount(rows, minlength=len(marks))


def spoilt_by_truncation(
    arrays: Mapping[str, pa.Array], recipes: Mapping[str, Recipe]
) -> dict[int, str]:
    """Find the rows that max_length would leave with no completion, or with two that are alike."""
    reasons: dict[int, str] = {}
    for names in _siblings(arrays, recipes):
        has_rules = len(names) > 1 or _prompt_of(recipes[names[0]])
        if not (has_rules and any(recipes[name].max_length for name in names)):
            continue
        columns = [_Truncated(name, arrays, recipes[name]) for name in names]
        for column in columns:
            if column.loss is None:
                continue
            for row in np.flatnonzero(column.is_cut).tolist():
                # Nothing comes before a row's first token, so no model learns that.
                if not column.loss[row].values.to_numpy(False)[1:].any():
                    reasons.setdefault(row, f"max_length leaves no completion in {column.name!r}")
        for first, second in itertools.combinations(columns, 2):
            reason = f"max_length cuts off all that tells {first.name!r} from {second.name!r}"
            for row in np.flatnonzero(first.is_cut | second.is_cut).tolist():
                if first.is_lost_in(second, row) or second.is_lost_in(first, row):
                    reasons.setdefault(row, reason)
    return reasons


class _Truncated:
    """A column's ids, and the marks on its completion if it has a prompt, as they are stored."""

    def __init__(self, name: str, arrays: Mapping[str, pa.Array], recipe: Recipe) -> None:
        lengths, self._side = lengths_of(arrays[name]), recipe.params.truncate_side
        limit = recipe.max_length if recipe.params.overflow == "truncate" else None
        kept = truncation(lengths, limit or int(lengths.max()), self._side, recipe.special_at_ends)
        self.name, self.is_cut = name, kept.lengths < lengths
        self.whole, self.ids = arrays[name], kept.apply(arrays[name])
        self.loss = kept.apply(arrays[recipe.followers(name)[0]]) if _prompt_of(recipe) else None

    def is_lost_in(self, other: "_Truncated", row: int) -> bool:
        """Whether the row is cut here, and the cut takes all that tells it from the other column.

        The other may keep more, since each column has a max_length of its own.
        """
        if not (self.is_cut[row] and self._is_part(self.ids, other.ids, row)):
            return False
        if self.loss is not None:
            return True
        # Without a prompt, one may be a copy of the other or its title, and was never told from it.
        if self.ids[row] == other.ids[row]:
            return bool(self.whole[row] != other.whole[row])
        return not self._is_part(self.whole, other.whole, row)

    def _is_part(self, own: pa.Array, theirs: pa.Array, row: int) -> bool:
        """Whether a row's own ids all match theirs, from the end that a cut keeps."""
        part, whole = own[row].values.to_numpy(), theirs[row].values.to_numpy()
        alike = whole[: len(part)] if self._side == "right" else whole[-len(part) :]
        return np.array_equal(part, alike)
