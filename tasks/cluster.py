"""The same tasks on a Dask cluster. Jobs and results pass the scheduler; data never does."""

import hashlib
import pickle
import socket
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import Context
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from prefect.context import SyncClientContext, TaskRunContext, hydrated_context, serialize_context
from prefect.task_engine import run_task_sync

from shardmill.base.errors import Error, require
from shardmill.content.store import store_of
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.progress import progress
from shardmill.jobs.runner import J, R, Verb
from shardmill.params.addresses import is_bucket
from shardmill.params.sections import Params
from shardmill.project import Project
from shardmill.storage.bucket import open_bucket
from shardmill.tasks.prefect_runner import TASKS

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 120
_SHARING_REFRESHES = 4  # so many can take turns on one worker and each keep its context
# Workers write the shards, so these must be the versions that the manifest records.
_SAME_EVERYWHERE = ("shardmill", "pyarrow")


class _Parcel:
    """Opaque to Dask and Prefect, which would take a job's containers apart to look for futures."""

    def __init__(self, step: Callable[[J], object], job: J) -> None:
        self.label, self._call = job.label, partial(step, job)

    def run(self) -> object:
        return self._call()


def _pickled_context() -> bytes:
    """prefect-dask would make this for each job, which was most of the driving machine's work."""
    from distributed.protocol.pickle import dumps

    caller = TaskRunContext.get()  # whose arguments hold the Dask client, and every pin
    with caller.model_copy(update={"parameters": {}}) if caller else nullcontext():
        return dumps(serialize_context())


class _WorkerContext:
    """The driver's Prefect context on a worker, with a client that its tasks there share.

    Prefect would make the settings and two clients anew for each task, at more CPU than most jobs.
    """

    def __init__(self, pickled: bytes) -> None:
        self._variables = Context()
        entered = self._variables.run(self._enter, pickled)
        weakref.finalize(self, self._variables.run, entered.close)

    @staticmethod
    def _enter(pickled: bytes) -> ExitStack:
        with ExitStack() as stack:
            stack.enter_context(hydrated_context(pickle.loads(pickled)))
            stack.enter_context(SyncClientContext.get_or_create())
            return stack.pop_all()

    def run_task(self, verb: Verb, job: _Parcel) -> object:
        parameters = {"step": _Parcel.run, "job": job}
        return self._variables.copy().run(run_task_sync, TASKS[verb], parameters=parameters)


_worker_context = lru_cache(_SHARING_REFRESHES)(_WorkerContext)


def _run_task(verb: Verb, job: _Parcel, context: bytes) -> object:
    return _worker_context(context).run_task(verb, job)


@dataclass(frozen=True)
class ClusterRunner:
    """Runs jobs on a Dask cluster, on each worker as many at a time as it has threads."""

    exchange: Exchange
    client: Any

    def map(self, verb: Verb, step: Callable[[J], R], jobs: Sequence[J], workers: int) -> list[R]:
        from distributed import KilledWorker

        if not jobs:
            return []
        submit = partial(self.client.submit, pure=False)
        context = submit(bytes, _pickled_context())
        futures = [submit(_run_task, verb, _Parcel(step, job), context) for job in jobs]
        results: list[R] = []
        try:
            with progress(verb, len(jobs)) as advance:
                for future in futures:
                    results.append(future.result())
                    advance(1)
        except KilledWorker:
            raise Error(
                f"Every worker that ran {verb} {jobs[len(results)].label} died. Give each worker "
                "more memory than runtime.memory, and no more threads than runtime.workers."
            ) from None
        finally:
            self.client.cancel(futures[len(results) :])
        return results


@contextmanager
def cluster_runner(project: Project, params: Params) -> Iterator[ClusterRunner]:
    """Connect to the cluster that `runtime.cluster` names. This needs a flow run."""
    cluster = params.runtime.cluster
    assert cluster
    prefect_dask = require("prefect_dask", "dask", "runtime.cluster")
    options = {"timeout": _CONNECT_SECONDS}
    with ExitStack() as stack:
        try:
            runner = prefect_dask.DaskTaskRunner(address=cluster.address, client_kwargs=options)
            dask = stack.enter_context(runner)
            dask.client.wait_for_workers(1, _WORKER_SECONDS)
        except (OSError, ValueError) as error:
            raise Error(
                f"runtime.cluster.address: no Dask worker is ready at {cluster.address} ({error}). "
                "Start `dask scheduler` and `dask worker`, or set runtime.cluster to null."
            ) from None
        _require_same_versions(dask.client)
        exchange = replace(_exchange(project, cluster.exchange), remote=store_of(project).remote)
        yield ClusterRunner(exchange, dask.client)


def _exchange(project: Project, place: str) -> Exchange:
    """A part of `place` for this copy of the project alone, the same from run to run."""
    identity = hashlib.sha256(f"{socket.gethostname()}:{project.root}".encode()).hexdigest()
    own = f"shardmill-{identity[:12]}"
    if is_bucket(place):
        return Exchange(open_bucket(f"{place.rstrip('/')}/{own}", {}))
    if not Path(place).is_absolute():
        raise Error(
            f"runtime.cluster.exchange: {place!r} is neither s3://bucket/prefix (or gs://, az://) "
            "nor an absolute path. Give a place that every worker reaches by that name."
        )
    return Exchange.in_folder(Path(place, own), is_local=False)


def _require_same_versions(client: Any) -> None:
    for name in _SAME_EVERYWHERE:
        for worker, found in client.run(version, name, on_error="return").items():
            if found != version(name):
                has = f"{name} {found}" if isinstance(found, str) else f"no {name}"
                raise Error(
                    f"The Dask worker {worker} has {has}, and this machine has {version(name)}. "
                    "Install the same version on both."
                )
