"""The reshuffle stage."""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from shardmill.base.disk import remove, require_space, sweep
from shardmill.base.errors import Error
from shardmill.base.remarks import Remarks, collecting, warning_lines
from shardmill.columns.findings import Findings, naming_split, too_many_bad
from shardmill.columns.schema import settle_schema
from shardmill.formats.columns_lock import ColumnsLock
from shardmill.formats.manifest import POSITION_BITS
from shardmill.formats.quoted_records import without_cells
from shardmill.jobs.runner import J, R, Runner, Verb, map_groups
from shardmill.params.sections import Params
from shardmill.project import BUILT, CATALOG, COLUMNS_LOCK, WORK, Project
from shardmill.revisions.previous import previous_build
from shardmill.shards.budget import Budget
from shardmill.shards.catalog import placed_splits, write_catalog
from shardmill.shards.checks import check_result
from shardmill.shards.differences import differences
from shardmill.shards.division import scatter_all
from shardmill.shards.duplicates import GROUPS, ROWS, find_duplicates, find_parted
from shardmill.shards.gather import gather
from shardmill.shards.generation import PREFIX, Build, GenerationBuild
from shardmill.shards.generation_inputs import GenerationInputs, generation_inputs
from shardmill.shards.learn import learn_recipes
from shardmill.shards.merge import merge
from shardmill.shards.shaping.mapper import open_mapper
from shardmill.shards.spill import DamagedSpill
from shardmill.shards.summary import summarise

log = logging.getLogger(__name__)

_ATTEMPTS = 3
# Reading many tiny files is all Python, which threads only slow down by taking turns.
_MANY_FILES, _TINY_BYTES = 1000, 2000


def reshuffle(project: Project, params: Params, runner: Runner) -> str:
    for folder in (project / BUILT, project / WORK / PREFIX):
        sweep(folder, deep=True)
    lock = ColumnsLock.load(project / COLUMNS_LOCK)
    with collecting() as remarks:
        inputs = generation_inputs(project, params)
    with collecting():  # the scatter reads these rows again, and says the same
        recipes = learn_recipes(project, params, inputs, lock)
    previous = previous_build(project, CATALOG, offline=params.runtime.offline)
    budget = Budget.of(params.runtime)
    with open_mapper(project, params, budget.workers) as mapper:
        build = Build(project, params, recipes, runner, budget, previous, mapper)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                summary = _build(build, inputs, lock, remarks)
                break
            except DamagedSpill:
                if attempt == _ATTEMPTS:
                    raise
                log.warning("A temporary file was damaged. Writing it again.")
    runner.exchange.remove(PREFIX)
    remove(project / WORK / PREFIX)
    return summary


def _build(
    build: Build, inputs: Sequence[GenerationInputs], lock: ColumnsLock, remarks: Remarks
) -> str:
    params = build.params
    parts = [GenerationBuild(build, generation) for generation in inputs]
    _survey(build, parts)

    findings = Findings()
    for part in parts:
        findings.add(part.survey.findings)
        if len(findings.bad) > params.rows.max_bad:
            with naming_split(part.inputs.split):
                raise too_many_bad(findings.bad, params.rows.max_bad)
    if not any(findings.source_rows):
        if keys := [f"rows.{key}" for key in ("map", "where") if getattr(params.rows, key)]:
            raise Error(f"{' and '.join(keys)} left no rows. Correct that, or add data.")
        raise Error("The sources hold no rows. Add data to them, or correct `sources`.")
    said = Remarks()
    for earlier in (remarks, *(part.survey.remarks for part in parts)):
        said.add(earlier)
    with collecting(said):
        schema = settle_schema(findings, params.columns, lock)
    for part in parts:
        part.settle_columns(schema)
    _survey(build, parts)

    _require_whole_groups(build, parts)
    dropped, overlap = [np.empty(0, np.uint64)] * len(parts), dict[str, dict[str, int]]()
    if params.rows.dedup:
        prints = [(part.inputs.split, part.fingerprints.get(ROWS, [])) for part in parts]
        dropped, overlap = find_duplicates(prints, params.runtime.memory)
    for part, origins in zip(parts, dropped, strict=True):
        part.settle_duplicates(origins)

    unfinished = [part for part in parts if not part.finished]
    # Those that kept their spills go first, which leaves the others more room.
    for turn in _turns(build, sorted(unfinished, key=lambda part: not part.has_spills)):
        _scatter(build, [part for part in turn if not part.has_spills])
        _gather(build, turn)
        for part in turn if _takes_turns(build) else ():
            part.drop_spills()
    lock.save(build.project / COLUMNS_LOCK)
    splits = placed_splits(build, parts)
    with collecting(said):
        check_result(parts, splits, schema, params.rows)
    warnings = [without_cells(message) for message in said.messages()]  # surveys may be old
    catalog = write_catalog(build, parts, splits, schema, overlap, warnings)
    if build.previous:
        warnings += differences(build.project, params, build.previous, catalog)
    return "\n".join([*summarise(catalog, unfinished), *warning_lines(warnings)])


def _require_whole_groups(build: Build, parts: Sequence[GenerationBuild]) -> None:
    files = [
        (kind.removeprefix(GROUPS), part, path)
        for part in parts
        for kind, paths in sorted(part.fingerprints.items())
        for path in paths
        if kind != ROWS
    ]
    sides = [(part.splits.index(split), path) for split, part, path in files]
    places = []
    for number, origin in find_parted(sides, build.params.runtime.memory):
        (split, part, _), (source, position) = files[number], divmod(origin, 2**POSITION_BITS)
        kept = " of those that are kept" if build.params.rows.map or build.params.rows.where else ""
        name = part.inputs.inputs[source].source.name
        places.append(f"{split} ({name}, row {position + 1}{kept})")
    if places and (holdout := build.params.rows.holdout):
        raise Error(
            f"rows.holdout: rows with the same {holdout.by!r} would go to {places[0]} and to "
            f"{places[1]}. Use conditions that hold for all of a group's rows or for none, or "
            "remove `by`."
        )


def _takes_turns(build: Build) -> bool:
    """Whether this machine's disk is to hold one generation at a time."""
    return build.project.remote_only and build.runner.exchange.is_local


def _turns(build: Build, parts: list[GenerationBuild]) -> list[list[GenerationBuild]]:
    return [[part] for part in parts] if _takes_turns(build) else [parts]


def _survey(build: Build, parts: Sequence[GenerationBuild]) -> None:
    """Read what has not been read. No shard can be written before every generation has had its
    say in types, classes and duplicates, so one whose spills find no room is read twice."""
    for turn in _turns(build, [part for part in parts if not part.is_surveyed]):
        _scatter(build, turn)
        for part in turn if _takes_turns(build) else ():
            if not build.may_keep(part.spilled_bytes):
                part.drop_spills()


def _scatter(build: Build, parts: Sequence[GenerationBuild]) -> None:
    if not parts:
        return
    # Compressed input needs more, which the check before gathering knows exactly.
    work = build.project / WORK / PREFIX
    spilled = sum(path.stat().st_size for path in work.glob("*/spill-*"))
    copies = int(_takes_turns(build)) if build.project.remote_only else 2  # spills, and shards
    size = sum(part.inputs.size for part in parts)
    require_space(work, copies * size - spilled, "the shuffle")
    files = sum(len(part.inputs.inputs) for part in parts)
    are_tiny = files >= _MANY_FILES and size < files * _TINY_BYTES
    workers = 1 if are_tiny and not build.mapper else build.budget.workers
    jobs = [part.scatter_jobs() for part in parts]
    results = scatter_all(build.runner, jobs, workers)
    for part, own in zip(parts, results, strict=True):
        part.take_scattered(own)


def _gather(build: Build, parts: Sequence[GenerationBuild]) -> None:
    if not parts:
        return
    size = sum(part.shard_bytes for part in parts)
    if not build.project.remote_only:
        require_space(build.project / BUILT, size, "writing the shards")
    while any(merges := [part.merge_jobs() for part in parts]):
        merged = _run_pass(build, "merge", merge, merges)
        for part, runs in zip(parts, merged, strict=True):
            part.take_merged(runs)
    jobs = [part.gather_jobs() for part in parts]
    results = _run_pass(build, "gather", gather, jobs)
    for part, own, gathered in zip(parts, jobs, results, strict=True):
        part.take_gathered(list(zip(own, gathered, strict=True)))


def _run_pass(
    build: Build, verb: Verb, step: Callable[[J], R], jobs: Sequence[Sequence[J]]
) -> list[list[R]]:
    # What the threads of the last pass freed, Arrow keeps until this thread gives it back.
    pa.default_memory_pool().release_unused()
    return map_groups(build.runner, verb, step, jobs, build.budget.workers)
