"""Which generations a reshuffle would have to build, found without reading a source."""

from collections.abc import Mapping
from dataclasses import fields, replace

from shardmill.base.errors import Error
from shardmill.base.remarks import collecting
from shardmill.columns.convert import Recipe
from shardmill.content.migration import load_pins
from shardmill.formats.columns_lock import ColumnsLock, digest
from shardmill.formats.corrections import PLAIN_LAYOUT
from shardmill.formats.manifest import Generation, Manifest
from shardmill.formats.sources_lock import SourcesLock
from shardmill.params.sections import Params, Runtime
from shardmill.project import CATALOG, COLUMNS_LOCK, SOURCES_LOCK, Project
from shardmill.readers.layouts.split_names import may_mix_splits
from shardmill.revisions.previous import previous_build
from shardmill.rows.dedup import without_threshold
from shardmill.rows.pipeline import RowPipeline
from shardmill.shards.built import current_records, is_reusable, previous_generations
from shardmill.shards.generation_inputs import GenerationInputs, generation_inputs
from shardmill.shards.inheritance import with_inherited_holdout
from shardmill.shards.learn import learn_recipes
from shardmill.shards.step_sources import pipeline_over, row_params_of
from shardmill.sources.listing.placement import locked_entries
from shardmill.sources.pins.changes import Changes

# Their numbers have not moved since entries that mix splits were first refused.
_NOT_READ_AGAIN = {"arrow", "cifar", "idx", "npy", "npz", "parquet", "pt"}


def settings_of(params: Params, split: str) -> tuple[object, ...]:
    """Collect the params that shape a split's generations, other than sources and columns."""
    rows = row_params_of(params, split).model_copy(update={"max_bad": 0, "key": None})
    rows = rows.model_copy(update={"dedup": without_threshold(rows.dedup)})
    return rows, params.shuffle.model_copy(update={"generation_size": None})  # the lock has that


def inputs_key(
    params: Params, recipes: Mapping[str, Recipe], inputs: GenerationInputs, pipeline: RowPipeline
) -> str:
    """Stands for all that a generation is built from. No version of any package is part of it."""
    recipes = {name: replace(r, pad_id=None) for name, r in recipes.items()}  # it shapes no row
    learned = {
        name: {f.name: v for f in fields(recipe) if (v := getattr(recipe, f.name)) != f.default}
        for name, recipe in recipes.items()
    }
    sources = [item.identity for item in inputs.inputs]
    settings = (*settings_of(params, inputs.split), *pipeline.digest_parts(inputs.split))
    if any(item.source.options.layout == "plain" for item in inputs.inputs):
        settings += (PLAIN_LAYOUT,)  # so that what 0.2.0 made of these is never reused
    return digest(inputs.split, sources, learned, settings)


def is_outdated(project: Project, params: Params) -> bool:
    """Whether this release might read the last build's sources differently. DVC cannot see that."""
    previous = previous_build(project, CATALOG, offline=params.runtime.offline)
    if previous is None:
        return False
    catalog = previous.manifest
    return (
        bool(outdated_generations(project, params, catalog))
        or _lacks_plain(project, params, catalog)
        or _mixes_splits(project, params, catalog)
    )


def _mixes_splits(project: Project, params: Params, catalog: Manifest) -> bool:
    """Whether a reshuffle would refuse an entry with held-out names, which the last one took."""
    origins = filter(None, (generation.built_from for generation in catalog.generations()))
    if all(_NOT_READ_AGAIN.isdisjoint(origin.corrections) for origin in origins):
        return False
    try:
        entries = locked_entries(project, params, SourcesLock.load(project / SOURCES_LOCK))
        if any(may_mix_splits(e.split, (file.name for file in e.files)) for e in entries):
            with collecting():  # the build has said what it found
                generation_inputs(project, params, load_pins(project))
    except Error:
        return True  # the reshuffle says what is wrong
    return False


def _lacks_plain(project: Project, params: Params, catalog: Manifest) -> bool:
    """Whether an entry has `layout: plain`, but no generation records the number of that part."""
    entries = (entry for entries in params.sources.values() for entry in entries)
    if not any(entry.options.layout == "plain" for entry in entries):
        return False
    generations = catalog.generations()
    for built in current_records(project, params, "[!.]*"):
        generations += built.generations.values()
    return not any(g.built_from and PLAIN_LAYOUT in g.built_from.corrections for g in generations)


def outdated_generations(project: Project, params: Params, catalog: Manifest) -> list[Generation]:
    """The generations that this release is not known to build alike.

    Where building one again gave the same rows, the catalog stayed as it was. Its record then
    shows that it was checked.
    """
    if not (doubted := [g for g in catalog.generations() if not is_reusable(g, params)]):
        return []
    checked = {
        _content_of(generation)
        for built in current_records(project, params, "[!.]*")
        for generation in built.generations.values()
    }
    return [generation for generation in doubted if _content_of(generation) not in checked]


def _content_of(generation: Generation) -> tuple[str, ...]:
    return tuple(file.md5 for file in generation.row_files())


def with_true_cost(project: Project, params: Params, changes: Changes) -> Changes:
    """Add to the cost of `changes`, which goes by the sources alone, what else must be built."""
    try:
        pins = changes.pins or load_pins(project)
        size = sum(generation.size for generation in to_rebuild(project, params, pins))
    except Error:
        return changes  # the build will say what is wrong
    return changes.with_rewrite(size)


def to_rebuild(project: Project, params: Params, pins: SourcesLock) -> list[GenerationInputs]:
    """The generations of `pins` that neither the working store nor the last build has ready."""
    params = with_inherited_holdout(params, pins)
    with collecting():  # the build itself says what it finds
        generations = generation_inputs(project, params, pins)
    offline = params.model_copy(update={"runtime": Runtime(offline=True)})
    try:
        recipes = learn_recipes(project, offline, [], ColumnsLock.load(project / COLUMNS_LOCK))
    except Error:
        return generations  # a tokenizer or a length is still to be learned
    previous = previous_build(project, CATALOG, offline=params.runtime.offline)
    pipeline = pipeline_over(project, params, generations)
    keys = (inputs_key(params, recipes, generation, pipeline) for generation in generations)
    return [
        generation
        for generation, key in zip(generations, keys, strict=True)
        if not _seems_built(project, params, key)
        and not previous_generations(project, params, previous, key)
    ]


def _seems_built(project: Project, params: Params, key: str) -> bool:
    records = current_records(project, params, f"{key}-*")
    return any(built.store.seems_to_have(built.addresses()) for built in records)
