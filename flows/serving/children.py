"""Child processes that cannot outlive `shardmill serve`, however it ends.

A killed process cleans up nothing, so each command runs under a small guard: this module, run
as a program. The guard leads a new process group and reads a pipe from its parent. A byte asks
for an orderly stop; the end of the pipe means that the parent is dead.
"""

import logging
import os
import select
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

log = logging.getLogger(__name__)

# Prefect gives a cancelled run 30 seconds, in which a refresh restores the last revision.
_GRACE_SECONDS = 45


class Child:
    """A Python module run as a program. The guard holds `descriptors` until all is gone."""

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
            [*python, __name__, *python, *self._command],
            cwd=self._cwd,
            env=self._env,
            stdin=subprocess.PIPE,
            pass_fds=self._descriptors,
            start_new_session=True,
        )

    def stop(self) -> None:
        if self._guard:
            self._guard.communicate(b"\n")
            self._guard = None


def _guard(command: Sequence[str]) -> None:
    # systemd and the like signal every process. The parent hears it too, and sets the order.
    signal.signal(signal.SIGTERM, lambda *_: None)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, close_fds=False)
    family: list[psutil.Process] = []
    try:
        while child.poll() is None and not select.select([0], [], [], 1)[0]:
            pass
        # Taken now, since a process that left the group is lost once its parent exits.
        family = psutil.Process().children(recursive=True)
        if child.poll() is None and os.read(0, 1):
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(_GRACE_SECONDS)
    finally:
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        child.wait()
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _guard(sys.argv[1:])
