"""Finding and removing what no kept revision needs.

Only objects known to be shardmill's are candidates, so all else that DVC holds is safe.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from shardmill.base.disk import remove
from shardmill.base.errors import Error
from shardmill.maintenance.inventory import DAMAGED, files_below, inode_of
from shardmill.maintenance.references import References, drop_old_tags
from shardmill.params.parser import load_params
from shardmill.project import BUILT, DOWNLOADS, DVC_LOCK, INDEXED, SOURCES_LOCK, WORK, Project
from shardmill.revisions.repository import Repository
from shardmill.shards.built import Built
from shardmill.sources.keeping.store import prunable
from shardmill.sources.keeping.tracked import added_to_dvc
from shardmill.storage.remote import Remote
from shardmill.stored.dvc_files import LISTING_SUFFIX, drops_a_column, md5_of_file
from shardmill.stored.sources_lock import SourcesLock


@dataclass(frozen=True)
class Garbage:
    """Objects by address, and the working store's files and folders, each with its size."""

    dropped_tags: list[str]
    cache: Remote
    in_cache: dict[str, int]
    in_store: dict[Path, int]
    remote: Remote | None
    in_remote: dict[str, int]

    def freed_bytes(self) -> int:
        """On this machine, counting a file only if its last hard link goes."""
        links: dict[tuple[int, int], list[os.stat_result]] = {}
        for path in [*(Path(self.cache.place(a)) for a in self.in_cache), *self.in_store]:
            for file in files_below(path):
                links.setdefault(inode_of(file), []).append(file.lstat())
        return sum(same[0].st_size for same in links.values() if len(same) >= same[0].st_nlink)

    def remove(self) -> None:
        for place, addresses in ((self.remote, self.in_remote), (self.cache, self.in_cache)):
            if place:
                # Listings first: `dvc push` takes one as proof that its files are there.
                listings = {address for address in addresses if address.endswith(LISTING_SUFFIX)}
                place.remove(listings)
                place.remove(addresses.keys() - listings)
        for path in self.in_store:
            remove(path)


def find_garbage(
    repository: Repository, *, keep: int | None = None, fetch: bool = True, remote: bool = False
) -> Garbage:
    """`keep` is how many of the newest tags to keep, by default all of them."""
    project, objects = Project(repository.folder), repository.objects()
    if objects.dvc_cache is None:
        raise Error(f"{project.root} is not in a DVC repository. Run `shardmill init .` there.")
    far = objects.require_remote() if remote else None
    references = References(project, objects)
    refs = references.refs(fetch)
    kept_refs, dropped_tags = drop_old_tags(refs, keep)
    kept_targets = {target for _, target in kept_refs}
    needed = references.needed_at(kept_targets)
    ours, users = references.ever_used(target for _, target in refs)
    unused = ours - users - needed

    pins = {
        pin.digest
        for content in references.files_at(kept_targets, SOURCES_LOCK)
        for pin in SourcesLock.from_bytes(content, SOURCES_LOCK).by_path().values()
    }
    stored = [
        *prunable(project, load_params(project), pins),
        *_unused_folders(project, needed),
        *(path for name in (WORK, DAMAGED) for path in sorted((project / name).glob("*"))),
    ]
    cache = Remote(str(objects.dvc_cache))
    withheld = set()
    if far and keep:
        withheld = _withheld_sources(project, references, {t for _, t in refs}, kept_targets)
        withheld -= needed - cache.sizes(needed).keys()  # never the last copy of a kept one
    return Garbage(
        dropped_tags,
        cache,
        cache.sizes(unused),
        {p: sum(f.lstat().st_size for f in files) for p in stored if (files := [*files_below(p)])},
        far,
        far.sizes(unused | withheld) if far else {},
    )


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


def _unused_folders(project: Project, needed: set[str]) -> list[Path]:
    built = sorted((project / BUILT).glob("*"))
    indexed = sorted((project / INDEXED).glob("*"))
    return [
        *(folder for folder in built if not _is_needed(_rows_in(folder), needed)),
        *(f for f in indexed if not _is_needed(map(md5_of_file, f.glob("*.bin")), needed)),
    ]


def _rows_in(folder: Path) -> list[str]:
    """Not the notes on how they were built, which differ where an older catalog was kept."""
    built = Built.open(folder)
    return [f.md5 for g in built.generations.values() for f in g.row_files()] if built else []


def _is_needed(addresses: Iterable[str], needed: set[str]) -> bool:
    """All, not any: builds with different seeds share their list of sources."""
    found = set(addresses)
    return bool(found) and found <= needed
