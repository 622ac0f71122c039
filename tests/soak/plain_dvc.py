"""`dvc repro` as users run it, in a process that has shardmill's imports done."""

import io
import logging
import os
import traceback

from dvc import cli, rwlock
from dvc.stage import run
from dvc.stage.exceptions import StageCmdFailedError
from dvc.utils.serialize import _common, _yaml
from dvc_objects.fs.local import FsspecLocalFileSystem

from shardmill import Error
from shardmill.cli.main import main

# What shardmill replaces so that a kill cuts no file short. Plain DVC has no such corrections.
_ORIGINALS = [
    (owner, name, getattr(owner, name))
    for owner, name in [
        (_common, "_dump_data"),
        (_yaml, "_dump_data"),
        (rwlock, "_edit_rwlock"),
        (FsspecLocalFileSystem, "reflink"),
        (FsspecLocalFileSystem, "put_file"),
    ]
]


def repro(root):
    assert all(original.__module__.startswith("dvc") for _, _, original in _ORIGINALS)
    for owner, name, original in _ORIGINALS:
        setattr(owner, name, original)
    run._run = _fork_stage
    logging.getLogger("dvc").addHandler(logging.StreamHandler(said := io.StringIO()))
    logging.getLogger("dvc").setLevel(logging.WARNING)
    if status := cli.main(["repro"]):
        raise Error(f"`dvc repro` ended with status {status}: {said.getvalue()}")


def _fork_stage(executable, command, *, cwd, env, **_):
    """In place of a new interpreter, whose imports would take longer than the stage."""
    if (child := os.fork()) == 0:
        status = 2
        try:
            os.chdir(cwd)
            os.environ.update(env)
            status = main(command.split()[1:])
        except BaseException:
            logging.getLogger("shardmill").error(traceback.format_exc())
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == 2:
        os._exit(2)  # a traceback, which fails the fault
    if status:
        raise StageCmdFailedError(command, status)
