"""The plan of the sources: which files the next lock will name. Making it writes nothing."""

import os
from dataclasses import dataclass, replace
from functools import cached_property

from shardmill.base.errors import Error
from shardmill.content.migration import load_pins
from shardmill.content.packs import Packs
from shardmill.content.store import Store, store_of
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
    # Local files that are behind the lock. The build reads their pinned bytes from the DVC remote.
    read_from_remote: list[StaleFile]
    accepted_objections: list[str]  # what the stale-sources gate said, if `accept` overrode it

    @cached_property
    def packs(self) -> Packs:
        return Packs(store_of(self.project), self.last_lock)

    @cached_property
    def store(self) -> Store:
        """The project's store, which also gives the files that lie in packs."""
        return replace(store_of(self.project), unpack=self.packs.read)

    @cached_property
    def pinned_digests(self) -> set[str]:
        return {pin.digest for pin in self.last_lock.pins()}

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
    def paths_read_from_remote(self) -> frozenset[str]:
        """The absolute paths of the local files that the build passes over for their pins."""
        return _paths_of(self.project, self.read_from_remote)


def plan_sources(project: Project, params: Params, update: Update | None = None) -> SourcePlan:
    """List every entry's files, and match them with their pins. No file's content is read."""
    lock, entries = load_pins(project), placed_entries(params)
    force, offline = bool(update and update.force), params.runtime.offline
    if force and offline:
        raise Error("A fresh download needs the network. Turn runtime.offline off first.")
    here = LocalSources(project, params)
    from_remote = here.read_from_remote
    accepted = here.check(accept=bool(update and update.accept), except_for=from_remote)
    lister = Lister(
        project,
        lock,
        downloads=Downloads.all_of(project, params),
        is_update=update is not None,
        is_offline=offline,
        force=force,
        paths_read_from_remote=_paths_of(project, from_remote),
    )
    listing = list(zip(entries, lister.list_files(entries), strict=True))
    return SourcePlan(project, params, update, lock, listing, here, from_remote, accepted)


def _paths_of(project: Project, files: list[StaleFile]) -> frozenset[str]:
    return frozenset(os.path.abspath(project / file.path) for file in files)
