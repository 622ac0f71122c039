"""The index stage: lengths and buckets for each generation, then the manifest."""

import os
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from shardmill.base.disk import replacing, sweep
from shardmill.base.errors import Error, suggest
from shardmill.compute.buckets import make_buckets
from shardmill.content.store import Store, store_of
from shardmill.formats import index_files
from shardmill.formats.blocks import decode_blocks
from shardmill.formats.dvc_files import md5_of
from shardmill.formats.manifest import Column, File, Generation, Manifest, Split
from shardmill.index.finished import FinishedIndexes, buckets_recipe, lengths_recipe
from shardmill.index.measure import Measuring, SharedShard, measure, type_for
from shardmill.index.summary import Indexed
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.runner import Runner, map_groups
from shardmill.params.sections import Params
from shardmill.project import INDEX, INDEXED, MANIFEST, PARAMS, Project

_EXCHANGE_PREFIX = "index"
_BUCKETS_NAME = "buckets.bin"
_BYTES_PER_JOB = 256_000_000


def index(project: Project, params: Params, runner: Runner, catalog: Manifest) -> Indexed:
    """Give each generation its lengths and buckets, and write data/index with the manifest."""
    catalog = catalog.model_copy(update={"length": _length_column(catalog, params)})
    for folder in (project / INDEXED, (project / INDEX).parent):
        sweep(folder)
    finished = FinishedIndexes(project, params)
    _measure_new_generations(finished, catalog, params, runner)
    splits = {
        name: Split(
            generations=tuple(
                _indexed(finished, catalog, params, generation, name)
                for generation in split.generations
            )
        )
        for name, split in catalog.splits.items()
    }
    manifest = catalog.model_copy(update={"splits": splits})
    files = (file for generation in manifest.generations() for file in generation.index.values())
    with replacing(project / INDEX) as out:
        out.mkdir()
        finished.store.check_out(out, {f.path.removeprefix(f"{INDEX}/"): f.md5 for f in files})
        (out / Path(MANIFEST).name).write_bytes(manifest.to_bytes())
    return Indexed(manifest, params.index.buckets, _seconds(finished, manifest))


def _length_column(catalog: Manifest, params: Params) -> str | None:
    name = params.index.length or catalog.length  # a catalog has only its parents'
    if name is None:
        measured = index_files.measured_columns(catalog)
        return measured[0] if len(measured) == 1 else None
    usable = [own for own, column in catalog.columns.items() if column.has_lengths]
    if name in usable:
        return catalog.columns[name].follows or name
    if name not in catalog.columns:
        cause = f"there is no such column. {suggest(name, usable)}"
    else:
        cause = (
            f"it is {catalog.columns[name].describe()}, not a sequence or whole numbers. Give "
            "text a tokenizer or audio a sample_rate under columns, or remove index.length."
        )
    raise Error(f"{PARAMS}: index.length names {name!r}, but {cause}")


def _seconds(finished: FinishedIndexes, manifest: Manifest) -> dict[str, float]:
    """Add up each split's recordings, if they are what is measured."""
    if not (rate := index_files.measured_rate(manifest)):
        return {}

    def samples(generation: Generation) -> int:
        file = generation.index[index_files.BUCKETS]
        path = finished.store.local_path(file.md5)
        rows = _block_rows(finished.project, generation)
        buckets = index_files.read_buckets(path, file.path, rows)
        return int(buckets.lengths @ buckets.counts)

    return {
        name: sum(samples(generation) for generation in split.generations if generation.rows) / rate
        for name, split in manifest.splits.items()
    }


def _measure_new_generations(
    finished: FinishedIndexes, catalog: Manifest, params: Params, runner: Runner
) -> None:
    """Make the files of lengths that no earlier build has made."""
    columns = {name: catalog.columns[name] for name in index_files.indexed_columns(catalog)}
    exchange = runner.exchange
    generations = {lengths_recipe(catalog, g): g for g in catalog.generations() if g.rows}
    try:
        work = {
            recipe: list(_jobs(finished.project, generation, columns, exchange, recipe))
            for recipe, generation in generations.items()
            if columns and not finished.find(recipe)
        }
        results = map_groups(runner, "index", measure, [*work.values()], params.runtime.workers)
        for (recipe, jobs), found in zip(work.items(), results, strict=True):
            longest = np.max(found, axis=0).tolist()
            with finished.writing(recipe) as folder:
                for position, column in enumerate(columns):
                    pieces = (
                        np.frombuffer(exchange.read(job.key(position)), type_for(own[position]))
                        for job, own in zip(jobs, found, strict=True)
                    )
                    seed = index_files.lengths_seed(generations[recipe], column)
                    path = folder / _lengths_name(position)
                    index_files.write_lengths(path, pieces, longest[position], seed)
    finally:
        exchange.remove(_EXCHANGE_PREFIX)


def _jobs(
    project: Project,
    generation: Generation,
    columns: dict[str, Column],
    exchange: Exchange,
    name: str,
) -> Iterator[Measuring]:
    blocks, schema = decode_blocks(_read(project, generation.blocks), generation.blocks.path)
    bounds = np.searchsorted(blocks["shard"], np.arange(len(generation.shards) + 1))
    store, shards = store_of(project), []
    for number, shard in enumerate(generation.shards):
        place = _locate(project, store, shard)
        key = exchange.share_stored(place, shard.md5, f"{_EXCHANGE_PREFIX}/shards/{shard.md5}")
        shards.append(SharedShard(shard.path, key, blocks[bounds[number] : bounds[number + 1]]))
    job_of = np.cumsum([shard.size for shard in generation.shards]) // _BYTES_PER_JOB
    for job, numbers in groupby(range(len(shards)), job_of.__getitem__):
        members = tuple(shards[number] for number in numbers)
        yield Measuring(exchange, members, schema, columns, f"{_EXCHANGE_PREFIX}/{name}/{job}")


def _indexed(
    finished: FinishedIndexes, catalog: Manifest, params: Params, generation: Generation, split: str
) -> Generation:
    """The generation with its index files. Its buckets are made now, if they are new."""
    columns, store = index_files.indexed_columns(catalog), finished.store
    if not (columns and generation.rows):
        return generation
    names = {column: _lengths_name(position) for position, column in enumerate(columns)}
    md5s = finished.find(lengths_recipe(catalog, generation))
    recipe = buckets_recipe(catalog, generation, params.index.buckets)
    if not finished.find(recipe):
        block_rows = _block_rows(finished.project, generation)
        paths = [store.local_path(md5s[names[c]]) for c in index_files.measured_columns(catalog)]
        mapped = [index_files.read_lengths(path, str(path), generation.rows)[0] for path in paths]
        with finished.writing(recipe) as folder:
            made = make_buckets(mapped, block_rows, params.index.buckets)
            index_files.write_buckets(folder / _BUCKETS_NAME, made)
    md5s = md5s | finished.find(recipe)

    def file(name: str) -> File:
        path = f"{INDEX}/{split}/{generation.number}/{name}"
        return File(path=path, md5=md5s[name], size=store.size(md5s[name]))

    files = {index_files.lengths_key(column): file(name) for column, name in names.items()}
    files[index_files.BUCKETS] = file(_BUCKETS_NAME)
    return generation.model_copy(update={"index": files})


def _block_rows(project: Project, generation: Generation) -> np.ndarray:
    blocks, _ = decode_blocks(_read(project, generation.blocks), generation.blocks.path)
    return blocks["rows"]


def _lengths_name(position: int) -> str:
    return f"lengths-{position}.bin"


def _locate(project: Project, store: Store, file: File) -> str:
    place = store.locate(file.md5, os.path.abspath(project / file.path))
    if os.path.isabs(place) and not os.path.isfile(place):
        raise Error(f"{file.path} is missing. Run `dvc checkout`, or `dvc repro` to build it.")
    return place


def _read(project: Project, file: File) -> bytes:
    with Exchange.of_project(project).reading(_locate(project, store_of(project), file)) as path:
        content = path.read_bytes()
    if md5_of(content) != file.md5:
        raise index_files.damaged(file.path)
    return content
