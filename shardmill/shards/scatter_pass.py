"""The first pass as a whole: dividing sources among scatter jobs, and adding up their results."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from shardmill.base.disk import require_space
from shardmill.formats.blocks import checksum
from shardmill.formats.columns_lock import digest
from shardmill.project import WORK
from shardmill.rows.cluster_pipeline import ClusterPipeline, on_cluster
from shardmill.rows.pipeline import RowPipeline
from shardmill.shards.division import scatter_all
from shardmill.shards.generation import PREFIX, GenerationPlan, ReshuffleContext, Surveyed, Unread
from shardmill.shards.generation_inputs import Input, shared_inputs
from shardmill.shards.scatter import Scattered, ScatterJob
from shardmill.shards.spill import DamagedSpill
from shardmill.shards.step_sources import first_sources
from shardmill.shards.survey import Survey

_MAX_JOB_SOURCES = 2000
# Reading many tiny files is all Python, which threads only slow down by waiting for each other.
_MANY_FILES, _TINY_BYTES = 1000, 2000


def scatter_generations(context: ReshuffleContext, generations: Sequence[Unread]) -> list[Surveyed]:
    """Read these generations' sources, and spill their rows."""
    if not generations:
        return []
    size = sum(unread.plan.inputs.size for unread in generations)
    _require_space(context, size)
    files = sum(len(unread.plan.inputs.inputs) for unread in generations)
    are_tiny = files >= _MANY_FILES and size < files * _TINY_BYTES
    has_processes = any(step.lookahead for step in context.pipeline.row_steps)
    workers = 1 if are_tiny and not has_processes else context.budget.workers
    with _pipeline_for(context, generations) as pipeline:
        jobs = [_jobs(context, unread, pipeline) for unread in generations]
        results = scatter_all(context.runner, jobs, workers)
    return [
        _add_up(context, unread.plan, own) for unread, own in zip(generations, results, strict=True)
    ]


def _require_space(context: ReshuffleContext, size: int) -> None:
    """Compressed input needs more, which the check before gathering knows exactly."""
    work = context.project / WORK / PREFIX
    spilled = sum(path.stat().st_size for path in work.glob("*/spill-*"))
    require_space(work, context.runner.exchange.space_for(size, size) - spilled, "the shuffle")


def _pipeline_for(
    context: ReshuffleContext, generations: Sequence[Unread]
) -> AbstractContextManager[RowPipeline | ClusterPipeline]:
    """The row pipeline, made ready for these generations and for where their jobs run."""
    inputs, exchange = [unread.plan.inputs for unread in generations], context.runner.exchange
    context.pipeline.prepare(first_sources(context.project, inputs))
    if exchange.is_local:
        return nullcontext(context.pipeline)
    digests = {found for own in inputs for item in own.inputs for found in item.digests.values()}
    return on_cluster(context.pipeline, exchange, f"{PREFIX}/steps", digests)


def _jobs(
    context: ReshuffleContext, unread: Unread, pipeline: RowPipeline | ClusterPipeline
) -> list[ScatterJob]:
    plan, exchange = unread.plan, context.runner.exchange
    recipes = {
        name: replace(r, tokenizer=r.tokenizer and context.share(r.tokenizer.encode()))
        for name, r in context.recipes.items()
    }
    inputs = plan.inputs.inputs
    if not exchange.is_local:
        inputs = shared_inputs(inputs, exchange, f"{PREFIX}/inputs")
    folder, page_bytes = (
        plan.spill_folder(unread.settled),
        context.budget.page_bytes(plan.inputs.size),
    )
    return [
        ScatterJob(
            _label(plan.inputs.split, inputs[start:stop]),
            f"{folder}/spill-{start}-{stop}",
            exchange,
            plan.inputs.split,
            start,
            inputs[start:stop],
            recipes,
            plan.row_params,
            unread.settled,
            plan.order,
            context.budget,
            page_bytes,
            pipeline,
        )
        for start, stop in _spans(inputs, context.budget.workers)
    ]


def _spans(inputs: tuple[Input, ...], workers: int) -> Iterator[tuple[int, int]]:
    """Consecutive sources for each scatter job: several jobs a worker, never one a small file."""
    target = min(max(sum(item.size for item in inputs) // (16 * workers), 2_000_000), 256_000_000)
    start = size = 0
    for stop, item in enumerate(inputs, 1):
        size += item.size
        is_last = stop == len(inputs) or inputs[stop].size >= target  # that one may be divided
        if size >= target or stop - start == _MAX_JOB_SOURCES or is_last:
            yield start, stop
            start, size = stop, 0


def _label(split: str, inputs: tuple[Input, ...]) -> str:
    others = f" and {len(inputs) - 1} more" if len(inputs) > 1 else ""
    return f"{split}/{inputs[0].source.name}{others}"


def _add_up(
    context: ReshuffleContext, plan: GenerationPlan, results: Sequence[Scattered]
) -> Surveyed:
    survey, signatures = Survey(), dict[str, list[Path]]()
    for result in results:
        survey.add(result.survey)
        for key, (kind, expected) in result.signatures.items():
            signatures.setdefault(kind, []).append(_collect(context, key, expected))
    signed_as_numbers = frozenset(name for result in results for name in result.signed_as_numbers)
    runs = tuple(run for result in results for run in result.runs)
    parts = (part for result in results for part in result.dropped)
    dropped = [(part, _collect(context, part.key, part.checksum)) for part in parts]
    return Surveyed(plan, survey, signatures, signed_as_numbers, runs, dropped)


def _collect(context: ReshuffleContext, key: str, expected: int) -> Path:
    """Bring a job's file of signatures or of dropped rows to this machine, and check it."""
    exchange = context.runner.exchange
    path = context.project / WORK / PREFIX / "collected" / digest(key)
    exchange.collect(key, path)
    if checksum(path.read_bytes()) != expected:
        exchange.remove(f"{key.rsplit('.', 2)[0]}.json")
        raise DamagedSpill(f"{key} changed on disk. Run again.")
    return path
