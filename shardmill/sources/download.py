"""The download stage: sources.lock, and its files in data/downloads."""

import logging
import os
from dataclasses import dataclass

from shardmill.base.disk import replacing
from shardmill.base.errors import Error
from shardmill.base.sizes import format_size
from shardmill.base.step_result import StepResult
from shardmill.base.wording import abridged, counted
from shardmill.base.yaml_reader import BadYaml, read_yaml
from shardmill.content.migration import save_pins
from shardmill.content.store import store_of
from shardmill.formats.sources_lock import SourcesLock
from shardmill.jobs.runner import Runner
from shardmill.params.addresses import is_remote
from shardmill.params.sections import Params
from shardmill.project import DOWNLOADS, DVC_YAML, Project
from shardmill.sources.fetch import fetch
from shardmill.sources.generators.code_changes import warn_of_changed_code
from shardmill.sources.keeping.downloads import Content
from shardmill.sources.listing import local
from shardmill.sources.listing.placement import is_within, local_paths
from shardmill.sources.pins.next_lock import confusable_names
from shardmill.sources.pins.pinning import Pinning
from shardmill.sources.plan import plan_sources

log = logging.getLogger(__name__)

_PASSES = 3


@dataclass(frozen=True)
class Downloaded(StepResult):
    """The lock that the stage saved, and what the stage itself had to download for it."""

    lock: SourcesLock
    fetched_files: int
    fetched_bytes: int

    def describe(self) -> str:
        pins = list(self.lock.pins())
        text = f"{counted(len(pins), 'file')} pinned ({format_size(sum(p.size for p in pins))})"
        if self.fetched_files:
            text += f", {self.fetched_files:,} fetched ({format_size(self.fetched_bytes)})"
        return text


def download(
    project: Project, params: Params, runner: Runner, pinning: Pinning | None = None
) -> Downloaded:
    """Pin the sources and lay their files out. A refresh brings the `pinning` of its update."""
    _warn_of_unwatched(project, params)
    _require_writable(project)
    fetched: list[Content] = []
    # DVC hashes the deps after the stage, so it would never see a change made meanwhile.
    for _ in range(_PASSES):
        if pinning is None:
            pinning = fetch(plan_sources(project, params), runner)
            fetched += pinning.downloads.values()
        lock = pinning.lock
        if _local_files_are_as_listed(pinning):
            break
        pinning = None
    else:
        log.warning("Local sources are still changing. Run `shardmill refresh` when they settle.")
    save_pins(project, lock)
    _check_out(project, lock)
    warn_of_changed_code(project, params, lock)
    return Downloaded(lock, len(fetched), sum(content.size for content in fetched))


def _require_writable(project: Project) -> None:
    for folder in (project.root, (project / DOWNLOADS).parent):
        if folder.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise Error(f"{folder} is not a folder that can be written. Check its permissions.")


def _local_files_are_as_listed(pinning: Pinning) -> bool:
    project, behind = pinning.plan.project, pinning.plan.paths_read_from_remote
    for placed, files in pinning.listing:
        if placed.entry.grows:
            continue  # a log that is being written never settles
        addresses = [a for a in placed.entry.addresses.values() if not is_remote(a)]
        now = [file for address in addresses for file in local.list_files(project, address, behind)]
        if now != [file.local for file in files if file.local]:
            return False
    return True


def _check_out(project: Project, lock: SourcesLock) -> None:
    md5s = lock.addresses()
    if confusable := abridged(confusable_names(lock), 3, "; "):
        log.warning("macOS and Windows cannot hold both %s. Rename one.", confusable)
    with replacing(project / DOWNLOADS) as folder:
        folder.mkdir()
        try:
            store_of(project).check_out(folder, md5s)
        except FileExistsError:
            raise Error(f"This disk cannot hold both {confusable}. Rename one.") from None


def _warn_of_unwatched(project: Project, params: Params) -> None:
    try:
        stage = read_yaml((project / DVC_YAML).read_bytes())["stages"]["download"]
        watched = {os.path.normpath(dep) for dep in stage["deps"]}
    except (OSError, BadYaml, LookupError, TypeError):
        return  # a build without DVC, which reports its own file's faults
    if unwatched := [p for p in local_paths(project, params) if not is_within(p, watched)]:
        log.warning(
            "Unwatched: `dvc repro` will not notice changes in %s. `shardmill refresh` adds "
            "local sources to the download stage's deps.",
            ", ".join(unwatched),
        )
