"""The processes in which a `map` step's function runs, as the build sees them."""

import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pyarrow as pa

from shardmill.rows.map_process import Connection, MapCode, MapFailure, Mapped

# Not multiprocessing: it would run a user's script again, and Dask's workers may not use it.
_START = "import sys, shardmill.rows.map_process as m; m.main(*map(int, sys.argv[1:]))"
# A set's order must be the same in each process and build.
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"}


_Process = tuple[subprocess.Popen[bytes], Connection]


class MapPool:
    """A pool of up to `size` processes, each of `threads` threads. Jobs share it.

    One starts only when all the others are busy. `unwatched` has the project's files that they
    have read, and that no step watches.
    """

    def __init__(self, code: MapCode, size: int, threads: int) -> None:
        self._code = code
        self._environment = _ENVIRONMENT | {"OMP_NUM_THREADS": str(threads)}
        self._askers, self._lock = ThreadPoolExecutor(size, "map"), threading.Lock()
        self._processes: list[_Process] = []
        self._idle: list[_Process] = []
        self._is_closed = False
        self.unwatched: set[str] = set()

    def submit(self, rows: pa.RecordBatch, seed: int) -> Future[Mapped | MapFailure]:
        return self._askers.submit(self._ask, rows, seed)

    def _ask(self, rows: pa.RecordBatch, seed: int) -> Mapped | MapFailure:
        """Have an idle process map the rows."""
        with self._lock:
            if self._is_closed:
                return MapFailure("was stopped.")
            process, connection = self._idle.pop() if self._idle else self._start()
        try:
            connection.send((rows, seed))
            answer = connection.recv()
        except (EOFError, OSError):
            status = process.wait()
            cause = "was killed, perhaps for lack of memory" if status == -9 else "crashed"
            return MapFailure(f"{cause}: its process ended with status {status}.")
        self._idle.append((process, connection))
        self.unwatched.update(getattr(answer, "unwatched", ()))
        return answer

    def _start(self) -> _Process:
        ours, theirs = socket.socketpair()
        number = {"SHARDMILL_PROCESS": str(len(self._processes))}  # by which to choose a GPU
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno()), str(os.getpid())],
                env=os.environ | self._environment | number,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # the build's own output may have to be JSON
                process_group=0,  # Ctrl-C is for the build, which then ends this
            )
        self._processes.append(started := (process, Connection(ours)))
        started[1].send(self._code)
        return started

    def close(self) -> None:
        self._askers.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._is_closed = True
        for process, _ in self._processes:
            process.kill()
            process.wait()
        self._askers.shutdown()
        for _, connection in self._processes:
            connection.close()
