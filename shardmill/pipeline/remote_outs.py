"""A stage's outs when they lie on the remote: whether they are current, and sending new ones."""

from pathlib import Path
from typing import NamedTuple

from shardmill.base.errors import Error
from shardmill.base.wording import first_few
from shardmill.formats.dvc_files import (
    LISTING_SUFFIX,
    encode_listing,
    md5_of,
    md5_of_file,
    read_stages,
)
from shardmill.formats.manifest import Manifest
from shardmill.formats.sources_lock import SourcesLock
from shardmill.jobs.exchange import Exchange
from shardmill.params.addresses import is_remote, local_path
from shardmill.pipeline.dvc_repo.stages import DvcStage
from shardmill.pipeline.known_md5s import SentOut
from shardmill.project import (
    CACHED_OUTS,
    CATALOG,
    DOWNLOADS,
    DVC_LOCK,
    INDEX,
    MANIFEST,
    SHARDS,
    SOURCES_LOCK,
    Project,
)
from shardmill.revisions.resolve import open_repository
from shardmill.sources.keeping.store import own_store
from shardmill.storage.interface import MissingObject
from shardmill.storage.remote_objects import RemoteProject

DOCUMENTS = {SHARDS: CATALOG, INDEX: MANIFEST}


class _Member(NamedTuple):
    md5: str
    size: int
    path: Path  # which need not exist


def recorded_outs(project: Project) -> dict[str, SentOut]:
    """Those of the stages' outs that DVC would cache, as far as dvc.lock has them."""
    lock = (project / DVC_LOCK).read_bytes() if (project / DVC_LOCK).is_file() else b""
    return {
        out["path"]: SentOut(out["md5"], int(out["size"]), int(out.get("nfiles", 0)) or None)
        for stage in read_stages(lock, DVC_LOCK).values()
        for out in stage.get("outs", ())
        if out["path"] in CACHED_OUTS and out.keys() >= {"md5", "size"}
    }


def listing_of(project: Project, out: str, address: str) -> dict[str, str] | None:
    """Each file's address, by its path below the out. None if the listing is lost."""
    if not address.endswith(LISTING_SUFFIX):
        return {"": address}
    try:
        return open_repository(project.root).objects().listing(address, out)
    except MissingObject:
        return None


def is_on_remote(project: RemoteProject, out: str, address: str) -> bool:
    listing = listing_of(project, out, address)
    return listing is not None and project.objects.holds({address, *listing.values()})


def has_changed(stage: DvcStage, project: RemoteProject) -> bool:
    """What DVC would say in a copy that had pulled everything."""
    outs, deps = recorded_outs(project), stage.deps
    if any(outs[dep].address != address for dep, address in deps.items() if dep in outs):
        return True
    # The refresh has just pinned the local sources, so a change in them shows in sources.lock.
    lacking = _lacking(project, list(deps)) if stage.name == "download" else []
    return stage.has_changed_apart_from({*CACHED_OUTS, *lacking}) or not all(
        out in outs and is_on_remote(project, out, outs[out].address) for out in stage.cached_outs
    )


def _lacking(project: Project, deps: list[str]) -> list[str]:
    """The deps below which this copy lacks a pinned file."""
    pins = SourcesLock.load(project / SOURCES_LOCK).by_path().values()
    paths = (local_path(project.root, pin.address) for pin in pins if not is_remote(pin.address))
    absent = [path for path in paths if not path.exists()]
    return [dep for dep in deps if any(path.is_relative_to(project / dep) for path in absent)]


def send_outs(stage: DvcStage, project: RemoteProject) -> dict[str, SentOut]:
    """Returns them, together with the other stages' outs, which are this one's deps."""
    return recorded_outs(project) | {out: _send(project, out) for out in stage.cached_outs}


def _send(project: RemoteProject, out: str) -> SentOut:
    """The listing goes last, because DVC takes it as proof of the files in it."""
    objects, members = project.objects, _members(project, out)
    objects.send_all({member.md5: member.path for member in members.values()})
    held = objects.sizes([member.md5 for member in members.values()])
    if lost := [name for name, member in members.items() if held.get(member.md5) != member.size]:
        raise Error(
            f"{objects.remote.url} lacks {first_few([f'{out}/{name}' for name in lost])}, which "
            "this machine does not have either. Check that every worker reaches that same remote, "
            "and that `shardmill gc` is not running, and refresh again."
        )
    objects.note_added(held)
    size = sum(member.size for member in members.values())
    if "" in members:
        return SentOut(members[""].md5, size, None)
    listing = encode_listing({name: member.md5 for name, member in members.items()})
    with Exchange.of_project(project).scratch_file() as path:
        path.write_bytes(listing)
        objects.send(address := md5_of(listing) + LISTING_SUFFIX, path)
    objects.note_added([address])
    open_repository(project.root).cache.put(address, listing)
    return SentOut(address, size, len(members))


def _members(project: Project, out: str) -> dict[str, _Member]:
    """By path below the out: the files that its document names, and whatever else lies in it."""
    members, top = {}, project / out
    if out == DOWNLOADS:
        store, pins = own_store(project), SourcesLock.load(project / SOURCES_LOCK).by_path()
        md5s = store.md5s({pin.digest for pin in pins.values()}, workers=1)
        for name, pin in pins.items():
            members[name] = _Member(md5s[pin.digest], pin.size, Path(store.path(pin.digest)))
    elif document := DOCUMENTS.get(out):
        for file in Manifest.from_bytes((project / document).read_bytes(), document).files():
            if (name := file.path.removeprefix(f"{out}/")) != file.path:
                members[name] = _Member(file.md5, file.size, project / file.path)
    for path in (top, *top.rglob("*")):
        name = "/".join(path.relative_to(top).parts)
        if name not in members and path.is_file():
            members[name] = _Member(md5_of_file(path), path.stat().st_size, path)
    return members
