"""The reshuffle stage, which turns pinned sources into shuffled shards and their catalog."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from shardmill.base.disk import remove, sweep
from shardmill.base.errors import Error
from shardmill.base.remarks import Remarks, collecting
from shardmill.base.sizes import format_size
from shardmill.columns.findings import Findings, naming_split, too_many_bad
from shardmill.columns.row_key import stored_key
from shardmill.columns.schema import settle_schema
from shardmill.columns.text.engine import EngineDiffers, using_engine
from shardmill.formats.columns_lock import ColumnsLock
from shardmill.formats.dropped_rows import LONG_ROWS
from shardmill.formats.manifest import POSITION_BITS, Manifest
from shardmill.formats.quoted_records import without_cells
from shardmill.formats.sources_lock import SourcesLock
from shardmill.jobs.runner import Runner
from shardmill.params.sections import Params
from shardmill.project import BUILT, CATALOG, COLUMNS_LOCK, WORK, Project
from shardmill.revisions.holdouts import edits_under_holdout
from shardmill.revisions.previous import previous_build
from shardmill.rows.corpus_step import rows_to_drop
from shardmill.rows.signatures import GROUPS, find_parted_group
from shardmill.shards.budget import Budget
from shardmill.shards.catalog import placed_splits, write_catalog
from shardmill.shards.checks import check_result, require_something_to_learn
from shardmill.shards.gather_pass import gather_generations
from shardmill.shards.generation import (
    PREFIX,
    Finished,
    ReshuffleContext,
    Selected,
    Surveyed,
    Unread,
    after_reading_again,
    confirm_survey,
    drop_spills,
    finished_earlier,
    settle_columns,
    start_generation,
    to_read_again,
)
from shardmill.shards.generation_inputs import GenerationInputs, generation_inputs
from shardmill.shards.inheritance import Inheritance, pinned_classes, with_inherited_holdout
from shardmill.shards.learn import learn_recipes
from shardmill.shards.repeats import record_repeats
from shardmill.shards.scatter_pass import scatter_generations
from shardmill.shards.spill import DamagedSpill
from shardmill.shards.step_sources import pipeline_over
from shardmill.shards.step_totals import require_rows_left, step_totals
from shardmill.shards.summary import Reshuffled

log = logging.getLogger(__name__)

T = TypeVar("T")

_ATTEMPTS = 3
_LEAST_BYTES_FOR_ENGINE = 500_000  # less text is tokenized in the time that it takes to load


def reshuffle(project: Project, params: Params, runner: Runner, pins: SourcesLock) -> Reshuffled:
    for folder in (project / BUILT, project / WORK / PREFIX):
        sweep(folder, deep=True)
    budget, params = Budget.of(params.runtime), with_inherited_holdout(params, pins)
    try:
        return _reshuffle(project, params, runner, pins, budget)
    except EngineDiffers:
        log.warning("fastokens gave a sample other ids than tokenizers. Starting again without it.")
        _clear_work(project, runner)
        return _reshuffle(project, params, runner, pins, replace(budget, engine_threads=0))


def _reshuffle(
    project: Project, params: Params, runner: Runner, pins: SourcesLock, budget: Budget
) -> Reshuffled:
    lock = ColumnsLock.load(project / COLUMNS_LOCK)
    with collecting() as remarks:
        inputs = generation_inputs(project, params, pins)
    if sum(generation.size for generation in inputs) < _LEAST_BYTES_FOR_ENGINE:
        budget = replace(budget, engine_threads=0)
    # The scatter reads these rows again, and says the same.
    with collecting(), using_engine(budget.engine_threads):
        recipes = learn_recipes(project, params, inputs, lock)
    previous = previous_build(project, CATALOG, offline=params.runtime.offline)
    with pipeline_over(project, params, inputs, budget.workers).running() as pipeline:
        context = ReshuffleContext(project, params, recipes, runner, budget, previous, pipeline)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                result = _build(context, inputs, pins, lock, remarks)
                break
            except DamagedSpill:
                if attempt == _ATTEMPTS:
                    raise
                log.warning("A temporary file was damaged. Writing it again.")
    _clear_work(project, runner)
    return result


def _clear_work(project: Project, runner: Runner) -> None:
    runner.exchange.remove(PREFIX)
    remove(project / WORK / PREFIX)


def _build(
    context: ReshuffleContext,
    inputs: Sequence[GenerationInputs],
    pins: SourcesLock,
    lock: ColumnsLock,
    remarks: Remarks,
) -> Reshuffled:
    started = [start_generation(context, generation) for generation in inputs]
    if unbuilt := sum(g.plan.inputs.size for g in started if isinstance(g, Unread)):
        log.info("Reshuffling %s of source files.", format_size(unbuilt))
    surveyed = _survey(context, started)

    said = Remarks()
    for earlier in (remarks, *(generation.survey.remarks for generation in surveyed)):
        said.add(earlier)
    findings = _all_findings(context, surveyed)
    with collecting(said):
        schema = settle_schema(findings, context.recipes, lock, pinned_classes(pins))
    key = stored_key(context.params.rows.key, findings, schema.columns)
    columns = [settle_columns(context, generation, schema) for generation in surveyed]
    confirmed = [confirm_survey(context, *pair) for pair in zip(surveyed, columns, strict=True)]
    surveyed = _survey(context, confirmed)

    _require_whole_groups(context, surveyed)
    signatures = [(g.plan.inputs.split, g.signatures) for g in surveyed]
    memory, scratch = context.params.runtime.memory, context.project / WORK / PREFIX
    dropped = rows_to_drop(context.pipeline.corpus_steps, signatures, memory, scratch)
    finished = _finish(context, list(map(Selected, surveyed, columns, dropped.origins)))
    require_something_to_learn(finished, context.params.columns)

    lock.save(context.project / COLUMNS_LOCK)
    splits = placed_splits(context, finished, record_repeats(context, surveyed, dropped.repeats))
    with collecting(said):
        check_result(finished, splits, schema, context.params)
    warnings = [without_cells(message) for message in said.messages()]  # surveys may be old
    inheritance = Inheritance(
        context.project, context.params, pins.parents(), inputs, findings, schema
    )
    catalog, stored = write_catalog(
        context, splits, schema, inheritance, key, dropped.overlap, warnings
    )
    warnings += _edits_under_holdout(context, catalog)
    written = _written_by_split(finished)
    steps = step_totals(context.pipeline, surveyed)
    return Reshuffled(stored, catalog, written, said.tokenized, steps, unbuilt, warnings=warnings)


def _survey(context: ReshuffleContext, generations: Sequence[Unread | Surveyed]) -> list[Surveyed]:
    """Read the generations that have not been read.

    No shard can be written before every generation has had its say in types, classes and
    duplicates, so one whose spills find no room is read twice.
    """
    read = []
    for group in _groups(context, [g for g in generations if isinstance(g, Unread)]):
        for unread, surveyed in zip(group, scatter_generations(context, group), strict=True):
            spilled = sum(run.size for run in surveyed.runs or ())
            if context.is_one_at_a_time and not context.may_keep(spilled):
                surveyed = drop_spills(context, surveyed, unread.settled)
            read.append(surveyed)
    in_order = iter(read)
    return [next(in_order) if isinstance(g, Unread) else g for g in generations]


def _finish(context: ReshuffleContext, generations: Sequence[Selected]) -> list[Finished]:
    """Write the shards that no earlier build has left."""
    finished, waiting = {}, []
    for selected in generations:
        if earlier := finished_earlier(context, selected):
            finished[selected.name] = earlier
        else:
            waiting.append(selected)
    # Those that kept their spills go first, which leaves the others more room.
    waiting.sort(key=lambda selected: selected.surveyed.runs is None)
    for group in _groups(context, waiting):
        written = gather_generations(context, _with_spills(context, group))
        for selected, generation in zip(group, written, strict=True):
            finished[selected.name] = generation
            if context.is_one_at_a_time:
                drop_spills(context, selected.surveyed, selected.columns.settled)
    return [finished[selected.name] for selected in generations]


def _with_spills(context: ReshuffleContext, generations: Sequence[Selected]) -> list[Selected]:
    """The same generations, after reading those whose rows are not spilled."""
    unread = [to_read_again(g) for g in generations if g.surveyed.runs is None]
    read = iter(scatter_generations(context, unread))
    return [
        after_reading_again(g, next(read)) if g.surveyed.runs is None else g for g in generations
    ]


def _groups(context: ReshuffleContext, generations: list[T]) -> list[list[T]]:
    """The generations, in groups that may lie on this machine's disk together."""
    return (
        [[generation] for generation in generations] if context.is_one_at_a_time else [generations]
    )


def _all_findings(context: ReshuffleContext, generations: Sequence[Surveyed]) -> Findings:
    """What all the sources showed. Too many bad records, or no row at all, is an error."""
    findings, policy = Findings(), context.params.rows
    for generation in generations:
        findings.add(generation.survey.findings)
        if len(findings.bad) > policy.max_bad:
            with naming_split(generation.plan.inputs.split):
                raise too_many_bad(findings.bad, policy.max_bad)
    require_rows_left(context.pipeline, generations)
    if any(findings.source_rows):
        return findings
    if any(generation.survey.remarks.counts[LONG_ROWS] for generation in generations):
        raise Error("Every row was left out as too long for its column's max_length. Raise that.")
    if keys := [step.name for step in context.pipeline.row_steps]:
        raise Error(f"{' and '.join(keys)} left no rows. Correct that, or add data.")
    raise Error("The sources hold no rows. Add data to them, or correct `sources`.")


def _require_whole_groups(context: ReshuffleContext, generations: Sequence[Surveyed]) -> None:
    """Refuse a holdout whose conditions would send one group's rows to two splits."""
    files = [
        (kind.removeprefix(GROUPS), generation.plan, path)
        for generation in generations
        for kind, paths in sorted(generation.signatures.items())
        for path in paths
        if kind.startswith(GROUPS)
    ]
    sides = [(plan.splits.index(split), path) for split, plan, path in files]
    kept = " of those that are kept" if context.pipeline.has_row_steps else ""
    places = []
    for number, origin in find_parted_group(sides, context.params.runtime.memory):
        (split, plan, _), (source, position) = files[number], divmod(origin, 2**POSITION_BITS)
        name = plan.inputs.inputs[source].source.name
        places.append(f"{split} ({name}, row {position + 1}{kept})")
    if places and (holdout := context.params.rows.holdout):
        raise Error(
            f"rows.holdout: rows with the same {holdout.by!r} would go to {places[0]} and to "
            f"{places[1]}. Use conditions that hold for all of a group's rows or for none, or "
            "remove `by`."
        )


def _written_by_split(finished: Sequence[Finished]) -> dict[str, list[int]]:
    written: dict[str, list[int]] = {}
    for plan in (generation.plan for generation in finished if generation.is_new):
        for split in plan.splits:
            written.setdefault(split, []).append(plan.inputs.number)
    return written


def _edits_under_holdout(context: ReshuffleContext, catalog: Manifest) -> list[str]:
    """A warning that depends on the project's history, and so is not kept in the catalog."""
    if context.previous:
        with suppress(Error):  # the earlier build's files may be gone
            return edits_under_holdout(
                context.previous, replace(context.previous, manifest=catalog)
            )
    return []
