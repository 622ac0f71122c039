"""Grouping files into jobs, so that many small files do not cost a task each."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from shardmill.running.runner import Runner, ThreadRunner

T = TypeVar("T")

_JOBS = 32
_COST_OF_A_FILE = 100_000  # in bytes


def batched(items: Sequence[T], size_of: Callable[[T], int], least: int = 0) -> list[tuple[T, ...]]:
    """At most 33 runs of about equal work, each but the last worth at least `least` bytes."""
    costs = [size_of(item) + _COST_OF_A_FILE for item in items]
    target = max(sum(costs) / _JOBS, least)
    batches, start, cost = [], 0, 0
    for end, more in enumerate(costs, start=1):
        cost += more
        if cost >= target or end == len(items):
            batches.append(tuple(items[start:end]))
            start, cost = end, 0
    return batches


def label_of(first: str, count: int) -> str:
    return first if count == 1 else f"{first} and {count - 1:,} more"


def on_this_machine(runner: Runner) -> Runner:
    """For steps whose files only the driving machine has."""
    return runner if runner.exchange.is_local else ThreadRunner(runner.exchange)
