"""The surroundings in which a refresh has DVC run a stage's command that the user has edited."""

import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from shardmill.base.errors import Error
from shardmill.base.lifetime import PARENT_VARIABLE, ending_new_children
from shardmill.project import WORKING_STORE, Project, make_working_store

# Exists while the command runs. A wrapper, such as a container, may pass no variable on to it.
LENT_TURN = f"{WORKING_STORE}/lent"
MEMORY_ADVICE = "If memory ran out, lower runtime.memory. Finished work is kept."


@contextmanager
def running_command(project: Project) -> Iterator[tuple[dict[str, str], Callable[[], str]]]:
    """Set up the surroundings in which DVC runs an edited command.

    Yields the command's environment, and a function that reads what it has printed.
    """
    with ExitStack() as stack:
        make_working_store(project)
        (project / LENT_TURN).touch()
        stack.callback((project / LENT_TURN).unlink, missing_ok=True)
        # DVC runs commands with $SHELL, which for a service's account is often nologin.
        if (shell := os.environ.pop("SHELL", None)) is not None:
            stack.callback(os.environ.update, SHELL=shell)
        # The command inherits our output, which may have to be JSON.
        printed, own_output = stack.enter_context(tempfile.TemporaryFile()), os.dup(1)
        stack.callback(os.close, own_output)
        stack.callback(os.dup2, own_output, 1)
        os.dup2(printed.fileno(), 1)
        stack.enter_context(ending_new_children())

        def read() -> str:
            printed.seek(0)
            return printed.read().decode(errors="replace").strip()

        yield {"PATH": _search_path(), PARENT_VARIABLE: str(os.getpid())}, read


def command_failure(stage: str, status: int, printed: str) -> BaseException:
    if status in (130, -2):
        return KeyboardInterrupt()
    if status in (137, -9):
        return Error(f"The {stage} stage was killed. {MEMORY_ADVICE}")
    failure = f"The {stage} stage ended with status {status}. Its own output says why."
    return Error(f"{failure}\n{printed}".strip())


def _search_path() -> str:
    """PATH, led by this installation's scripts: dvc.yaml calls `shardmill` by name."""
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    folders = [os.path.dirname(sys.argv[0]), *(sysconfig.get_path("scripts", s) for s in schemes)]
    found = [f for f in folders if os.path.isabs(f) and shutil.which("shardmill", path=f)]
    return os.pathsep.join([*found[:1], os.environ.get("PATH", os.defpath)])
