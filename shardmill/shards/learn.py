"""What must be learned from the train split before rows can be prepared."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error, suggest
from shardmill.base.wording import first_few
from shardmill.columns.convert import Recipe
from shardmill.columns.evidence import Seen
from shardmill.columns.findings import Findings
from shardmill.columns.fitted import ClassCounter, MomentsFitter
from shardmill.columns.prepare import Prepared
from shardmill.columns.resizing import percentile
from shardmill.columns.text.pretrained import Pretrained
from shardmill.columns.text.tokenizer import open_tokenizer, train_bpe
from shardmill.formats.columns_lock import ColumnsLock, digest
from shardmill.formats.manifest import ORIGIN
from shardmill.jobs.exchange import Exchange
from shardmill.kinds.chat import Chat
from shardmill.kinds.kind import Bpe, ColumnKind
from shardmill.kinds.label import Label
from shardmill.kinds.numeric import is_standardized
from shardmill.kinds.text import Text
from shardmill.params.sections import Params
from shardmill.project import WORK, Project
from shardmill.rows.pipeline_run import PipelineRun
from shardmill.shards.budget import Budget
from shardmill.shards.generation_inputs import GenerationInputs
from shardmill.shards.order import Order
from shardmill.shards.step_sources import first_sources, pipeline_over

log = logging.getLogger(__name__)

# Training holds every distinct word, so beyond this much input it takes an even sample of rows.
_MAX_TRAINING_BYTES = 100_000_000


def learn_recipes(
    project: Project, params: Params, generations: Sequence[GenerationInputs], lock: ColumnsLock
) -> dict[str, Recipe]:
    """A recipe for each declared column. What `lock` lacks is learned, and added to it."""
    train = _Train(project, params, generations)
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
    recipes: Mapping[str, Recipe], train: "_Train", lock: ColumnsLock
) -> dict[str, Recipe]:
    """Give recipes their classes and moments. Those that `lock` lacks are fitted in one pass."""
    # What was fitted under another holdout has seen rows that are now held out.
    holdout = train.params.rows.holdout
    keys = {name: f"{name}@{digest(recipe.params, holdout)}" for name, recipe in recipes.items()}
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


def _plain_recipe(name: str, params: Params) -> Recipe:
    is_tags = any(column.tags == name for column in params.columns.values())
    is_prompt = any(isinstance(own, Chat) and own.prompt == name for own in params.columns.values())
    return Recipe(params.columns[name], is_tags=is_tags, is_prompt=is_prompt)


def _with_tokenizer(name: str, column: ColumnKind, train: "_Train", lock: ColumnsLock) -> Recipe:
    """A column's recipe with its tokenizer and chat template, which `lock` gets if they are new."""
    if column.tokenizer is None or column.tokenizer == "bytes":
        return _plain_recipe(name, train.params)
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


def _trained(name: str, column: ColumnKind, train: "_Train") -> str:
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


class _Train:
    """The train split, read through the row pipeline whenever something is to be learned."""

    def __init__(self, project: Project, params: Params, parts: Sequence[GenerationInputs]) -> None:
        self.project, self.params, self._parts = project, params, parts
        self._inputs = [item for part in parts if part.split == "train" for item in part.inputs]

    def values(self, name: str, recipe: Recipe, max_bytes: int = 2**63) -> Iterator[pa.Array]:
        """A column's converted values in train, less the holdout."""
        self._announce([name])
        share = min(max_bytes / max(sum(item.size for item in self._inputs), 1), 1)
        partners = {own: _plain_recipe(own, self.params) for own in recipe.params.partners}
        recipes = {name: recipe} | partners
        found, seen = 0, dict[str, None]()
        for source, prepared, _ in self._prepared(recipes):
            seen |= dict.fromkeys(prepared.rows.schema.names)
            if name in prepared.rows.schema.names:
                origins = pa.record_batch({ORIGIN: prepared.positions.astype(np.uint64)})
                wanted = Order.of(0, [source], None).keys(origins) <= share * 2**64
                if prepared.sides is not None:
                    wanted &= prepared.sides == 0
                found += int(wanted.sum())
                yield prepared.rows.column(name).filter(wanted)
        if not found:
            raise _no_values(name, seen)

    def columns(
        self, names: Sequence[str], recipes: Mapping[str, Recipe]
    ) -> Iterator[tuple[str, pa.Array, Seen]]:
        """Some columns' converted values in train, less the holdout, with what was seen of each.

        All the `recipes` apply, since any column can make a row bad or decide its side. But no row
        is split, which would count it once for each segment.
        """
        self._announce(names)
        whole = {
            name: replace(recipe, max_length=None) if recipe.params.overflow == "split" else recipe
            for name, recipe in recipes.items()
        }
        present: dict[str, None] = {}
        for _, prepared, findings in self._prepared(whole):
            rows = prepared.rows
            present |= dict.fromkeys(rows.schema.names)
            rows = rows.select([name for name in names if name in rows.schema.names])
            if prepared.sides is not None:
                rows = rows.filter(prepared.sides == 0)
            for name, values in zip(rows.schema.names, rows.columns, strict=True):
                yield name, values, findings.columns[name]
        if absent := [name for name in names if name not in present]:
            raise _no_values(absent[0], present)

    def _announce(self, names: Sequence[str]) -> None:
        if not self._inputs:
            raise Error(f"columns.{names[0]} is learned from the train split. Add sources.train.")
        log.info("Reading the train split to learn from %s", first_few(list(map(repr, names))))

    def _prepared(self, recipes: Mapping[str, Recipe]) -> Iterator[tuple[str, Prepared, Findings]]:
        """Each chunk of train, with its source's name and the findings so far."""
        budget, work = Budget.of(self.params.runtime), Exchange.of_project(self.project)
        scratch = self.project / WORK / "reshuffle" / "learning"
        with pipeline_over(
            self.project, self.params, self._parts, budget.workers
        ).running() as pipeline:
            train = [part for part in self._parts if part.split == "train"]
            pipeline.prepare(first_sources(self.project, train))
            run = PipelineRun(pipeline, "train", self.params.rows, recipes, budget.chunk_bytes)
            for item in self._inputs:
                read = partial(item.read, work, scratch=scratch)
                for prepared, _ in run.rows(item.source.name, item.digests, read):
                    yield item.source.name, prepared, run.findings


def _no_values(name: str, present: Collection[str]) -> Error:
    hint = suggest(name, present)
    return Error(f"columns.{name}: the train split has no values of it to learn from. {hint}")
