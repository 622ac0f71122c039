"""The plan of the sources: which files the next lock will name. Making it writes nothing."""

import os
from dataclasses import dataclass

from shardmill.base.errors import Error
from shardmill.content.migration import load_pins
from shardmill.formats.sources_lock import SourcesLock
from shardmill.params.sections import Params
from shardmill.project import Project
from shardmill.sources.keeping.downloads import Downloads
from shardmill.sources.keeping.stale import LocalSources, StaleFile
from shardmill.sources.listing.lister import Lister
from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.listing.placement import PlacedEntry, placed_entries

# Each entry of params.yaml, with its files.
Listing = list[tuple[PlacedEntry, list[NeededFile]]]


@dataclass(frozen=True)
class Update:
    """A request to ask the remote sources and the generators what they hold now.

    A refresh makes one. `dvc repro` does not, and so keeps to the pins that it has.
    """

    compact: bool = False  # deal all files into generations anew
    force: bool = False  # read or download every file again
    accept: bool = False  # build from local sources that are behind the lock


@dataclass(frozen=True)
class SourcePlan:
    """The sources as they were listed. `fetch` carries it out, and `forecast` is its dry run."""

    project: Project
    params: Params
    update: Update | None
    last_lock: SourcesLock
    listing: Listing  # a growing file is still whole here, and a generator has no files yet
    local_sources: LocalSources
    taken_as_pinned: list[StaleFile]  # local files that are behind the lock, and are not read
    accepted: list[str]  # the stale-sources gate's objection, if it was overridden

    @property
    def is_update(self) -> bool:
        return self.update is not None

    @property
    def force(self) -> bool:
        return self.update is not None and self.update.force

    @property
    def reruns_generators(self) -> bool:
        return self.is_update and not self.params.runtime.offline

    @property
    def behind(self) -> frozenset[str]:
        """The absolute paths of the files that are taken as pinned."""
        return _paths_of(self.project, self.taken_as_pinned)


def plan_sources(project: Project, params: Params, update: Update | None = None) -> SourcePlan:
    """List every entry's files, and match them with their pins. No file's content is read."""
    lock, entries = load_pins(project), placed_entries(params)
    force, offline = bool(update and update.force), params.runtime.offline
    if force and offline:
        raise Error("A fresh download needs the network. Turn runtime.offline off first.")
    here = LocalSources(project, params)
    as_pinned = here.taken_as_pinned
    accepted = here.check(accept=bool(update and update.accept), but=as_pinned)
    lister = Lister(
        project,
        lock,
        downloads=Downloads.all_of(project, params),
        is_update=update is not None,
        is_offline=offline,
        force=force,
        behind=_paths_of(project, as_pinned),
    )
    listing = list(zip(entries, lister.list_files(entries), strict=True))
    return SourcePlan(project, params, update, lock, listing, here, as_pinned, accepted)


def _paths_of(project: Project, files: list[StaleFile]) -> frozenset[str]:
    return frozenset(os.path.abspath(project / file.path) for file in files)
