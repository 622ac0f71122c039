"""Retries for each of the many files that share one job."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from shardmill.base.errors import TransientError
from shardmill.storage.retry import out_of_retries, with_retries

T = TypeVar("T")

# A runner that can show retries, as Prefect's does, sets this while it runs a job.
part_runner: ContextVar[Callable[[str, Callable[[], Any]], Any]] = ContextVar("part_runner")


def run_part(label: str, step: Callable[[], T]) -> T:
    """Run one file's work with retries of its own, lest a few failures use up its job's."""
    if shown := part_runner.get(None):
        return shown(label, step)
    try:
        return with_retries(step)
    except TransientError as error:
        raise out_of_retries(error) from None
