"""Finding and removing what no kept revision needs.

Only objects known to be this project's are candidates, so all else that DVC holds is safe. In a
place that others may use, they are only those that the project has given up.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shardmill.base.disk import remove
from shardmill.base.errors import Error
from shardmill.content.migration import noted_md5s
from shardmill.content.packs import notes_apart_from
from shardmill.content.store import store_of
from shardmill.formats.dvc_files import drops_a_column
from shardmill.formats.sources_lock import SourcesLock
from shardmill.index.finished import recorded_files
from shardmill.maintenance.local_objects import DAMAGED, files_below, inode_of
from shardmill.maintenance.references import Ref, References, drop_old_tags
from shardmill.maintenance.step_outputs import unused_step_outputs
from shardmill.maintenance.sweep import Retention, Sweep
from shardmill.params.parser import load_params
from shardmill.project import BUILT, DOWNLOADS, DVC_LOCK, INDEXED, SOURCES_LOCK, WORK, Project
from shardmill.publishing.custody import is_shared_cache
from shardmill.revisions.claimant import Claimant
from shardmill.revisions.repository import Repository
from shardmill.revisions.tags import tag_number
from shardmill.shards.built import GenerationRecord
from shardmill.sources.keeping.downloads import Downloads
from shardmill.sources.keeping.tracked import added_to_dvc
from shardmill.storage.remote import Remote


@dataclass(frozen=True)
class Garbage:
    """What to remove from DVC's cache, the working store and the remote."""

    claimant: Claimant
    dropped_tags: list[str]
    cache: Sweep
    in_store: dict[Path, int]  # files and folders, with their sizes
    remote: Sweep | None

    @property
    def sweeps(self) -> list[Sweep]:
        return [self.remote, self.cache] if self.remote else [self.cache]

    def freed_bytes(self) -> int:
        """The bytes freed on this machine. A file counts only if its last hard link goes."""
        links: dict[tuple[int, int], list[os.stat_result]] = {}
        in_cache = (Path(self.cache.place.place(address)) for address in self.cache.sizes)
        for path in [*in_cache, *self.in_store]:
            for file in files_below(path):
                links.setdefault(inode_of(file), []).append(file.lstat())
        return sum(same[0].st_size for same in links.values() if len(same) >= same[0].st_nlink)

    def remove(self) -> None:
        for sweep in self.sweeps:
            sweep.carry_out()
        for path in self.in_store:
            remove(path)


def find_garbage(
    repository: Repository, *, keep: int | None = None, fetch: bool = True, remote: bool = False
) -> Garbage:
    """Find what `gc` would remove.

    `keep` is how many of the newest tags to keep, by default all of them.
    """
    project, objects = Project(repository.folder), repository.objects()
    if (cache := objects.dvc_cache) is None:
        raise Error(f"{project.root} is not in a DVC repository. Run `shardmill init .` there.")
    far = objects.require_remote() if remote else None
    references = References(project, objects)
    refs = references.refs(fetch)
    own_tags = references.own_tags(refs)
    kept_refs = drop_old_tags(refs, own_tags, keep)
    kept_commits = {commit for _, commit in kept_refs}
    needed = references.needed_at(kept_commits)
    retention = _retention(project, keep, own_tags, kept_refs, needed)

    committed, users = references.ever_used(commit for _, commit in refs)
    spared = users | needed
    given_up = committed - spared if keep else set()
    sweep = partial(Sweep, retention=retention, files_of=references.claimed_by, spared=spared)
    in_use: set[str] = set()
    if is_shared_cache(project, cache):
        # A lock does not say whose reader holds it, so here not even --keep overrules one.
        place = Remote(str(cache))
        in_use = references.open_builds(place.all_sizes())
        in_cache = sweep(place, is_shared=True, unused=given_up - in_use, spared=spared | in_use)
    else:
        uncommitted = references.left_in_cache(cache) | store_of(project).addresses()
        unused = (committed | uncommitted) - spared
        if not keep:
            in_use = references.open_builds(unused)
            unused -= in_use
        in_cache = sweep(Remote(str(cache)), is_shared=False, unused=unused)
    if far and keep:
        withheld = _withheld_sources(project, references, {c for _, c in refs}, kept_commits)
        last_copies = needed - in_cache.place.sizes(needed).keys()
        given_up = given_up | (withheld - last_copies)
    on_remote = sweep(far, is_shared=True, unused=given_up) if far else None

    dropped = sorted({name for name, _ in retention.dropped_tags}, key=lambda t: tag_number(t) or 0)
    # An open build stays in the store too, which is how a later `gc` knows it for this project's.
    in_store = _unused_in_store(project, references, kept_commits, needed | in_use)
    return Garbage(retention.claimant, dropped, in_cache, in_store, on_remote)


def _retention(
    project: Project, keep: int | None, own_tags: dict[Ref, str], kept: set[Ref], needed: set[str]
) -> Retention:
    tags = {ref: (ref[0].removeprefix("refs/tags/"), build) for ref, build in own_tags.items()}
    return Retention(
        Claimant.of(project),
        is_limited=keep is not None,
        kept_tags={tag for ref, tag in tags.items() if ref in kept},
        dropped_tags={tag for ref, tag in tags.items() if ref not in kept},
        needed=needed,
    )


def _unused_in_store(
    project: Project, references: References, kept_commits: set[str], needed: set[str]
) -> dict[Path, int]:
    """The store's files, the records of finished work and the leftovers that nothing needs."""
    store, paths = store_of(project), []
    kept, digests, noted = set(needed), set[str](), noted_md5s(store)
    for lock in references.files_at(kept_commits, SOURCES_LOCK):
        for stored in SourcesLock.from_bytes(lock, SOURCES_LOCK).objects():
            digests.update(pin.digest for pin in stored.pins)
            kept.add(stored.md5 or noted.get(stored.pins[0].digest, ""))
    for record in sorted((project / BUILT).glob("*.json")):
        # Only the rows count: the notes on their making differ where an older catalog was kept.
        built = GenerationRecord.open(record, store)
        if built and _is_needed(built.row_addresses(), needed):
            kept |= {file.md5 for file in built.files()}
        else:
            paths.append(record)
    for record in sorted((project / INDEXED).glob("*.json")):
        if not _is_needed(recorded_files(record).values(), needed):
            paths.append(record)
    paths += [Path(store.path(address)) for address in sorted(store.addresses() - kept)]
    paths += Downloads.own(project).unused(digests)
    paths += notes_apart_from(store, kept)
    paths += [path for name in (WORK, DAMAGED) for path in sorted((project / name).glob("*"))]
    return _sizes_of(paths + unused_step_outputs(project))


def _sizes_of(paths: list[Path]) -> dict[Path, int]:
    """Measure each file or folder. One that is absent or holds no file is left out."""
    sizes = {}
    for path in paths:
        if files := list(files_below(path)):
            sizes[path] = sum(file.lstat().st_size for file in files)
    return sizes


def _withheld_sources(
    project: Project, references: References, targets: set[str], kept_targets: set[str]
) -> set[str]:
    """What the remote should not have of the sources, once every kept build drops a column."""
    params = load_params(project)
    locks = references.files_at(kept_targets, DVC_LOCK)
    if not (params.withholds_sources and all(map(drops_a_column, locks))):
        return set()
    ours, users = references.ever_used(targets, added_to_dvc(project, params))
    return ours - users - references.needed_at(kept_targets, but=DOWNLOADS)


def _is_needed(addresses: Iterable[str], needed: set[str]) -> bool:
    """Whether all of a record's files are needed.

    Some would not do, since builds with different seeds share their list of sources.
    """
    found = set(addresses)
    return bool(found) and found <= needed
