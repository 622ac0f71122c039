"""The refresh's own steps as tasks: looking, each stage, the gates, pushing and tagging."""

from collections.abc import Callable
from typing import TypeVar

from prefect.utilities.annotations import quote

from shardmill.tasks.policy import attempt, retrying_task

T = TypeVar("T")


def _run_step(name: str, step: Callable[[], T]) -> T:
    return attempt(step)


def perform(name: str, step: Callable[[], T]) -> T:
    task = retrying_task(name, _run_step, lambda parameters: parameters["name"])
    return task(name, quote(step))
