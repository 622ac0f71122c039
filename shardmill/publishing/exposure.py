"""Telling of source files that reached the DVC remote before they were withheld from it."""

import logging
from contextlib import suppress

from shardmill.base.errors import Error
from shardmill.base.wording import first_few
from shardmill.formats.dvc_files import read_addresses
from shardmill.params.sections import Params
from shardmill.project import DOWNLOADS, DVC_LOCK, Project
from shardmill.revisions.resolve import open_repository

log = logging.getLogger(__name__)


def warn_of_pushed_sources(project: Project, params: Params) -> None:
    """Warn if the remote has source files that a dropped column would now keep off it."""
    if not params.withholds_sources or params.runtime.offline:
        return
    repository = open_repository(project.root)
    remote = repository.objects().remote
    if remote is None or remote.problem:
        return
    builds = [repository.working_outs()]
    for lock in repository.tagged_locks().values():
        with suppress(Error):  # a damaged old tag is no reason to stop this refresh
            builds.append(read_addresses(lock, DVC_LOCK))
    if remote.sizes({outs[DOWNLOADS] for outs in builds if DOWNLOADS in outs}):
        log.warning(
            "The DVC remote still has source files that were pushed earlier, with what is now "
            "dropped (%s). To erase them, and give up every earlier revision, run `git push` and "
            "`shardmill gc --keep 1 --remote --yes`. To leave them, and push the sources again, "
            "set gates.allow_pushing_dropped.",
            first_few([name for name, column in params.columns.items() if column.drop]),
        )
