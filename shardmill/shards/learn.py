"""What must be learned from the train split before rows can be prepared."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from functools import partial

import numpy as np

from shardmill.base.errors import Error, suggest
from shardmill.columns.convert import Recipe
from shardmill.columns.fitted import ClassCounter, MomentsFitter
from shardmill.columns.resizing import percentile
from shardmill.columns.text.pretrained import Pretrained
from shardmill.columns.text.tokenizer import open_tokenizer, train_bpe
from shardmill.formats.columns_lock import ColumnsLock, digest
from shardmill.kinds.kind import Bpe, ColumnKind
from shardmill.kinds.label import Label
from shardmill.kinds.numeric import is_standardized
from shardmill.kinds.text import Text
from shardmill.params.sections import Params
from shardmill.project import Project
from shardmill.rows.dedup import without_threshold
from shardmill.shards.generation_inputs import GenerationInputs
from shardmill.shards.train_split import TrainSplit, plain_recipe

# Training holds every distinct word, so beyond this much input it takes an even sample of rows.
_MAX_TRAINING_BYTES = 100_000_000


def learn_recipes(
    project: Project, params: Params, generations: Sequence[GenerationInputs], lock: ColumnsLock
) -> dict[str, Recipe]:
    """A recipe for each declared column. What `lock` lacks is learned, and added to it."""
    train = TrainSplit(project, params, generations)
    recipes = {}
    for name, column in params.columns.items():
        recipe = _with_tokenizer(name, column, train, lock)
        limit = column.max_length
        if isinstance(limit, str):
            key = f"{name}@{digest(column, recipe.tokenizer, *filter(None, [recipe.template]))}"
            if key not in lock.max_lengths:
                counts: Counter[int] = Counter()
                for values in train.values(name, recipe):
                    lengths, rows = np.unique(column.lengths(values), return_counts=True)
                    counts.update(dict(zip(lengths.tolist(), rows.tolist(), strict=True)))
                lock.max_lengths[key] = percentile(counts, float(limit[1:]))
            limit = lock.max_lengths[key]
        recipes[name] = replace(recipe, max_length=limit)
        _check_tokens(name, recipes[name])
    return _with_fitted(recipes, train, lock)


def _with_fitted(
    recipes: Mapping[str, Recipe], train: TrainSplit, lock: ColumnsLock
) -> dict[str, Recipe]:
    """Give recipes their classes and moments. Those that `lock` lacks are fitted in one pass."""
    # What was fitted under another holdout or dedup has seen rows that train no longer has.
    rows = train.params.rows
    settings = [rows.holdout, *filter(None, [without_threshold(rows.dedup)])]
    keys = {name: f"{name}@{digest(own.params, *settings)}" for name, own in recipes.items()}
    counters: dict[str, ClassCounter] = {}
    fitters: dict[str, MomentsFitter] = {}
    for name, column in sorted(train.params.columns.items()):
        if isinstance(column, Label) and column.unknown and keys[name] not in lock.fitted_classes:
            counters[name] = ClassCounter(name, column)
        elif is_standardized(column) and keys[name] not in lock.moments:
            fitters[name] = MomentsFitter(name)
    if counters or fitters:
        for name, values, seen in train.columns([*counters, *fitters], recipes):
            if name in counters:
                counters[name].add(values)
            else:
                fitters[name].add(values, seen)
    lock.fitted_classes.update({keys[name]: own.finish() for name, own in counters.items()})
    lock.moments.update({keys[name]: own.finish() for name, own in fitters.items()})
    return {
        name: replace(
            recipe,
            classes=lock.fitted_classes.get(keys[name]),
            moments=lock.moments.get(keys[name]),
        )
        for name, recipe in recipes.items()
    }


def _with_tokenizer(name: str, column: ColumnKind, train: TrainSplit, lock: ColumnsLock) -> Recipe:
    """A column's recipe with its tokenizer and chat template, which `lock` gets if they are new."""
    if column.tokenizer is None or column.tokenizer == "bytes":
        return plain_recipe(name, train.params)
    if column.tokenizer == "bpe":
        key = f"{name}@{digest(column.tokenizer, column.bpe or Bpe(), None)}"
        if key not in lock.tokenizers:
            lock.tokenizers[key] = _trained(name, column, train)
        return Recipe(column, lock.tokenizers[key])
    source = Pretrained(column, name, train.project.root, train.params.runtime.offline)
    recipe = _pinned(source, lock)
    if not column.has_template:
        return recipe
    own_file = [column.template_file] if column.template_file else []
    key = digest(column.tokenizer, source.template_digest(), *own_file)
    if key not in lock.templates:
        lock.templates[key] = source.chat_template()
    return replace(recipe, template=lock.templates[key])


def _pinned(source: Pretrained, lock: ColumnsLock) -> Recipe:
    """Make a recipe with a pretrained tokenizer and its pad id, which `lock` gets if it is new."""
    key = digest(source.name, source.digest(), source.params.language)
    if key not in lock.tokenizers:
        lock.tokenizers[key] = source.definition()
        if (pad_id := source.pad_id()) is not None:
            lock.pad_ids[key] = pad_id
        # Earlier releases pinned the tokenizer.json as it was published, under these keys.
        published = digest(source.name, Bpe(), source.definition_digest())
        for outdated in (published, f"{source.column}@{published}"):
            lock.tokenizers.pop(outdated, None)
    return Recipe(source.params, lock.tokenizers[key], pad_id=lock.pad_ids.get(key))


def _trained(name: str, column: ColumnKind, train: TrainSplit) -> str:
    """Train a tokenizer on the column's text, and on that of its pair."""
    recipe = Recipe(Text(type="text"))
    names = filter(None, (name, column.pair))
    texts = (text for own in names for text in train.values(own, recipe, _MAX_TRAINING_BYTES))
    batches = (text.drop_null().to_pylist() for text in texts)
    # In a thread, since Python handles no SIGTERM while its main one is in a library's long call.
    training = partial(copy_context().run, train_bpe, batches, column.bpe or Bpe())
    return ThreadPoolExecutor(1, "bpe").submit(training).result()


def _check_tokens(name: str, recipe: Recipe) -> None:
    """Refuse an `eos` that the tokenizer lacks, or a `max_length` with no room for a pair."""
    if not recipe.tokenizer or not (recipe.params.eos or recipe.params.pair):
        return
    column, tokenizer = recipe.params, open_tokenizer(recipe.tokenizer)
    if column.eos and tokenizer.backend.token_to_id(column.eos) is None:
        added = [token.content for token in tokenizer.backend.get_added_tokens_decoder().values()]
        is_trained = column.tokenizer == "bpe"
        remedy = "Add it to bpe.special_tokens." if is_trained else suggest(column.eos, added[:50])
        raise Error(f"columns.{name}.eos: {column.eos!r} is not one of its tokens. {remedy}")
    special = sum(recipe.special_at_ends) + tokenizer.pair_frame[1]
    if column.pair and recipe.max_length and recipe.max_length <= special:
        raise Error(
            f"columns.{name}.max_length: {recipe.max_length} leaves no room beside the {special} "
            "special tokens of a pair. Raise it."
        )
