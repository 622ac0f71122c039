"""From params and the last lock to the next lock, with every file it names in the store."""

import os
from contextlib import nullcontext
from dataclasses import dataclass

from shardmill.base.disk import remove, sweep
from shardmill.base.errors import Error
from shardmill.formats.sources_lock import SourcesLock
from shardmill.jobs.runner import Runner
from shardmill.params.sections import Params
from shardmill.project import SOURCES_LOCK, Project
from shardmill.sources.fetching.obtain import Obtainer
from shardmill.sources.generators.code_changes import with_code
from shardmill.sources.generators.generator import generate
from shardmill.sources.growing.growth import Growth
from shardmill.sources.keeping.impostors import refuse_impostor
from shardmill.sources.keeping.local_copies import copy_changed
from shardmill.sources.keeping.stale import LocalSources
from shardmill.sources.keeping.store import UNKNOWN_DIGEST, Content, Store, own_store, shared_store
from shardmill.sources.listing.lister import Lister
from shardmill.sources.listing.needed import NeededFile
from shardmill.sources.listing.placement import PlacedEntry, placed_entries
from shardmill.sources.pins.generations import Compaction
from shardmill.sources.pins.next_lock import next_lock


@dataclass(frozen=True)
class Pinning:
    """`fetched` holds the files that took a download or, in a dry run, would take one."""

    old: SourcesLock
    new: SourcesLock
    found: list[tuple[PlacedEntry, list[NeededFile]]]
    fetched: dict[NeededFile, Content]
    accepted: list[str]  # the stale-sources gate's objection, if it was overridden
    behind: frozenset[str]  # the absolute paths of local files that were taken as pinned


def pin_sources(
    project: Project,
    params: Params,
    runner: Runner,
    *,
    is_looking: bool = False,
    compaction: Compaction = "none",
    force: bool = False,
    dry_run: bool = False,
    accept: bool = False,
) -> Pinning:
    old, entries = SourcesLock.load(project / SOURCES_LOCK), placed_entries(params)
    offline = params.runtime.offline
    if force and offline:
        raise Error("A fresh download needs the network. Turn runtime.offline off first.")
    here = LocalSources(project, params)
    as_pinned = [f for f in here.stale if f.can_be_taken_as_pinned] if project.remote_only else []
    behind = frozenset(os.path.abspath(project / file.path) for file in as_pinned)
    accepted = here.check(accept=accept, but=as_pinned)
    store = own_store(project)
    if not dry_run:
        _prepare(project)
    stores = tuple(filter(None, (store, shared_store(project, params))))
    listed = Lister(project, old, stores, is_looking, offline, force, behind).wants(entries)
    obtainer = Obtainer(project, params, old)
    if not dry_run:
        obtainer.discard_damaged()
    growth = Growth(obtainer, runner, is_looking=is_looking, force=force, dry_run=dry_run)
    listed = growth.in_pieces(entries, listed)
    wants = [want for files in listed for want in files if want not in growth.contents]

    files = [want.local for want in wants if want.local]
    workers = params.runtime.workers
    by_path = copy_changed(files, store, runner, workers, force=force, dry_run=dry_run)
    contents = {want: by_path[want.local.path] for want in wants if want.local}

    contents |= {want: _as_pinned(want, store) for want in wants if want.is_behind}

    remote = [want for want in wants if want not in contents]
    if dry_run:
        contents |= {w: Content(w.digest or UNKNOWN_DIGEST, w.size or 0) for w in remote}
        fetched = [want for want in remote if force or not want.pin]
    else:
        obtained, fetched = obtainer.obtain(remote, runner, is_looking=is_looking, force=force)
        contents |= obtained

    downloads = {want: contents[want] for want in fetched} | growth.fetched
    contents |= growth.contents
    checked = {pin.digest for pin in old.by_path().values()}
    checked |= {content.digest for content in downloads.values()}
    for want, content in contents.items():
        if content.digest not in checked and not want.is_appended:
            with (
                nullcontext(want.local.path)
                if want.local
                else store.reading(content.digest) as path
            ):
                refuse_impostor(want, path, want.address)

    for placed, entry_wants in zip(entries, listed, strict=True):
        if placed.entry.generator:
            made = generate(placed, obtainer, again=is_looking and not offline, dry_run=dry_run)
            entry_wants += made
            contents |= made
    found = list(zip(entries, listed, strict=True))
    for split in sorted(params.sources.keys() - {p.split for p, wants in found if wants}):
        # Only a refresh, which has a gate for it, may empty a split.
        if split not in old.splits or (not is_looking and any(old.pins(split))):
            raise Error(
                f"params.yaml: sources.{split} has no files. Add some to its folder, or name "
                "another source."
            )
    new = next_lock(old, found, contents, compaction, params.shuffle.generation_size)
    new = with_code(project, params, old, new, again=is_looking and not offline)
    if not dry_run:
        here.note_held(new, but=as_pinned)
    return Pinning(old, new, found, downloads, accepted, behind)


def _as_pinned(want: NeededFile, store: Store) -> Content:
    assert want.pin
    if not store.has(want.pin.digest):
        raise Error(
            f"{want.address} is pinned in {SOURCES_LOCK}, but that content is neither here nor on "
            "the DVC remote. Run `dvc push` in the copy that pinned it."
        )
    return Content(want.pin.digest, want.pin.size)


def _prepare(project: Project) -> None:
    """Clear what a killed run left, and learn before any transfer that we can write."""
    store = own_store(project)
    try:
        remove(store.folder / "incoming")
        store.prepare()
    except OSError as error:
        raise Error(
            f"{store.folder} cannot be written ({error.strerror}). Check its permissions."
        ) from None
    for folder in (project.root, project / "data", store.folder):
        sweep(folder)
