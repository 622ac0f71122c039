"""Child processes that cannot outlive `shardmill serve`, however it ends.

A killed process cleans up nothing, so each command runs under a small guard: this module, run
as a program. The guard leads a new process group. It stops the command in good order on a
signal from its parent, and at once if the parent dies.
"""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from shardmill.base.lifetime import is_alive, kill_all

log = logging.getLogger(__name__)

# Prefect gives a cancelled run 30 seconds, in which a refresh restores the last revision.
_GRACE_SECONDS = 45
_POLL_SECONDS = 0.2
_STOP = signal.SIGUSR1


class Child:
    """A Python module run as a program, under a guard that holds `descriptors` to the end."""

    def __init__(
        self, command: Sequence[str], cwd: Path, env: Mapping[str, str], *descriptors: int
    ) -> None:
        self._command, self._cwd, self._env, self._descriptors = command, cwd, env, descriptors
        self._guard: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self._guard is not None and self._guard.poll() is None

    def start(self) -> None:
        if self._guard:
            log.warning("%s stopped by itself. Starting it again.", self._command[0])
            self.stop()
        # -P, because the project's folder may hold files named like modules.
        python = [sys.executable, "-P", "-m"]
        self._guard = subprocess.Popen(
            [*python, __name__, str(os.getpid()), *python, *self._command],
            cwd=self._cwd,
            env=self._env,
            stdin=subprocess.DEVNULL,
            pass_fds=self._descriptors,
            start_new_session=True,
        )

    def stop(self) -> None:
        if self._guard:
            self._guard.send_signal(_STOP)
            self._guard.wait()
            self._guard = None


def _guard(parent: int, command: Sequence[str]) -> None:
    """Runs the command, and ends it with all that it started when it is told to or orphaned."""
    # systemd and the like signal every process. The parent hears it too, and sets the order.
    signal.signal(signal.SIGTERM, lambda *_: None)
    stops: list[int] = []
    signal.signal(_STOP, lambda number, _: stops.append(number))
    child = subprocess.Popen(command, close_fds=False)
    family: list[psutil.Process] = []
    try:
        while child.poll() is None and not stops and is_alive(parent):
            time.sleep(_POLL_SECONDS)
        # Taken now, since a process that left the group is lost once its parent exits.
        family = psutil.Process().children(recursive=True)
        if child.poll() is None and stops:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(_GRACE_SECONDS)
    finally:
        kill_all(family)
        child.wait()
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _guard(int(sys.argv[1]), sys.argv[2:])
