"""The index stage: lengths and buckets for each generation, then the manifest."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from shardmill.base.disk import link_or_copy, replacing, sweep
from shardmill.base.errors import Error, suggest
from shardmill.compute.buckets import make_buckets
from shardmill.formats import index_files
from shardmill.formats.blocks import decode_blocks
from shardmill.formats.columns_lock import digest
from shardmill.formats.dvc_files import md5_of, md5_of_file
from shardmill.formats.manifest import File, Generation, Manifest, Split
from shardmill.index.carried import carried_index, with_index
from shardmill.index.measure import Measuring, SharedShard, measure, type_for
from shardmill.index.summary import Indexed
from shardmill.jobs.exchange import Exchange, remote_key
from shardmill.jobs.runner import Runner, map_groups
from shardmill.params.sections import Params
from shardmill.project import INDEX, INDEXED, MANIFEST, PARAMS, Project
from shardmill.revisions.previous import previous_build
from shardmill.revisions.resolve import workspace_objects

_EXCHANGE_PREFIX = "index"
_RECORD = "md5.json"
_BYTES_PER_JOB = 256_000_000


@dataclass(frozen=True)
class _Kept:
    """A folder of the working store, whose files are trusted only while they match its record."""

    folder: Path

    @classmethod
    def named_for(cls, project: Project, *inputs: object) -> "_Kept":
        return cls(project / INDEXED / digest(*inputs))

    def is_intact(self) -> bool:
        record = self.folder / _RECORD
        return record.is_file() and record.read_bytes() == _digests(self.folder)

    def md5(self, name: str) -> str:
        return json.loads((self.folder / _RECORD).read_bytes())[name]

    @contextmanager
    def writing(self) -> Iterator[Path]:
        with replacing(self.folder) as folder:
            folder.mkdir()
            yield folder
            (folder / _RECORD).write_bytes(_digests(folder))


def _digests(folder: Path) -> bytes:
    return json.dumps({p.name: md5_of_file(p) for p in sorted(folder.glob("*.bin"))}).encode()


def index(project: Project, params: Params, runner: Runner, catalog: Manifest) -> Indexed:
    catalog = catalog.model_copy(update={"length": _length_column(catalog, params)})
    for folder in (project / INDEXED, (project / INDEX).parent):
        sweep(folder)
    carried = carried_index(project, catalog, params)
    new = [g for g in catalog.generations() if g.blocks.md5 not in carried]
    _measure_new_generations(project, catalog, new, params, runner)
    with replacing(project / INDEX) as out:
        out.mkdir()
        splits = {
            name: Split(
                generations=tuple(
                    with_index(generation, name, carried[generation.blocks.md5])
                    if generation.blocks.md5 in carried
                    else _indexed(project, catalog, params, generation, out, name)
                    for generation in split.generations
                )
            )
            for name, split in catalog.splits.items()
        }
        manifest = catalog.model_copy(update={"splits": splits})
        (out / Path(MANIFEST).name).write_bytes(manifest.to_bytes())
    return Indexed(manifest, params.index.buckets)


def _length_column(catalog: Manifest, params: Params) -> str | None:
    sequences = index_files.sequence_columns(catalog)
    name = params.index.length
    if name is None:
        return sequences[0] if len(sequences) == 1 else None
    if name in catalog.columns and (leader := catalog.columns[name].follows):
        return leader
    if name in sequences:
        return name
    if name not in catalog.columns:
        cause = f"there is no such column. {suggest(name, sequences)}"
    else:
        cause = (
            f"it is {catalog.columns[name].describe()}, not a sequence. Give text a tokenizer "
            "or audio log_mel under columns, or remove index.length."
        )
    raise Error(f"{PARAMS}: index.length names {name!r}, but {cause}")


def _kept_lengths(project: Project, catalog: Manifest, generation: Generation) -> _Kept:
    # The block table holds every block's checksum, so its digest stands for the rows.
    columns = index_files.sequence_columns(catalog)
    return _Kept.named_for(project, index_files.VERSION, generation.blocks.md5, columns)


def _measure_new_generations(
    project: Project, catalog: Manifest, new: list[Generation], params: Params, runner: Runner
) -> None:
    columns = tuple(index_files.sequence_columns(catalog))
    generations = {
        _kept_lengths(project, catalog, generation): generation
        for generation in new
        if columns and generation.rows
    }
    if missing := [kept for kept in generations if not kept.is_intact()]:
        missing = _adopt_pulled(project, columns, missing)
    exchange = runner.exchange
    try:
        work = {
            kept: list(_jobs(project, generations[kept], columns, exchange, kept.folder.name))
            for kept in missing
        }
        results = map_groups(runner, "index", measure, [*work.values()], params.runtime.workers)
        for (kept, jobs), found in zip(work.items(), results, strict=True):
            longest = np.max(found, axis=0).tolist()
            with kept.writing() as folder:
                for position, column in enumerate(columns):
                    pieces = (
                        np.frombuffer(exchange.read(job.key(position)), type_for(own[position]))
                        for job, own in zip(jobs, found, strict=True)
                    )
                    seed = index_files.lengths_seed(generations[kept], column)
                    path = folder / _lengths_name(position)
                    index_files.write_lengths(path, pieces, longest[position], seed)
    finally:
        exchange.remove(_EXCHANGE_PREFIX)


def _adopt_pulled(project: Project, columns: tuple[str, ...], wanted: list[_Kept]) -> list[_Kept]:
    """Take lengths from the previous manifest's files, if they are here. Returns the others."""
    if not (previous := previous_build(project, MANIFEST, offline=not project.remote_only)):
        return wanted
    left = list(wanted)
    for generation in previous.manifest.generations():
        if (kept := _kept_lengths(project, previous.manifest, generation)) in left:
            with suppress(Error, KeyError), kept.writing() as folder:
                for position, column in enumerate(columns):
                    file = generation.index[index_files.lengths_key(column)]
                    link_or_copy(previous.path(file), folder / _lengths_name(position))
                left.remove(kept)
    return left


def _jobs(
    project: Project,
    generation: Generation,
    columns: tuple[str, ...],
    exchange: Exchange,
    name: str,
) -> Iterator[Measuring]:
    blocks, schema = decode_blocks(_read(project, generation.blocks), generation.blocks.path)
    bounds = np.searchsorted(blocks["shard"], np.arange(len(generation.shards) + 1))
    shards = [
        SharedShard(
            shard.path,
            _shared(project, shard, exchange),
            blocks[bounds[number] : bounds[number + 1]],
        )
        for number, shard in enumerate(generation.shards)
    ]
    job_of = np.cumsum([shard.size for shard in generation.shards]) // _BYTES_PER_JOB
    for job, numbers in groupby(range(len(shards)), job_of.__getitem__):
        members = tuple(shards[number] for number in numbers)
        yield Measuring(exchange, members, schema, columns, f"{_EXCHANGE_PREFIX}/{name}/{job}")


def _indexed(
    project: Project,
    catalog: Manifest,
    params: Params,
    generation: Generation,
    out: Path,
    split: str,
) -> Generation:
    """Link a generation's index files into `out`, making its buckets if they are new."""
    columns, measured = index_files.sequence_columns(catalog), index_files.measured_columns(catalog)
    if not (columns and generation.rows):
        return generation
    lengths = _kept_lengths(project, catalog, generation)
    buckets = _Kept.named_for(project, lengths.folder.name, measured, params.index.buckets)
    names = {column: _lengths_name(position) for position, column in enumerate(columns)}
    if not buckets.is_intact():
        blocks, _ = decode_blocks(_read(project, generation.blocks), generation.blocks.path)
        paths = [lengths.folder / names[column] for column in measured]
        mapped = [index_files.read_lengths(path, str(path), generation.rows)[0] for path in paths]
        with buckets.writing() as folder:
            made = make_buckets(mapped, blocks["rows"], params.index.buckets)
            index_files.write_buckets(folder / "buckets.bin", made)

    def link(kept: _Kept, name: str) -> File:
        place = f"{split}/{generation.number}/{name}"
        link_or_copy(kept.folder / name, out / place)
        return File(path=f"{INDEX}/{place}", md5=kept.md5(name), size=(out / place).stat().st_size)

    linked = {
        index_files.lengths_key(column): link(lengths, name) for column, name in names.items()
    }
    linked[index_files.BUCKETS] = link(buckets, "buckets.bin")
    return generation.model_copy(update={"index": linked})


def _lengths_name(position: int) -> str:
    return f"lengths-{position}.bin"


def _shared(project: Project, shard: File, exchange: Exchange) -> str:
    if exchange.remote and not (exchange.is_local and (project / shard.path).is_file()):
        return remote_key(shard.md5)
    return exchange.share(_existing(project, shard), f"{_EXCHANGE_PREFIX}/shards/{shard.md5}")


def _existing(project: Project, file: File) -> Path:
    path = project / file.path
    if not path.is_file():
        raise Error(f"{file.path} is missing. Run `dvc checkout`, or `dvc repro` to build it.")
    return path


def _read(project: Project, file: File) -> bytes:
    if project.remote_only:
        return workspace_objects(project).read(file.md5, file.path)
    content = _existing(project, file).read_bytes()
    if md5_of(content) != file.md5:
        raise index_files.damaged(file.path)
    return content
