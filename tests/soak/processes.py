"""Commands in real processes, forked from one that has its imports done."""

import faulthandler
import gc
import io
import logging
import multiprocessing
import os
import signal
import sys
import time
import traceback
from argparse import ArgumentParser
from contextlib import suppress

import psutil

from shardmill.base.lifetime import end_with
from shardmill.project import STAGES
from tests import projects
from tests.soak import injection

PHASES = (*STAGES, "push", "tag")
_HANG_SECONDS = 300

FORK = multiprocessing.get_context("forkserver")
FORK.set_forkserver_preload(["tests.soak.preloaded"])


def leave_the_group():
    """So that one signal reaches this process and its children, and nothing else."""
    os.setsid()
    end_with(multiprocessing.parent_process().pid)
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _stacks_of(root):
    """Outside the fault's folder, which may be a full disk."""
    return f"{root.parent}-{root.name}-stacks.txt"


def _run(pipe, root, work, point, action):
    """Ends as the `shardmill` command does."""
    from shardmill import Error

    gc.disable()  # the process is too short-lived to gain by it
    # A torn write could leave a library's .pyc cut short.
    sys.dont_write_bytecode = action is not None
    leave_the_group()
    os.chdir(root)
    os.environ.update(DVC_SITE_CACHE_DIR=f"{root}-dvc", XDG_CACHE_HOME=f"{root}-cache")
    logging.getLogger("shardmill").addHandler(logging.StreamHandler(log := io.StringIO()))
    faulthandler.register(signal.SIGUSR1, os.open(_stacks_of(root), os.O_WRONLY | os.O_CREAT))
    injection.prepare(action)
    injection.watch_disk(root.parent, pipe.send, point, action)
    try:
        work(root)
        status = 0
    except BaseException as error:
        status = 1 if isinstance(error, Error | OSError | KeyboardInterrupt) else 2
        log.write(traceback.format_exc())
    pipe.send((log.getvalue(),))
    os._exit(status)


class Refresh:
    """Runs `work(root)`. `changes` are those made to the disk, or the one at `point`."""

    def __init__(self, root, work, point=None, action=None):
        self._pipe, theirs = FORK.Pipe(duplex=False)
        self.process = FORK.Process(target=_run, args=(theirs, root, work, point, action))
        self.process.start()
        theirs.close()
        self.root, self.changes, self.log, self.started = root, [], "", {}

    def wait_for(self, condition):
        """Whether the condition came true before the refresh ended."""
        deadline = time.monotonic() + _HANG_SECONDS
        while self.process.is_alive():
            if time.monotonic() > deadline:
                os.kill(self.process.pid, signal.SIGUSR1)
                self.process.join(5)
                self.signal(signal.SIGKILL)
                raise TimeoutError(f"The refresh hangs. See {_stacks_of(self.root)}")
            self._look()
            if condition():
                return True
            self.process.join(0.02)
        self._look()
        return False

    def _look(self):
        with suppress(EOFError, OSError):
            while self._pipe.poll():
                if isinstance(message := self._pipe.recv(), str):
                    self.changes.append(message)
                else:
                    [self.log] = message
        if (step := projects.step_of(self.root)) in PHASES:
            self.started.setdefault(step, time.monotonic())

    def is_paused(self):
        with suppress(psutil.Error):
            return psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def finish(self):
        """The exit status. Whatever befell the refresh, it must not have shown a traceback."""
        try:
            self.signal(signal.SIGCONT)
            self.wait_for(lambda: False)
        finally:
            self.signal(signal.SIGKILL)
        assert self.process.exitcode != 2, self.log
        return self.process.exitcode

    def succeed(self):
        assert self.finish() == 0, self.log or f"status {self.process.exitcode}"
        return self


def refresh(root, pull=False, server=None, **request):
    """`shardmill refresh`, which without a `server` is not recorded by Prefect."""
    from prefect.settings import temporary_settings

    from shardmill.cli import refresh as command
    from shardmill.maintenance.pull import pull as pull_sources
    from shardmill.project import Project

    if pull:
        assert not pull_sources(Project(root)).conflicts
    if server is None:
        projects.publish(root, **request)
        return
    os.environ["PREFECT_API_URL"] = server
    with temporary_settings({"api.url": server}):
        command.configure(parser := ArgumentParser())
        command.run(parser.parse_args([f"--{flag.replace('_', '-')}" for flag in request]))
