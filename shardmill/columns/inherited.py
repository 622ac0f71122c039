"""Columns that come from another revision, which has converted them already."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.columns.convert import Recipe
from shardmill.columns.evidence import Seen
from shardmill.columns.labels import UNLABELLED, class_name
from shardmill.compute.lists import lengths_of, lists_from
from shardmill.formats.column_description import (
    DESCRIPTION,
    ColumnDescription,
    description_of,
    parse_description,
)
from shardmill.formats.dvc_files import md5_of
from shardmill.formats.manifest import NO_TAG
from shardmill.kinds.kind import Classes
from shardmill.kinds.label import Label


class InheritedColumns:
    """The described columns of a chunk, and what is left for the declared recipes to do there.

    `to_convert` lacks the columns that are tokenized already, and `to_cut` those that are split
    into the declared segments already.
    """

    def __init__(
        self, fields: Mapping[str, pa.Field], recipes: Mapping[str, Recipe], source: str
    ) -> None:
        described = ((name, description_of(field)) for name, field in fields.items())
        self._described = {name: found for name, found in described if found}
        self._fields, self._recipes = fields, recipes
        self.to_convert, self.to_cut = dict(recipes), dict(recipes)
        for name, description in self._described.items():
            recipe = recipes.get(name)
            if description.tokenizer and recipe and _takes_text(recipe):
                self._require_same_tokens(name, recipe, source)
                del self.to_convert[name]
                if (recipe.params.overflow, recipe.max_length) == ("split", description.max_length):
                    del self.to_cut[name]

    def recipe_for(self, name: str) -> Recipe | None:
        """A recipe for an undeclared list of labels, which its Arrow type does not tell apart."""
        description = self._described.get(name)
        if not description or not (description.multiple or description.is_tags):
            return None
        params = Label(type="label", multiple=description.multiple)
        return Recipe(params, is_tags=description.is_tags)

    def with_gaps_marked(self, arrays: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        """Mark each row or token that has no class as unlabelled, which conversion accepts."""
        marked = dict(arrays)
        for name, description in self._described.items():
            array, recipe = arrays[name], self._recipes.get(name)
            if recipe and recipe.params.STORED_AS != "label":
                continue
            if description.is_tags:
                tags = array.flatten()
                tags = pc.if_else(pc.equal(tags, NO_TAG), UNLABELLED, tags)
                marked[name] = lists_from(tags, lengths_of(array), array)
            elif description.has_unlabelled:
                marked[name] = array.fill_null(UNLABELLED)
        return marked

    def out_of_step(self, arrays: Mapping[str, pa.Array]) -> Iterator[tuple[int, str]]:
        """Find the rows in which a step changed the length of tokens, but not of their follower."""
        for name, description in self._described.items():
            if (leader := description.follows) and leader in self._described:
                differs = lengths_of(arrays[name]) != lengths_of(arrays[leader])
                for row in np.flatnonzero(differs).tolist():
                    yield row, f"{name!r} must have an item for each token of {leader!r}"

    def description_text(self, name: str) -> str:
        """A column's description, if it has one that no other declared type replaces."""
        if (description := self._described.get(name)) is None:
            return ""
        recipe = self.to_convert.get(name)
        if recipe and not (description.type == "label" == recipe.params.STORED_AS):
            return ""
        return self._fields[name].metadata[DESCRIPTION].decode()

    def _require_same_tokens(self, name: str, recipe: Recipe, source: str) -> None:
        if difference := self._difference(name, recipe):
            raise Error(
                f"{source}: column {name!r} is tokenized already, and columns.{name} {difference}. "
                f"Remove the declaration to keep its tokens. To start again from its text, give "
                f"the `dataset` source `decode: {{{name}: {name}}}`."
            )

    def _difference(self, name: str, recipe: Recipe) -> str | None:
        """Say why the stored tokens are not those that the recipe would give."""
        params, stored = recipe.params, self._described[name]
        if not params.tokenizer:
            return "asks for its text"
        if (_md5(recipe.tokenizer) or params.tokenizer) != stored.tokenizer:
            return "has another tokenizer"
        if _md5(recipe.template) != stored.template:
            return "has another chat template"
        followers = tuple(own for own, found in self._described.items() if found.follows == name)
        if followers != recipe.followers(name):
            return "differs in its pair or its tags"
        if params.pair and recipe.max_length != stored.max_length:
            return "has another max_length, which a pair needs its texts for"
        return None


def _takes_text(recipe: Recipe) -> bool:
    return not recipe.params.drop and (recipe.params.type == "text" or recipe.params.has_template)


@lru_cache(maxsize=8)
def _md5(text: str | None) -> str | None:
    return text and md5_of(text.encode())


def descriptions_seen(seen: Seen) -> list[tuple[ColumnDescription, str]]:
    """The descriptions that a column came with, each with the first source to show it."""
    return [(parse_description(f.described), source) for f, source in seen.forms if f.described]


def parents_classes(seen: Seen, pinned: Sequence[Classes]) -> list[Classes]:
    """The lists of classes that a column inherits: those `pinned`, or else its sources' own."""
    described = [description.classes or () for description, _ in descriptions_seen(seen)]
    return [*pinned] or described


def follows_parent(seen: Seen, parent: Classes, known: Classes, is_numbered: bool) -> bool:
    """Whether a column takes its parent's classes as they are, in place of the `known` ones.

    It is renumbered with its parent only if all its labels come from parents.
    """
    if is_numbered and parent != tuple(range(len(parent))):
        return False
    if not seen.labels <= set(map(class_name, parent)):
        return False
    return known == parent[: len(known)] or all(form.described for form, _ in seen.forms)


def warn_of_other_numbers(name: str, classes: Classes, parents: Sequence[Classes]) -> None:
    numbers = {class_name(own): number for number, own in enumerate(classes)}
    for parent in parents:
        for number, own in enumerate(parent):
            if (here := numbers.get(class_name(own), number)) != number:
                return warn(
                    "class numbers",
                    f"The class {own!r} of column {name!r} is {number} in a parent, but {here} "
                    f"here, as other sources have a say. List columns.{name}.classes to choose.",
                )
    return None
