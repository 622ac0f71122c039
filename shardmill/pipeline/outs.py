"""The stages' outs as files of the store: what they hold, and putting them in its second tier."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shardmill.base.errors import Error
from shardmill.base.wording import first_few
from shardmill.content.migration import load_pins
from shardmill.content.store import Store, store_of
from shardmill.formats.dvc_files import (
    LISTING_SUFFIX,
    encode_listing,
    md5_of,
    md5_of_file,
    read_stages,
)
from shardmill.project import (
    CACHED_OUTS,
    CATALOG,
    DOWNLOADS,
    DVC_LOCK,
    INDEX,
    MANIFEST,
    SHARDS,
    Project,
)
from shardmill.storage.interface import MissingObject

DOCUMENTS = {SHARDS: CATALOG, INDEX: MANIFEST}  # each names the other files of its out
_MAIN_OUTS = {"download": DOWNLOADS, "reshuffle": SHARDS, "index": INDEX}


class StoredOut(NamedTuple):
    """An out as dvc.lock describes it. `files` is None for a single file."""

    address: str
    size: int
    files: int | None


class HashedFile(NamedTuple):
    """The file at an absolute `path` has this MD5 for as long as it has this status."""

    path: str
    md5: str
    status: os.stat_result


class _Member(NamedTuple):
    md5: str
    size: int


def working_lock(project: Project) -> bytes:
    """The content of dvc.lock, which is empty before the first build."""
    return (project / DVC_LOCK).read_bytes() if (project / DVC_LOCK).is_file() else b""


def recorded_outs(project: Project) -> dict[str, StoredOut]:
    """Read from dvc.lock the stages' outs that DVC would cache."""
    return {
        out["path"]: StoredOut(out["md5"], int(out["size"]), int(out.get("nfiles", 0)) or None)
        for stage in read_stages(working_lock(project), DVC_LOCK).values()
        for out in stage.get("outs", ())
        if out["path"] in CACHED_OUTS and out.keys() >= {"md5", "size"}
    }


def listing_of(project: Project, out: str, address: str) -> dict[str, str] | None:
    """Each file's address, by its path below the out. None if the listing is lost."""
    from shardmill.revisions.resolve import workspace_objects

    if not address.endswith(LISTING_SUFFIX):
        return {"": address}
    try:
        return workspace_objects(project).listing(address, out)
    except MissingObject:
        return None


def store_out(project: Project, out: str) -> StoredOut:
    """Put an out that a step has just made in the store's second tier.

    Its listing goes last, because DVC takes that as proof of the files in it.
    """
    store = store_of(project)
    members = _named_members(project, out)
    for path in _files_in(project / out):
        if (name := path[len(str(project / out)) + 1 :]) not in members:
            members[name] = _Member(md5_of_file(Path(path)), os.path.getsize(path))
            store.keep(path, members[name].md5)
    _pass_on(store, {f"{out}/{name}": member.md5 for name, member in members.items()})
    size = sum(member.size for member in members.values())
    if "" in members:
        return StoredOut(members[""].md5, size, None)
    listing = encode_listing({name: member.md5 for name, member in members.items()})
    address = md5_of(listing) + LISTING_SUFFIX
    with store.incoming() as temporary:
        Path(temporary).write_bytes(listing)
        store.keep(temporary, address)
    _pass_on(store, {out: address})
    return StoredOut(address, size, len(members))


def _pass_on(store: Store, addresses: dict[str, str]) -> None:
    tier = store.second_tier
    assert tier
    if lacking := tier.send_all(set(addresses.values()), store.path):
        lost = [name for name, address in addresses.items() if address in lacking]
        raise Error(
            f"{tier.place.url} lacks {first_few(lost)}, which this machine does not have either. "
            "Check that `shardmill gc` is not running, and that any workers reach that same "
            "place, and refresh again."
        )
    tier.count(addresses.values())


def _files_in(top: Path) -> Iterator[str]:
    if top.is_file():
        yield str(top)
    for folder, _, names in os.walk(top):
        yield from (f"{folder}/{name}" for name in names)


def _named_members(project: Project, out: str) -> dict[str, _Member]:
    """The files that an out's pins or document name, by their path below it."""
    if out == DOWNLOADS:
        objects = load_pins(project).objects()
        return {one.name: _Member(one.md5, one.size) for one in objects if one.md5}
    if out not in DOCUMENTS:
        return {}
    from shardmill.formats.manifest import Manifest

    manifest = Manifest.from_bytes((project / DOCUMENTS[out]).read_bytes(), DOCUMENTS[out])
    return {
        file.path.removeprefix(f"{out}/"): _Member(file.md5, file.size)
        for file in manifest.files()
        if file.path.startswith(f"{out}/")
    }


def hashed_files(stage: str, project: Project) -> list[HashedFile]:
    """The files whose MD5s a stage's step has just found, so that DVC need not hash them."""
    if (out := _MAIN_OUTS.get(stage)) is None:
        return []
    found, folder = [], os.path.abspath(project / out)
    for name, member in _named_members(project, out).items():
        with suppress(FileNotFoundError):  # it is not checked out
            found.append(HashedFile(path := f"{folder}/{name}", member.md5, os.stat(path)))
    if out == DOWNLOADS:
        from shardmill.sources.keeping.known_files import KnownFiles

        # DVC was told of the older ones as the last build was recorded.
        recorded = (project / DVC_LOCK).stat().st_mtime_ns if (project / DVC_LOCK).exists() else 0
        found += [HashedFile(*file) for file in KnownFiles.load(project).written_since(recorded)]
    return found
