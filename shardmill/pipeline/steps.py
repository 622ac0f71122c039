"""The four stages by name."""

from importlib import import_module

from shardmill.params.sections import Params
from shardmill.project import WORK, Project
from shardmill.running.exchange import Exchange
from shardmill.running.runner import Runner, ThreadRunner

# Each module has a function named for its stage, imported only when that stage runs.
_HOMES = {
    "download": "shardmill.sources.download",
    "checksum": "shardmill.sources.checksum",
    "reshuffle": "shardmill.shards.reshuffle",
    "index": "shardmill.index.indexing",
}


def run_stage(name: str, project: Project, params: Params, runner: Runner | None = None) -> str:
    """Run a stage, by default on threads, and return its summary."""
    stage = getattr(import_module(_HOMES[name]), name)
    return stage(project, params, runner or ThreadRunner(Exchange.in_folder(project / WORK)))
