"""What releases 0.1.0 and 0.2.0 left: pins without an MD5, and files kept under other names."""

import logging
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial

from shardmill.base.digests import hash_file
from shardmill.base.disk import remove, write_bytes
from shardmill.base.errors import Error
from shardmill.base.git import attempt, read_blobs
from shardmill.content.store import Store, store_of
from shardmill.formats.dvc_files import md5_of, md5_of_file, read_addresses, read_listing
from shardmill.formats.sources_lock import Pin, SourcesLock
from shardmill.project import BUILT, DOWNLOADS, DVC_LOCK, INDEXED, SOURCES_LOCK, STORE, Project
from shardmill.storage.interface import MissingObject

log = logging.getLogger(__name__)

# A line for each content: its SHA-256, its MD5, and the CRC-32 of the two.
_PAIRS = "md5s"
_LINE = re.compile(rb"((sha256:[0-9a-f]{64}) ([0-9a-f]{32})) ([0-9a-f]{8})\n")


def migrate_store(project: Project) -> None:
    """Move into the store the downloads that lie by SHA-256, and the generations in folders."""
    downloads, generations = project / STORE / "sha256", [*(project / BUILT).glob("[!.]*/")]
    if not (generations or downloads.exists()):
        return
    log.info("Moving the files of an earlier release into %s. This reads each of them once.", STORE)
    store, pairs = Store((project / STORE).absolute()), {}
    for path in downloads.glob("*/*"):
        hasher = hash_file(path, with_md5=True)
        store.keep(path, hasher.md5)
        pairs[hasher.digest()] = hasher.md5
    _note_pairs(store, pairs)
    remove(downloads)
    for folder in generations:
        for path in folder.glob("*/*"):
            store.keep(path, md5_of_file(path))
        with suppress(FileNotFoundError):
            (folder / "built.json").replace(f"{folder}.json")
        remove(folder)
    for folder in (project / INDEXED).glob("*/"):  # the last manifest names the same files
        remove(folder)


def was_stored(project: Project, digest: str) -> bool:
    """Whether a store that has not been migrated holds this content."""
    return (project / STORE / "sha256" / digest[7:9] / digest[7:]).exists()


def load_pins(project: Project) -> SourcesLock:
    """sources.lock, with an MD5 for each pin that has none, as far as it can be found."""
    lock = SourcesLock.load(project / SOURCES_LOCK)
    if all(pin.md5 for pin in lock.pins()):
        return lock
    bare = {name: pin for name, pin in lock.by_path().items() if not pin.md5}
    md5s = find_md5s(project, {pin.digest for pin in bare.values()})
    return lock.with_pins({n: _with_md5(pin, md5s.get(pin.digest)) for n, pin in bare.items()})


def save_pins(project: Project, lock: SourcesLock) -> None:
    """Write sources.lock, unless all that is new in it is MD5s. Those are then noted aside."""
    path, content = project / SOURCES_LOCK, lock.to_bytes()
    saved = path.read_bytes() if path.exists() else b""
    if saved == content:
        return
    if b',"md5":"' not in saved and saved == re.sub(rb',"md5":"[0-9a-f]{32}"', b"", content):
        _note_pairs(store_of(project), lock.md5s())
    else:
        write_bytes(path, content)


def find_md5s(
    project: Project, digests: Collection[str], read: Callable[[str], bytes] | None = None
) -> dict[str, str]:
    """MD5s by SHA-256, from this copy's notes and then from the builds that pinned the content.

    `read` gives a listing by its address, or anything else if it is lost. By default it
    looks in the store's second tier.
    """
    store, builds = store_of(project), _builds(project)
    md5s = noted_md5s(store)
    while not all(digest in md5s for digest in digests) and (build := next(builds, None)):
        md5s |= _md5s_of_build(*build, read or partial(_read_listing, store))
    return md5s


def _read_listing(store: Store, address: str) -> bytes:
    with suppress(MissingObject):
        if store.second_tier:
            return store.second_tier.place.read(address)
    return b""


def _builds(project: Project) -> Iterator[tuple[bytes, bytes]]:
    """Each sources.lock with its dvc.lock: those on disk, and then the committed ones."""
    names = SOURCES_LOCK, DVC_LOCK
    if all((project / name).is_file() for name in names):
        yield (project / SOURCES_LOCK).read_bytes(), (project / DVC_LOCK).read_bytes()
    commits = attempt(project.root, "rev-list", "--full-history", "HEAD", "--", *names) or ""
    for commit in commits.split():
        pins, stages = read_blobs(project.root, [f"{commit}:./{name}" for name in names])
        if pins and stages:
            yield pins, stages


def _md5s_of_build(pins: bytes, stages: bytes, read: Callable[[str], bytes]) -> dict[str, str]:
    """What the listing of a build's downloads says, if they were made from that very lock."""
    try:
        outs, lock = read_addresses(stages, DVC_LOCK), SourcesLock.from_bytes(pins, SOURCES_LOCK)
    except Error:
        return {}
    # Git may have checked the lock out with other line ends.
    forms = {md5_of(form) for form in (pins, pins.replace(b"\r\n", b"\n"))}
    if outs.get(SOURCES_LOCK) not in forms or DOWNLOADS not in outs:
        return {}
    content = read(outs[DOWNLOADS])
    listing = read_listing(content, DOWNLOADS) if md5_of(content) == outs[DOWNLOADS][:32] else {}
    return {pin.digest: listing[name] for name, pin in lock.by_path().items() if name in listing}


def _with_md5(pin: Pin, md5: str | None) -> Pin:
    return pin.model_copy(update={"md5": md5})


def noted_md5s(store: Store) -> dict[str, str]:
    """Read the MD5s that this copy noted, by digest. A damaged line only costs work."""
    path = store.folder / _PAIRS
    lines = _LINE.findall(path.read_bytes()) if path.is_file() else []
    return {
        digest.decode(): md5.decode()
        for pair, digest, md5, crc in lines
        if zlib.crc32(pair) == int(crc, 16)
    }


def _note_pairs(store: Store, md5s: Mapping[str, str]) -> None:
    if not md5s.items() <= (noted := noted_md5s(store)).items():
        pairs = (f"{digest} {md5}".encode() for digest, md5 in {**noted, **md5s}.items())
        lines = (b"%s %08x\n" % (pair, zlib.crc32(pair)) for pair in pairs)
        write_bytes(store.folder / _PAIRS, b"".join(lines))
