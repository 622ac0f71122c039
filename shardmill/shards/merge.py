"""Merging runs, so that gathering never reads from more of them than the budget allows.

Without this, reads would grow as runs × key ranges. With it they grow with the data, times a
number of passes that is zero up to about 250 runs and gains one for each hundredfold beyond.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shardmill.compute.sorting import KEY_SPACE
from shardmill.formats.columns_lock import digest
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.records import load_record, save_record
from shardmill.shards.budget import Budget
from shardmill.shards.order import Order
from shardmill.shards.spill import KeyRange, Run, divide, extend_run, read_range, start_run

_MAX_RUNS = 256


@dataclass(frozen=True)
class MergeJob:
    """A job that merges some runs into one, which it writes to `file` a key range at a time."""

    label: str
    file: str
    exchange: Exchange
    split: str
    ranges: list[KeyRange]
    order: Order
    page_bytes: int


def merge(job: MergeJob) -> Run:
    run = load_record(job.exchange, f"{job.file}.json", Run)
    if run and job.exchange.exists(job.file):
        return run
    run = None
    with job.exchange.writing(job.file) as path, path.open("wb") as out:
        for span in job.ranges:
            if found := read_range(job.exchange, span, job.order, lambda rows: rows):
                run = run or start_run(out, job.file, job.split, found[0].schema, grain=1)
                extend_run(out, run, *found, job.page_bytes)
            del found
    assert run is not None
    save_record(job.exchange, f"{job.file}.json", run)
    return run


def plan_merges(
    runs: list[Run], order: Order, budget: Budget, exchange: Exchange
) -> tuple[list[Run], list[MergeJob]]:
    """Plan one pass over a split's runs: those that stay as they are, and jobs to merge the rest.

    There are no jobs once one page from each run fits beside a key range.
    """
    if len(runs) <= _MAX_RUNS and sum(run.page_size for run in runs) <= budget.run_bytes // 2:
        return runs, []
    groups = list(_groups(runs, budget.run_bytes // 4))
    jobs = [
        MergeJob(
            f"{len(group)} runs of {group[0].split}",
            _file_for(group),
            exchange,
            group[0].split,
            divide(group, 0, KEY_SPACE, budget.run_bytes),
            order,
            budget.page_bytes(KEY_SPACE),
        )
        for group in groups
        if len(group) > 1
    ]
    return [group[0] for group in groups if len(group) == 1], jobs


def _file_for(runs: Sequence[Run]) -> str:
    folder = runs[0].file.rpartition("/")[0]
    return f"{folder}/merged-{digest([(run.file, run.offsets) for run in runs])}"


def _groups(runs: Sequence[Run], memory: int) -> Iterator[list[Run]]:
    """Group runs of one schema, so that a page from each of a group fits in `memory`."""
    for schema in dict.fromkeys(run.schema for run in runs):
        group: list[Run] = []
        held = 0
        for run in (run for run in runs if run.schema == schema):
            if len(group) > 1 and (held + run.page_size > memory or len(group) == _MAX_RUNS):
                yield group
                group, held = [], 0
            group.append(run)
            held += run.page_size
        yield group
