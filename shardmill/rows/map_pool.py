"""The processes in which a `rows.map` function runs, as the build sees them."""

import logging
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection

import pyarrow as pa

from shardmill.base.wording import first_few
from shardmill.rows.map_process import MapCode, MapFailure, Mapped

log = logging.getLogger(__name__)

# Not multiprocessing: it would run a user's script again, and Dask's workers may not use it.
_START = "import sys, shardmill.rows.map_process as m; m.main(*map(int, sys.argv[1:]))"
# A set's order must be the same in each process and build, and each process has one core.
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}


class MapPool:
    """A pool of up to `size` processes, which start when they are needed. Jobs share it."""

    def __init__(self, code: MapCode, size: int) -> None:
        self._code = code
        self._threads, self._own = ThreadPoolExecutor(size, "map"), threading.local()
        self._processes: list[tuple[subprocess.Popen[bytes], Connection]] = []
        self._unwatched: set[str] = set()

    def submit(self, rows: pa.RecordBatch, seed: int) -> Future[Mapped | MapFailure]:
        return self._threads.submit(self._ask, rows, seed)

    def _ask(self, rows: pa.RecordBatch, seed: int) -> Mapped | MapFailure:
        """Have this thread's process map the rows."""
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
                [sys.executable, "-P", "-c", _START, str(theirs.fileno()), str(os.getpid())],
                env=os.environ | _ENVIRONMENT,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # the build's own output may have to be JSON
                process_group=0,  # Ctrl-C is for the build, which then ends this
            )
        self._processes.append(started := (process, Connection(ours.detach())))
        started[1].send(self._code)
        return started

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process, _ in self._processes:
            process.kill()
            process.wait()
        if self._unwatched:
            log.warning(
                "rows.map read %s. An edit there will not rebuild the rows. Name each such file "
                "under rows.map.args, or import it with an import statement.",
                first_few(sorted(self._unwatched)),
            )
