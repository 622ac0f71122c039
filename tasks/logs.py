"""shardmill's log lines, such as progress, on the run's page."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogHandler


@contextmanager
def forwarding_logs() -> Iterator[None]:
    """Use within a flow run."""
    context = FlowRunContext.get()
    flow_run_id = context.flow_run.id if context and context.flow_run else None

    def address(record: logging.LogRecord) -> bool:
        record.flow_run_id = flow_run_id  # a library's threads do not carry Prefect's context
        return True

    handler = APILogHandler(logging.INFO)
    handler.addFilter(address)
    log = logging.getLogger("shardmill")
    level = log.level
    log.setLevel(min(log.getEffectiveLevel(), logging.INFO))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
