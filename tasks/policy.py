"""Prefect tasks under the retry policy that threads use."""

import logging
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

from prefect import State, Task, task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext
from prefect.transactions import Transaction

from shardmill.base.errors import TransientError
from shardmill.jobs.job_parts import part_runner
from shardmill.storage import retry

T = TypeVar("T")
log = logging.getLogger(__name__)

_latest: deque[UUID] = deque(maxlen=1)


def retrying_task(name: str, body: Callable[..., Any], run_name: Callable[..., str]) -> Task:
    # DVC and the working store decide what is current. Prefect's cache, keyed on arguments,
    # would return a stale result for a file that has changed.
    decorate = task(
        name=name,
        task_run_name=run_name,
        retries=retry.retry_count(),
        retry_delay_seconds=[*retry.RETRY_DELAYS_SECONDS, retry.LATER_DELAY_SECONDS],
        retry_jitter_factor=retry.JITTER,
        retry_condition_fn=_may_pass,
        cache_policy=NO_CACHE,
        persist_result=False,
    )
    return decorate(body)


def attempt(step: Callable[[], T]) -> T:
    """One try of a task. Prefect adds the policy's own delay before the next."""
    context = TaskRunContext.get()
    assert context
    variables = copy_context()
    # Tasks inside this one would join its transaction, and one failed try would then show them
    # all as "RolledBack", though finished work is never undone.
    variables.run(Transaction.__var__.set, None)  # type: ignore[arg-type]
    variables.run(part_runner.set, partial(_run_part, context.task.name))
    try:
        return variables.run(step)
    except TransientError as error:
        if context.task_run.run_count > retry.retry_count():
            raise retry.out_of_retries(error) from None
        log.warning("%s Trying again.", error)
        retry.wait_as_asked(error)
        raise
    finally:
        _latest.append(context.task_run.id)


def _run_part(verb: str, label: str, step: Callable[[], T]) -> T:
    """Run the work for one file of a task's many. If it fails, it gets a task of its own.

    That task counts the first try too.
    """
    try:
        return step()
    except TransientError as error:
        failures = [error]

    def next_try() -> T:
        if failures:
            raise failures.pop()
        return step()

    return retrying_task(verb, lambda: attempt(next_try), lambda: f"{verb} {label}")()


def latest_task_run_id() -> UUID | None:
    """The task that this process finished last."""
    return _latest[0] if _latest else None


def _may_pass(task: Task, task_run: object, state: State) -> bool:
    return isinstance(state.data, TransientError)
