"""A project during `refresh --remote-only`: data/ holds only a part of it, and for a while."""

import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from shardmill.base.disk import remove, write_bytes
from shardmill.base.errors import Error
from shardmill.base.git import read_blobs
from shardmill.formats import dvc_files
from shardmill.formats.dvc_files import md5_of
from shardmill.formats.sources_lock import SourcesLock
from shardmill.jobs.exchange import SCRATCH
from shardmill.params.parser import load_params
from shardmill.params.sections import WITHHELD, Params
from shardmill.pipeline.remote_outs import DOCUMENTS, is_on_remote, listing_of, recorded_outs
from shardmill.pipeline.withholding import is_withheld, working_lock
from shardmill.project import (
    BUILT,
    CACHED_OUTS,
    DOWNLOADS,
    DVC_LOCK,
    INDEXED,
    SOURCES_LOCK,
    VERIFIED,
    WORK,
    Project,
)
from shardmill.revisions.resolve import open_repository, workspace_objects
from shardmill.sources.keeping.store import own_store
from shardmill.storage.remote_objects import RemoteObjects, RemoteProject


def require_remote_only_allowed(params: Params) -> None:
    if params.runtime.offline:
        raise Error("--remote-only needs the DVC remote. Unset runtime.offline, or leave it out.")
    if params.withholds_sources:
        raise Error(
            f"--remote-only keeps the sources on the remote. {WITHHELD} Set it, or leave out "
            "--remote-only."
        )


def on_remote(project: Project, params: Params) -> RemoteProject:
    """The same project, for a refresh that keeps no data here. This changes nothing yet."""
    require_remote_only_allowed(params)
    repository = open_repository(project.root)
    remote = repository.objects().remote
    if remote is None or remote.problem:
        cause = "DVC's default remote is of another kind" if remote else "DVC has no default remote"
        raise Error(
            "--remote-only keeps the data in a folder, or on S3, GCS or Azure without "
            f"version_aware, but {cause}. Add one with `dvc remote add -d NAME URL`."
        )
    if refusal := remote.refusal():
        raise refusal
    away = RemoteProject(project.root, RemoteObjects(remote))
    away.objects.md5s |= own_store(project).journal.read_all() | _published_md5s(away)
    away.objects.sizes(away.objects.md5s.values())  # in one request, and not one for each file
    return away


def _published_md5s(project: RemoteProject) -> dict[str, str]:
    """The address of each pinned file, from builds whose dvc.lock vouches for their pins."""
    wanted = {pin.digest for pin in SourcesLock.load(project / SOURCES_LOCK).by_path().values()}
    md5s: dict[str, str] = {}
    for dvc_lock, pins in _builds(project):
        outs = dvc_files.read_addresses(dvc_lock, DVC_LOCK)
        if DOWNLOADS in outs and outs.get(SOURCES_LOCK) == md5_of(pins):
            listing = listing_of(project, DOWNLOADS, outs[DOWNLOADS]) or {}
            named = SourcesLock.from_bytes(pins, SOURCES_LOCK).by_path().items()
            md5s |= {pin.digest: listing[name] for name, pin in named if name in listing}
        if wanted <= md5s.keys():
            break
    return md5s


def _builds(project: Project) -> Iterator[tuple[bytes, bytes]]:
    """The two locks as they are here, and then at earlier revisions, which a merge draws on."""
    names = DVC_LOCK, SOURCES_LOCK
    if all((project / name).is_file() for name in names):
        yield (project / DVC_LOCK).read_bytes(), (project / SOURCES_LOCK).read_bytes()
    for rev in ("HEAD", *reversed(open_repository(project.root).tags())):
        dvc_lock, pins = read_blobs(project.root, [f"{rev}:./{name}" for name in names])
        if dvc_lock and pins:
            yield dvc_lock, pins


@contextmanager
def keeping_no_copy(project: RemoteProject) -> Iterator[RemoteProject]:
    """For the block, data/ has the documents that steps read. After it, no data is left here.

    After a failure the working store stays, as it holds finished work that is not sent yet.
    """
    outs = {name: out.address for name, out in recorded_outs(project).items()}
    if not outs and "://" not in (url := project.objects.remote.url):
        Path(url).mkdir(parents=True, exist_ok=True)  # as the first `dvc push` would
    whole = {out for out, address in outs.items() if is_on_remote(project, out, address)}
    if is_withheld(load_params(project), working_lock(project)):
        outs.pop(DOWNLOADS, None)  # those of the last build, which dropped a column
    project.objects.begin()
    try:
        _clear_workspace(project)
        for out, address in outs.items():
            if out not in whole:
                _send_from_cache(project, out, address)
            if out in (VERIFIED, *DOCUMENTS) and is_on_remote(project, out, address):
                document = DOCUMENTS.get(out, out)
                members = listing_of(project, out, address) or {}
                md5 = members.get(document.removeprefix(f"{out}/"), address)
                write_bytes(project / document, workspace_objects(project).read(md5, document))
        yield project
    finally:
        _clear_workspace(project)
    remove(own_store(project).folder / "sha256")
    remove(project / INDEXED)
    for folder in (project / BUILT).glob("*/*/"):  # the records stay: see reuse.doubted_in
        remove(folder)


def finish_sending(project: RemoteProject, dvc_names: Iterable[str]) -> int:
    """Send the data of these .dvc files. Returns how many files the whole refresh has sent."""
    for name in dvc_names:
        for out, address in dvc_files.read_addresses((project / name).read_bytes(), name).items():
            _send_from_cache(project, posixpath.join(posixpath.dirname(name), out), address)
    return len(project.objects.added)


def _clear_workspace(project: Project) -> None:
    for name in (*CACHED_OUTS, f"{WORK}/{SCRATCH}"):
        remove(project / name)


def _send_from_cache(project: RemoteProject, out: str, address: str) -> None:
    """A build that was made here in the usual way may not have been pushed."""
    cache, listing = open_repository(project.root).objects().dvc_cache, None
    if cache and (listing := listing_of(project, out, address)) is not None:
        for addresses in (set(listing.values()), {address}):
            new = addresses - project.objects.sizes(addresses).keys()
            project.objects.send_all({a: cache / dvc_files.object_key(a) for a in addresses})
            if not project.objects.holds(addresses):
                break
            project.objects.note_added(new)
