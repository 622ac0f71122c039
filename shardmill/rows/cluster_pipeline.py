"""The row pipeline on a cluster: what its workers are sent, and how they keep it between jobs."""

import io
import tempfile
import threading
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from shardmill.base.disk import replacing
from shardmill.base.errors import Error
from shardmill.formats.dvc_files import md5_of_file
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.user_code import WatchedFiles, is_outside
from shardmill.params.addresses import local_path
from shardmill.params.row_keys import Rows
from shardmill.project import STEP_CACHE
from shardmill.rows.lookup_step import Lookup, LookupStep
from shardmill.rows.pipeline import RowPipeline
from shardmill.rows.step import StepContext
from shardmill.rows.step_cache import StepCache, content_key, content_key_of
from shardmill.storage.retry import with_retries

# A worker is not told when a build ends, so it lets its models go after this long without a job.
_IDLE_SECONDS = 30
_THREADS = 8


@dataclass(frozen=True)
class ClusterPipeline:
    """A pipeline for a worker that lacks the project. The files that it needs are in the exchange.

    `code` is the key of a zip of the watched files. `lookups` has, by a step's name, the key of
    its lookup, and that as the driving machine has it. `token` is new in each build.
    """

    rows: Rows
    context: StepContext
    watched: Sequence[WatchedFiles]
    code: str | None
    lookups: Mapping[str, tuple[str, Lookup]]
    cache: StepCache
    cache_folders: Mapping[str, str]
    has_row_steps: bool
    token: str

    @contextmanager
    def for_job(self, exchange: Exchange) -> Iterator[RowPipeline]:
        """Give a job the pipeline that this worker process runs, and start it if there is none."""
        with _lock:
            for other in list(_residents.values()):
                if other.token != self.token:
                    other.end_if_idle()
            if self.token not in _residents:
                with ExitStack() as stack:
                    pipeline = stack.enter_context(self._running(exchange))
                    _residents[self.token] = _Resident(self.token, pipeline, stack.pop_all())
            resident = _residents[self.token]
            resident.begin_job()
        try:
            yield resident.pipeline
        finally:
            resident.end_job()

    @contextmanager
    def _running(self, exchange: Exchange) -> Iterator[RowPipeline]:
        """Unpack the watched files in a temporary folder, and run the pipeline there."""
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            root = Path(folder).resolve()
            if self.code:
                zipfile.ZipFile(io.BytesIO(exchange.read_bytes(self.code))).extractall(root)
            pipeline = RowPipeline(self.rows, replace(self.context, root=root, is_on_cluster=True))
            pipeline.cache, pipeline.cache_folders = self.cache, dict(self.cache_folders)
            for step, files in zip(pipeline.steps, self.watched, strict=True):
                step.watched = replace(files, root=root)
                if lacking := [n for n in files.names if not local_path(root, n).is_file()]:
                    raise Error(
                        f"{step.name} reads {lacking[0]}, which a worker of the cluster lacks. "
                        "Move it into the project, or give each worker a copy at one absolute path."
                    )
                if isinstance(step, LookupStep) and step.name in self.lookups:
                    key, lookup = self.lookups[step.name]
                    step.lookup = replace(lookup, path=stack.enter_context(exchange.reading(key)))
            with pipeline.running():
                yield pipeline


class _Resident:
    """A pipeline that runs on a worker, and the count of the jobs that are using it."""

    def __init__(self, token: str, pipeline: RowPipeline, stack: ExitStack) -> None:
        self.token, self.pipeline, self._stack = token, pipeline, stack
        self._jobs = 0
        self._timer = threading.Timer(_IDLE_SECONDS, self.end_if_idle)

    def begin_job(self) -> None:
        self._jobs += 1

    def end_job(self) -> None:
        with _lock:
            self._jobs -= 1
            self._timer.cancel()
            self._timer = threading.Timer(_IDLE_SECONDS, self.end_if_idle)
            self._timer.daemon = True
            self._timer.start()

    def end_if_idle(self) -> None:
        with _lock:
            if not self._jobs and _residents.get(self.token) is self:
                del _residents[self.token]
                self._stack.close()


_lock = threading.RLock()
_residents: dict[str, _Resident] = {}


@contextmanager
def on_cluster(
    pipeline: RowPipeline, exchange: Exchange, prefix: str, digests: Collection[str]
) -> Iterator[ClusterPipeline]:
    """Pack a pipeline for one pass over the source files that have these digests.

    The cache's home is this machine. Its entries for those files go out below `prefix`, and new
    ones come back, so that no value of a dropped column stays in a shared place.
    """
    watched = [
        WatchedFiles.of(step.context.root, ()) if isinstance(step, LookupStep) else step.watched
        for step in pipeline.steps
    ]
    lookups = {
        step.name: (exchange.share(step.lookup.path, f"{prefix}/{step.lookup.md5}"), step.lookup)
        for step in pipeline.steps
        if isinstance(step, LookupStep) and step.lookup
    }
    code = _zipped(pipeline, watched)
    new, old = f"{prefix}/cache/new/", f"{prefix}/cache/old/"
    home, wanted = pipeline.context.root / STEP_CACHE, set(map(content_key, digests))
    names = [
        f"{folder}/{entry.name}"
        for folder in pipeline.cache_folders.values()
        for entry in (home / folder).glob("*")
        if content_key_of(entry.name) in wanted
    ]
    _each(lambda name: exchange.storage.write(old + name, home / name), names)
    try:
        yield ClusterPipeline(
            pipeline.rows,
            pipeline.context,
            watched,
            exchange.share(code, f"{prefix}/{md5_of_file(code)}") if code else None,
            lookups,
            StepCache(exchange.storage, (new, old)),
            pipeline.cache_folders,
            pipeline.has_row_steps,
            " ".join([pipeline.token, *lookups]),
        )
    finally:  # a failed pass keeps its finished work too
        if pipeline.cache_folders:
            keys = [key for key in exchange.storage.list(new) if not Path(key).name.startswith(".")]
            _each(lambda key: exchange.collect(key, home / key.removeprefix(new)), keys)
            exchange.remove(f"{prefix}/cache")


def _zipped(pipeline: RowPipeline, watched: Sequence[WatchedFiles]) -> Path | None:
    """A zip of the watched files that lie in the project, if there are any."""
    names = sorted({name for files in watched for name in files.names if not is_outside(name)})
    if not names:
        return None
    with replacing(pipeline.scratch / "code.zip") as path, zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(zipfile.ZipInfo(name), (pipeline.context.root / name).read_bytes())
    return pipeline.scratch / "code.zip"


def _each(transfer: Callable[[str], object], keys: Sequence[str]) -> None:
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(lambda key: with_retries(partial(transfer, key)), keys))
