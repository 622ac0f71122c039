"""data/shards: the finished generations linked into place, with the catalog that names them."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from shardmill.base.disk import replacing, sweep
from shardmill.base.errors import Error
from shardmill.columns.schema import Schema
from shardmill.content.store import Store, store_of
from shardmill.formats.dvc_files import md5_of_file
from shardmill.formats.manifest import (
    Column,
    DroppedFile,
    File,
    Generation,
    Manifest,
    ReadAs,
    Split,
)
from shardmill.kinds.audio import Audio
from shardmill.project import CATALOG, SHARDS
from shardmill.revisions.revision import Revision
from shardmill.shards.assemble import write_file
from shardmill.shards.generation import Finished, ReshuffleContext
from shardmill.shards.inheritance import Inheritance
from shardmill.sources.listing.placement import placed_entries

_GENERATION_NOTES = {"built_from", "counts", "steps", "dropped", "repeats"}
# What a catalog says about its making, as against what it holds.
_NOTES: dict[str, Any] = {
    "libraries": True,
    "warnings": True,
    "read_as": True,
    "columns": {"__all__": {"tokenizer": {"path"}}},
    "splits": {"__all__": {"generations": {"__all__": _GENERATION_NOTES}}},
}


def placed_splits(
    context: ReshuffleContext, parts: Sequence[Finished], repeats: Sequence[DroppedFile | None]
) -> dict[str, Split]:
    splits: dict[str, list[Generation]] = {split: [] for split in sorted(context.params.sources)}
    for part, file in zip(parts, repeats, strict=True):
        inputs = part.plan.inputs
        placed = part.built.with_project_paths(inputs.number)
        placed[inputs.split] = placed[inputs.split].model_copy(update={"repeats": file})
        for split, generation in placed.items():
            splits.setdefault(split, []).append(generation)
    return {name: Split(generations=tuple(found)) for name, found in splits.items()}


def write_catalog(
    context: ReshuffleContext,
    splits: dict[str, Split],
    schema: Schema,
    inheritance: Inheritance,
    key: str | None,
    overlap: dict[str, dict[str, int]],
    warnings: Sequence[str],
) -> tuple[Manifest, Manifest]:
    """Check the generations out into data/shards, and write their catalog.

    Returns this build's catalog, and the stored one, which may be the previous in its place.
    """
    store = store_of(context.project)
    sweep((context.project / SHARDS).parent)
    with replacing(context.project / SHARDS) as folder:
        folder.mkdir()
        columns = _with_recipes(context, schema.columns, inheritance, folder)
        catalog = Manifest(
            libraries={name: version(name) for name in ("shardmill", "pyarrow")},
            columns=columns,
            classes=schema.classes,
            splits=splits,
            overlap=overlap,
            length=inheritance.length(columns),
            key=key or inheritance.key(),
            parents=inheritance.parents,
            warnings=tuple(warnings),
            read_as=_read_as(context, splits),
        )
        for path in list(folder.iterdir()):  # the tokenizers and templates
            store.admit(path, md5_of_file(path))
        stored, content = catalog, catalog.to_bytes()
        if context.previous and _can_stand_for(store, context.previous, catalog):
            stored, content = context.previous.manifest, context.previous.content
        md5s = {file.path.removeprefix(f"{SHARDS}/"): file.md5 for file in stored.files()}
        store.check_out(folder, md5s)
        write_file(folder, CATALOG.removeprefix(f"{SHARDS}/"), content)
    return catalog, stored


def _read_as(context: ReshuffleContext, splits: Mapping[str, Split]) -> ReadAs | None:
    """The params that it takes to read dropped rows again, if any are on record."""
    if not any(g.dropped_files() for split in splits.values() for g in split.generations):
        return None
    params = context.params
    entries: dict[str, list[dict[str, Any]]] = {split: [] for split in sorted(params.sources)}
    for placed in placed_entries(params):
        keys = {"format", "options"}
        own = placed.entry.model_dump(mode="json", include=keys, exclude_defaults=True)
        entries[placed.split].append(own)
    return ReadAs(
        entries={split: tuple(own) for split, own in entries.items()},
        types=dict(sorted(context.pipeline.declared.items())),
        hidden=tuple(sorted(name for name, column in params.columns.items() if column.drop)),
    )


def _with_recipes(
    context: ReshuffleContext, settled: Mapping[str, Column], inheritance: Inheritance, folder: Path
) -> dict[str, Column]:
    columns = dict(settled)
    written: dict[str, File] = {}

    def stored(kind: str, content: str, name: str) -> File:
        """Named for the first column that has it."""
        if content not in written:
            place = f"{kind}-{list(columns).index(name)}.json"
            file = write_file(folder, place, content.encode())
            written[content] = file.model_copy(update={"path": f"{SHARDS}/{place}"})
        return written[content]

    for name, recipe in sorted(context.recipes.items()):
        if recipe.params.drop:
            continue
        params, tokenizer, template = recipe.params, recipe.tokenizer, recipe.template
        learned = {
            "tokenizer": stored("tokenizer", tokenizer, name) if tokenizer else params.tokenizer,
            "template": template and stored("template", template, name),
            "max_length": recipe.max_length,
            "pad_id": recipe.pad_id,
            "sample_rate": params.sample_rate if isinstance(params, Audio) else None,
        }
        learned |= dict(recipe.moments or ())
        columns[name] = columns[name].model_copy(update=learned)
        for follower in recipe.followers(name):
            in_step = {"type": "sequence", "multiple": False, "follows": name}
            columns[follower] = columns[follower].model_copy(update=in_step)
    return inheritance.completed(columns, stored)


def _can_stand_for(store: Store, previous: Revision, catalog: Manifest) -> bool:
    """Whether the previous catalog holds the same, so that an upgrade alone makes no revision."""
    # Earlier releases recorded no pad ids, and learning one changes no row.
    unpadded = {
        name: catalog.columns[name].model_copy(update={"pad_id": None})
        for name, column in previous.manifest.columns.items()
        if column.pad_id is None and name in catalog.columns
    }
    catalog = catalog.model_copy(update={"columns": catalog.columns | unpadded})
    old, new = (m.model_dump_json(exclude=_NOTES) for m in (previous.manifest, catalog))
    if old != new:
        return False
    pairs = zip(previous.manifest.generations(), catalog.generations(), strict=True)
    if not all(_has_same_records(before, now) for before, now in pairs):
        return False
    try:
        for file in previous.manifest.files():
            if not store.has(file.md5):
                store.take(previous.path(file))
    except Error:
        return False
    return True


def _has_same_records(before: Generation, now: Generation) -> bool:
    """Earlier releases recorded neither steps nor dropped rows, so only what they have counts."""
    if before.steps and before.steps != now.steps:
        return False
    checksums = {file.path: file.checksum for file in now.dropped_files()}
    return all(checksums.get(file.path) == file.checksum for file in before.dropped_files())
