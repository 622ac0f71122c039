"""Running a step's jobs. A step is written once, against `Runner`."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol, TypeVar

from shardmill.jobs.exchange import Exchange
from shardmill.jobs.progress import progress
from shardmill.storage.retry import with_retries

Verb = Literal["download", "checksum", "scatter", "merge", "fingerprint", "gather", "index"]


class Job(Protocol):
    """A unit of work: small, picklable and safe to run twice. Data goes by the exchange."""

    @property
    def label(self) -> str: ...


J = TypeVar("J", bound=Job)
R = TypeVar("R")


class Runner(Protocol):
    """What runs jobs: threads, Prefect's tasks or a cluster."""

    @property
    def exchange(self) -> Exchange: ...

    def map(self, verb: Verb, step: Callable[[J], R], jobs: Sequence[J], workers: int) -> list[R]:
        """Results in the jobs' order. A machine runs at most `workers` of them at a time."""


def map_groups(
    runner: Runner, verb: Verb, step: Callable[[J], R], groups: Sequence[Sequence[J]], workers: int
) -> list[list[R]]:
    """Run the jobs of all the groups together, and give their results group by group."""
    results = iter(runner.map(verb, step, [job for jobs in groups for job in jobs], workers))
    return [[next(results) for _ in jobs] for jobs in groups]


@dataclass(frozen=True)
class ThreadRunner:
    """A Runner on this machine's threads."""

    exchange: Exchange

    def map(self, verb: Verb, step: Callable[[J], R], jobs: Sequence[J], workers: int) -> list[R]:
        pool = ThreadPoolExecutor(workers, verb)
        futures = [pool.submit(with_retries, partial(step, job)) for job in jobs]
        try:
            with progress(verb, len(jobs)) as advance:
                for future in as_completed(futures):
                    if future.exception():
                        break
                    advance(1)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        pool.shutdown()  # an interrupt does not wait here for a long download
        # Jobs start in order, so the failure raised here does not depend on timing.
        return [future.result() for future in futures]
