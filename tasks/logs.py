"""The log on a run's page: shardmill's lines, and each of its errors once."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context

from prefect.context import FlowRunContext, TaskRunContext
from prefect.logging.handlers import APILogHandler

from shardmill.base.errors import Error

_own_runs: set[str] = set()


class _RunHandler(APILogHandler):
    """Sends to the run's server with its password, whichever thread logs."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self._context = copy_context()

    def emit(self, record: logging.LogRecord) -> None:
        self._context.copy().run(super().emit, record)


@contextmanager
def forwarding_logs() -> Iterator[None]:
    """Send shardmill's log to the page of the flow run that this is called in."""
    context = FlowRunContext.get()
    flow_run_id = context.flow_run.id if context and context.flow_run else None

    def address(record: logging.LogRecord) -> bool:
        record.flow_run_id = flow_run_id  # a library's threads do not carry Prefect's context
        if task := TaskRunContext.get():
            record.task_run_id = task.task_run.id
        return True

    # The filter stays, because Prefect logs a run's end after the flow's body has returned.
    _own_runs.add(str(flow_run_id))
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_without_repeats)
    handler = _RunHandler(logging.INFO)
    handler.addFilter(address)
    log = logging.getLogger("shardmill")
    level = log.level
    log.setLevel(min(log.getEffectiveLevel(), logging.INFO))
    log.addHandler(handler)
    try:
        yield
    except Error as error:  # for the page alone: the caller prints it
        handler.handle(log.makeRecord(log.name, logging.ERROR, "", 0, "%s", (error,), None))
        raise
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _without_repeats(record: logging.LogRecord) -> bool:
    """Drop the repr and traceback that Prefect logs at each level, unless they are of a bug."""
    if str(getattr(record, "flow_run_id", "")) not in _own_runs:
        return True
    if str(record.msg).startswith("Finished in state"):
        record.msg, record.args = record.getMessage().partition("(")[0], ()
        return record.name == "prefect.flow_runs"  # a task's does not say which task it is
    return not any(
        isinstance(item, Error) for item in (*(record.exc_info or ()), *(record.args or ()))
    )
