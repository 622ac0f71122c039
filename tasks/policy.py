"""Prefect tasks under the retry policy that threads use."""

import logging
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar
from uuid import UUID

from prefect import State, Task, task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext

from shardmill.base.errors import TransientError
from shardmill.storage.retry import RETRY_DELAYS_SECONDS, wait_as_asked

T = TypeVar("T")
log = logging.getLogger(__name__)

_latest: deque[UUID] = deque(maxlen=1)


def retrying_task(name: str, body: Callable[..., Any], run_name: Callable[..., str]) -> Task:
    # DVC and the working store decide what is current. Prefect's cache, keyed on arguments,
    # would return a stale result for a file that has changed.
    decorate = task(
        name=name,
        task_run_name=run_name,
        retries=len(RETRY_DELAYS_SECONDS),
        retry_delay_seconds=list(RETRY_DELAYS_SECONDS),
        retry_condition_fn=_may_pass,
        cache_policy=NO_CACHE,
        persist_result=False,
    )
    return decorate(body)


def attempt(step: Callable[[], T]) -> T:
    """One try of a task. Prefect adds the policy's own delay before the next."""
    context = TaskRunContext.get()
    assert context
    try:
        return step()
    except TransientError as error:
        if context.task_run.run_count <= len(RETRY_DELAYS_SECONDS):
            log.warning("%s Trying again.", error)
            wait_as_asked(error)
        raise
    finally:
        _latest.append(context.task_run.id)


def latest_task_run_id() -> UUID | None:
    """The task that this process finished last."""
    return _latest[0] if _latest else None


def _may_pass(task: Task, task_run: object, state: State) -> bool:
    return isinstance(state.data, TransientError)
