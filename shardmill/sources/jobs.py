"""Grouping files into jobs, so that many small files do not cost a task each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from shardmill.base.wording import first_few
from shardmill.jobs.runner import Runner, ThreadRunner, Verb

_JOBS = 32
_MOST_JOB_BYTES = 1_000_000_000  # so that a large download keeps a whole cluster busy
_COST_OF_A_FILE = 100_000  # in bytes
_LEAST_LOCAL_JOB_BYTES = 32_000_000


class _Sized(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int | None: ...


F = TypeVar("F", bound=_Sized)
R = TypeVar("R")


@dataclass(frozen=True)
class FilesJob(Generic[F, R]):
    """A job that does `work` on each of some files."""

    files: tuple[F, ...]
    work: Callable[[F], R]

    @property
    def label(self) -> str:
        return first_few([file.name for file in self.files], 1)


def jobs_for(files: Sequence[F], work: Callable[[F], R], least: int = 0) -> list[FilesJob[F, R]]:
    """Jobs of about equal cost, each but the last worth at least `least` bytes."""
    costs = [(file.size or 0) + _COST_OF_A_FILE for file in files]
    target = max(min(sum(costs) / _JOBS, _MOST_JOB_BYTES), least)
    jobs, start, cost = [], 0, 0
    for end, more in enumerate(costs, start=1):
        cost += more
        if cost >= target or end == len(files):
            jobs.append(FilesJob(tuple(files[start:end]), work))
            start, cost = end, 0
    return jobs


def map_here(
    runner: Runner, verb: Verb, work: Callable[[F], R], files: Sequence[F], workers: int
) -> list[R]:
    """Do `work` on each of some files that only the driving machine has."""
    here = runner if runner.exchange.is_local else ThreadRunner(runner.exchange)
    jobs = jobs_for(files, work, _LEAST_LOCAL_JOB_BYTES)
    return [result for results in here.map(verb, _each, jobs, workers) for result in results]


def _each(job: FilesJob[F, R]) -> list[R]:
    return list(map(job.work, job.files))
