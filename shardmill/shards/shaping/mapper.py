"""Running `rows.map` in processes of its own, here or on a cluster's worker."""

import io
import logging
import os
import socket
import subprocess
import sys
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path

import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.base.wording import first_few
from shardmill.jobs.exchange import Exchange
from shardmill.jobs.user_code import code_digest, map_files
from shardmill.params.sections import Params
from shardmill.project import Project
from shardmill.shards.shaping.map_process import MapCode, MapFailure, Mapped

log = logging.getLogger(__name__)

# Not multiprocessing: it would run a user's script again, and Dask's workers may not use it.
_START = "import sys, shardmill.shards.shaping.map_process as m; m.main(int(sys.argv[1]))"
# A set's order must be the same in each process and build, and each process has one core.
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}


def map_code(project: Project, params: Params) -> MapCode | None:
    if not (given := params.rows.map):
        return None
    root = project.root.resolve()
    files = tuple(map_files(root, given))
    as_json = frozenset(n for n, c in params.columns.items() if c.read_as == "json")
    return MapCode(given.function, given.args, as_json, root, files, code_digest(root, files))


class Mapper:
    """Up to `size` processes, started when they are needed and shared by a build's jobs."""

    def __init__(self, code: MapCode, size: int) -> None:
        self.code, self.size = code, size
        self._threads, self._own = ThreadPoolExecutor(size, "map"), threading.local()
        self._processes: list[tuple[subprocess.Popen[bytes], Connection]] = []
        self._unwatched: set[str] = set()

    def submit(self, rows: pa.RecordBatch, seed: int) -> Future[Mapped | MapFailure]:
        return self._threads.submit(self._ask, rows, seed)

    def opened(self, exchange: Exchange) -> AbstractContextManager["Mapper"]:
        return nullcontext(self)

    def shipped(self, share: Callable[[bytes], str]) -> "ShippedMapper":
        """`share` puts bytes where the workers can read them, and gives their key."""
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name in self.code.files:
                archive.writestr(zipfile.ZipInfo(name), (self.code.root / name).read_bytes())
        return ShippedMapper(self.code, share(buffer.getvalue()))

    def _ask(self, rows: pa.RecordBatch, seed: int) -> Mapped | MapFailure:
        if not hasattr(self._own, "process"):
            self._own.process = self._start()
        process, connection = self._own.process
        try:
            connection.send((rows, seed))
            answer = connection.recv()
        except (EOFError, OSError):
            status = process.wait()
            cause = "was killed, perhaps for lack of memory" if status == -9 else "crashed"
            return MapFailure(f"{cause}: its process ended with status {status}.")
        self._unwatched.update(getattr(answer, "unwatched", ()))
        return answer

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno())],
                env=os.environ | _ENVIRONMENT,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,
                stdout=2,  # the build's own output may have to be JSON
                process_group=0,  # Ctrl-C is for the build, which then ends this
            )
        self._processes.append(started := (process, Connection(ours.detach())))
        started[1].send(self.code)
        return started

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process, _ in self._processes:
            process.kill()
            process.communicate()
        if self._unwatched:
            log.warning(
                "rows.map read %s. An edit there will not rebuild the rows. Name each such file "
                "under rows.map.args, or import it with an import statement.",
                first_few(sorted(self._unwatched)),
            )


@dataclass(frozen=True)
class ShippedMapper:
    """For a worker that lacks the project. `key` names a zip of the code's files."""

    code: MapCode
    key: str

    @contextmanager
    def opened(self, exchange: Exchange) -> Iterator[Mapper]:
        with tempfile.TemporaryDirectory() as folder:
            zipfile.ZipFile(io.BytesIO(exchange.read(self.key).to_pybytes())).extractall(folder)
            mapper = Mapper(replace(self.code, root=Path(folder).resolve()), 1)
            try:
                yield mapper
            finally:
                mapper.close()


@contextmanager
def open_mapper(project: Project, params: Params, size: int) -> Iterator[Mapper | None]:
    """None if there is no `rows.map`."""
    if not (code := map_code(project, params)):
        yield None
        return
    mapper = Mapper(code, size)
    try:
        yield mapper
    finally:
        mapper.close()
    try:  # DVC hashes the code after the stage, and would take these rows for the new code's
        code.require_unchanged()
    except Error as error:
        raise Error(f"rows.map: {code.function} {error}") from None
