"""The outs of a remote-only project, of which data/ holds only a part, and only for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from shardmill.base.disk import remove, write_bytes
from shardmill.base.errors import Error
from shardmill.base.git import read_blobs
from shardmill.base.wording import first_few
from shardmill.params.sections import Params
from shardmill.project import (
    BUILT,
    CACHED_OUTS,
    CATALOG,
    DOWNLOADS,
    DVC_LOCK,
    INDEX,
    INDEXED,
    MANIFEST,
    SHARDS,
    SOURCES_LOCK,
    VERIFIED,
    WORK,
    Project,
)
from shardmill.revisions.resolve import open_repository
from shardmill.running.exchange import SCRATCH, Exchange
from shardmill.sources.keeping.store import own_store
from shardmill.storage.interface import MissingObject
from shardmill.storage.remote_objects import RemoteObjects, RemoteProject
from shardmill.stored import dvc_files
from shardmill.stored.dvc_files import LISTING_SUFFIX, md5_of, md5_of_file
from shardmill.stored.manifest import Manifest
from shardmill.stored.sources_lock import SourcesLock

_DOCUMENTS = {SHARDS: CATALOG, INDEX: MANIFEST}


class SentOut(NamedTuple):
    """As dvc.lock describes it. `files` is None for an out that is one file."""

    address: str
    size: int
    files: int | None


class _Member(NamedTuple):
    md5: str
    size: int
    path: Path  # which need not exist


def on_remote(project: Project, params: Params) -> RemoteProject:
    """The same project, for a refresh that keeps no data here. This changes nothing yet."""
    if params.runtime.offline:
        raise Error("--remote-only needs the DVC remote. Unset runtime.offline, or leave it out.")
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
            listing = _listing(project, DOWNLOADS, outs[DOWNLOADS]) or {}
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


def _listing(project: Project, out: str, address: str) -> dict[str, str] | None:
    """Each file's address, by its path below the out. None if the listing is lost."""
    if not address.endswith(LISTING_SUFFIX):
        return {"": address}
    try:
        return open_repository(project.root).objects().listing(address, out)
    except MissingObject:
        return None


def is_on_remote(project: RemoteProject, out: str, address: str) -> bool:
    listing = _listing(project, out, address)
    return listing is not None and project.objects.holds({address, *listing.values()})


@contextmanager
def keeping_no_copy(project: RemoteProject) -> Iterator[None]:
    """For the block, data/ has the documents that steps read. After it, no data is left here.

    After a failure the working store stays, as it holds finished work that is not sent yet.
    """
    repository = open_repository(project.root)
    outs = {out: a for out, a in repository.working_outs().items() if out in CACHED_OUTS}
    if not outs and "://" not in (url := project.objects.remote.url):
        Path(url).mkdir(parents=True, exist_ok=True)  # as the first `dvc push` would
    project.objects.remote.storage.connect()
    try:
        _clear_workspace(project)
        for out, address in outs.items():
            _send_from_cache(project, out, address)
            if out in (VERIFIED, *_DOCUMENTS) and is_on_remote(project, out, address):
                document = _DOCUMENTS.get(out, out)
                members = _listing(project, out, address) or {}
                md5 = members.get(document.removeprefix(f"{out}/"), address)
                write_bytes(project / document, repository.objects().read(md5, document))
        yield
    finally:
        _clear_workspace(project)
    remove(own_store(project).folder / "sha256")
    remove(project / INDEXED)
    for folder in (project / BUILT).glob("*/*/"):  # the records stay: see reuse.doubted_in
        remove(folder)


def _clear_workspace(project: Project) -> None:
    for name in (*CACHED_OUTS, f"{WORK}/{SCRATCH}"):
        remove(project / name)


def _send_from_cache(project: RemoteProject, out: str, address: str) -> None:
    """A build that was made here in the usual way may not have been pushed."""
    cache, listing = open_repository(project.root).objects().dvc_cache, None
    if cache and (listing := _listing(project, out, address)) is not None:
        for addresses in (set(listing.values()), {address}):
            project.objects.send_all({a: cache / dvc_files.object_key(a) for a in addresses})
            if not project.objects.holds(addresses):
                break


def send_out(project: RemoteProject, out: str, workers: int) -> SentOut:
    """Send what is here of an out that a step has made, see that the rest is there, and only
    then send its listing."""
    objects, members = project.objects, _members(project, out, workers)
    objects.send_all({member.md5: member.path for member in members.values()})
    held = objects.sizes([member.md5 for member in members.values()])
    if lost := [name for name, member in members.items() if held.get(member.md5) != member.size]:
        raise Error(
            f"{objects.remote.url} lacks {first_few([f'{out}/{name}' for name in lost])}, which "
            "this machine does not have either. Check that every worker reaches that same remote, "
            "and that `shardmill gc` is not running, and refresh again."
        )
    size = sum(member.size for member in members.values())
    if "" in members:
        return SentOut(members[""].md5, size, None)
    listing = dvc_files.encode_listing({name: member.md5 for name, member in members.items()})
    with Exchange.of_project(project).scratch_file() as path:
        path.write_bytes(listing)
        objects.send(address := md5_of(listing) + LISTING_SUFFIX, path)
    open_repository(project.root).cache.put(address, listing)
    return SentOut(address, size, len(members))


def _members(project: Project, out: str, workers: int) -> dict[str, _Member]:
    """By path below the out: the files that its document names, and whatever else lies in it."""
    members, top = {}, project / out
    if out == DOWNLOADS:
        store, pins = own_store(project), SourcesLock.load(project / SOURCES_LOCK).by_path()
        md5s = store.md5s({pin.digest for pin in pins.values()}, workers)
        for name, pin in pins.items():
            members[name] = _Member(md5s[pin.digest], pin.size, Path(store.path(pin.digest)))
    elif document := _DOCUMENTS.get(out):
        for file in Manifest.from_bytes((project / document).read_bytes(), document).files():
            if (name := file.path.removeprefix(f"{out}/")) != file.path:
                members[name] = _Member(file.md5, file.size, project / file.path)
    for path in (top, *top.rglob("*")):
        name = "/".join(path.relative_to(top).parts)
        if name not in members and path.is_file():
            members[name] = _Member(md5_of_file(path), path.stat().st_size, path)
    return members
