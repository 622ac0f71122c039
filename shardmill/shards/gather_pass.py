"""The second pass as a whole: merging runs, dividing shards among gather jobs, and sealing them."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from shardmill.base.disk import require_space, temporary_beside
from shardmill.columns.schema import Schema
from shardmill.compute.lists import array_count, least_row_bytes
from shardmill.formats.corrections import WIDE_BLOCKS, numbers_of
from shardmill.formats.manifest import ORIGIN, Provenance
from shardmill.jobs.runner import J, R, Verb, map_groups
from shardmill.params.sections import Shuffle
from shardmill.project import BUILT
from shardmill.readers.reading import SHAPE
from shardmill.rows.signatures import merge_signatures
from shardmill.shards.assemble import assemble, file_in, write_file
from shardmill.shards.built import GenerationRecord
from shardmill.shards.drop_log import merge_parts
from shardmill.shards.gather import Gathered, GatherJob, Layout, gather
from shardmill.shards.generation import Finished, GenerationPlan, ReshuffleContext, Selected
from shardmill.shards.merge import MergeJob, merge, plan_merges
from shardmill.shards.spill import Run, divide

_SHARD_VERSION = 1
_BLOCK_BYTES = 256_000
_MAX_BLOCKS = 1_000_000
# A generation needs many blocks to spread evenly over an epoch, but each costs some 500 bytes.
_WANTED_BLOCKS, _MIN_BLOCK_BYTES, _MIN_BLOCKS = 1024, 2000, 32
# A block's header grows with its arrays, so a wide table needs more values in each block.
_HEADER_BYTES_PER_ARRAY, _MOST_NARROW_ARRAYS, _VALUE_BYTES_PER_HEADER_BYTE = 48, 32, 4


def gather_generations(
    context: ReshuffleContext, generations: Sequence[Selected]
) -> list[Finished]:
    """Write the shards of generations whose rows are spilled."""
    if not generations:
        return []
    size = sum(map(_shard_bytes, generations))
    require_space(
        context.project / BUILT, context.runner.exchange.space_for(0, size), "writing the shards"
    )
    merged = _merged_runs(context, generations)
    jobs = [list(_jobs(context, *pair)) for pair in zip(generations, merged, strict=True)]
    results = _run_jobs(context, "gather", gather, jobs)
    return [
        _seal(context, selected, list(zip(own, gathered, strict=True)))
        for selected, own, gathered in zip(generations, jobs, results, strict=True)
    ]


def _shard_bytes(selected: Selected) -> int:
    """About what the shards will take. A null weighs nothing, but takes a value's room."""
    survey, columns = selected.surveyed.survey, selected.columns.schema.columns.values()
    least = least_row_bytes(column.arrow_type for column in columns)
    return max(survey.weights.total(), survey.rows.total() * least)


def _run_jobs(
    context: ReshuffleContext, verb: Verb, work: Callable[[J], R], jobs: Sequence[Sequence[J]]
) -> list[list[R]]:
    # What the threads of the last pass freed, Arrow keeps until this thread gives it back.
    pa.default_memory_pool().release_unused()
    return map_groups(context.runner, verb, work, jobs, context.budget.workers)


def _merged_runs(context: ReshuffleContext, generations: Sequence[Selected]) -> list[list[Run]]:
    """Each generation's runs, merged until a gather job can read from all of them at once."""
    runs = [list(selected.surveyed.runs or ()) for selected in generations]
    while True:
        planned = [
            _plan_merges(context, selected.plan, own)
            for selected, own in zip(generations, runs, strict=True)
        ]
        if not any(jobs for _, jobs in planned):
            return [left for left, _ in planned]
        merged = _run_jobs(context, "merge", merge, [jobs for _, jobs in planned])
        runs = [[*left, *new] for (left, _), new in zip(planned, merged, strict=True)]


def _plan_merges(
    context: ReshuffleContext, plan: GenerationPlan, runs: Sequence[Run]
) -> tuple[list[Run], list[MergeJob]]:
    """The runs that stay as they are, and jobs to merge the rest, each within its split."""
    left, jobs = [], []
    for split in plan.splits:
        own = [run for run in runs if run.split == split]
        staying, merging = plan_merges(own, plan.order, context.budget, context.runner.exchange)
        left += staying
        jobs += merging
    return left, jobs


def _jobs(
    context: ReshuffleContext, selected: Selected, all_runs: Sequence[Run]
) -> Iterator[GatherJob]:
    plan, survey, budget = selected.plan, selected.surveyed.survey, context.budget
    is_collected = context.may_keep(_shard_bytes(selected))
    dropped = context.share(selected.dropped.tobytes()) if len(selected.dropped) else None
    arrow_schema = _arrow_schema(selected.columns.schema)
    types = arrow_schema.types
    row_bytes = least_row_bytes(types)
    kept = 1 - len(selected.dropped) / max(survey.rows.total(), 1)
    for split in plan.splits:
        if not survey.rows[split]:
            continue
        rows, size = survey.rows[split] * kept, survey.weights[split] * kept
        layout = _layout(int(rows), int(size), types, context.params.shuffle)
        runs = [run for run in all_runs if run.split == split]
        fit = layout.shards * budget.run_bytes // max(sum(run.memory for run in runs), 1)
        shards_a_job = max(min(fit, -(-layout.shards // budget.workers)), 1)
        for first in range(0, layout.shards, shards_a_job):
            shards = range(first, min(first + shards_a_job, layout.shards))
            low, high = layout.first_key(shards.start), layout.first_key(shards.stop)
            yield GatherJob(
                f"{split} generation {plan.inputs.number}, from shard {first}",
                f"{plan.work}/{selected.name}/{split}",
                context.runner.exchange,
                shards,
                divide(runs, low, high, budget.run_bytes, row_bytes),
                layout,
                selected.columns.schema,
                arrow_schema,
                plan.order,
                dropped,
                is_collected,
            )


def _layout(rows: int, size: int, types: list[pa.DataType], shuffle: Shuffle) -> Layout:
    shards = shuffle.shards or min(-(-size // shuffle.shard_size), rows)
    fewest = max(min(size // _MIN_BLOCK_BYTES, _WANTED_BLOCKS), _MIN_BLOCKS)
    blocks = min(max(size // _BLOCK_BYTES, fewest), _MAX_BLOCKS)
    if _is_wide(types):
        least = array_count(types) * _HEADER_BYTES_PER_ARRAY * _VALUE_BYTES_PER_HEADER_BYTE
        stored = max(size, rows * least_row_bytes(types))
        blocks = min(blocks, max(stored // least, 1))
    return Layout(max(shards, 1), max(rows // blocks, 1), shuffle.compression)


def _is_wide(types: list[pa.DataType]) -> bool:
    return array_count(types) > _MOST_NARROW_ARRAYS


def _arrow_schema(schema: Schema) -> pa.Schema:
    fields = [
        pa.field(name, c.arrow_type, metadata={SHAPE: json.dumps(c.shape)} if c.shape else None)
        for name, c in schema.columns.items()
    ]
    version = {"shardmill.format_version": str(_SHARD_VERSION)}
    return pa.schema([*fields, pa.field(ORIGIN, pa.uint64())], version)


def _seal(
    context: ReshuffleContext, selected: Selected, results: Sequence[tuple[GatherJob, Gathered]]
) -> Finished:
    """Put a generation's shards, and the files that describe them, among the finished ones."""
    plan, survey = selected.plan, selected.surveyed.survey
    target, schema = context.project / BUILT / selected.name, _arrow_schema(selected.columns.schema)
    with temporary_beside(target) as folder:
        provenance, generations = _write_provenance(context, selected, folder), {}
        for split in plan.splits:
            own = [pair for pair in results if pair[0].folder.endswith(f"/{split}")]
            generations[split] = assemble(
                folder, split, plan.inputs, survey, own, schema, provenance
            )
        if parts := selected.surveyed.drop_parts:
            split = plan.inputs.split
            dropped = merge_parts(parts, folder, f"{split}/dropped.parquet")
            generations[split] = generations[split].model_copy(update={"dropped": dropped})
        built = GenerationRecord.from_folder(context.project, folder, generations)
    return Finished(plan, survey, built, is_new=True)


def _write_provenance(context: ReshuffleContext, selected: Selected, folder: Path) -> Provenance:
    """Write the survey and the signatures, which spare later builds reading the sources."""
    split, survey, signatures = selected.plan.inputs.split, selected.surveyed.survey, {}
    survey_file = write_file(folder, f"{split}/survey.json", survey.to_bytes())
    memory = context.params.runtime.memory
    for kind, paths in sorted(selected.surveyed.signatures.items()):
        name = f"{split}/{kind}.fingerprints"
        merge_signatures(paths, folder / name, memory, kind)
        signatures[kind] = file_in(folder, name)
    (inputs, columns, dropped), holdout = selected.name.split("-"), selected.plan.row_params.holdout
    parts = set(survey.remarks.parts)
    if _is_wide(_arrow_schema(selected.columns.schema).types):
        parts.add(WIDE_BLOCKS)
    return Provenance(
        inputs=inputs,
        columns=columns,
        dropped=dropped,
        corrections=numbers_of(parts, context.params.rows.corrections),
        libraries=dict(sorted(survey.remarks.libraries.items())),
        survey=survey_file,
        fingerprints=signatures,
        holds_out_by_content=bool(holdout and holdout.shares and not holdout.by),
    )
