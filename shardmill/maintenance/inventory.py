"""Every object that some builds consist of, and every copy of one on this machine."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from shardmill.project import BUILT, CACHED_OUTS, INDEX, MANIFEST, Project
from shardmill.revisions.objects import Objects
from shardmill.revisions.resolve import read_manifest
from shardmill.revisions.streaming import CorruptObject
from shardmill.shards.built import Built
from shardmill.storage.interface import MissingObject
from shardmill.stored.dvc_files import LISTING_SUFFIX
from shardmill.stored.manifest import Manifest

# Where `verify --repair` puts what it cannot mend, as most of such a file is usually sound.
DAMAGED = ".shardmill/damaged"


def files_of_out(objects: Objects, path: str, address: str) -> Iterator[tuple[str, str]]:
    """The path and address of an out, then of all that it leads to. Raises where that is lost."""
    yield path, address
    if address.endswith(LISTING_SUFFIX):
        for name, member in objects.listing(address, path).items():
            yield f"{path}/{name}", member
    if path == INDEX and address.endswith(LISTING_SUFFIX):
        # After a failed build, dvc.lock names new shards beside the old index.
        manifest = Manifest.from_bytes(read_manifest(objects, address), MANIFEST)
        yield from ((file.path, file.md5) for file in manifest.files())


def files_of_build(objects: Objects, outs: Mapping[str, str]) -> set[tuple[str, str]]:
    """As far as they can be found. A listing that is lost is itself among them."""
    found = set()
    for path in CACHED_OUTS:
        with suppress(MissingObject, CorruptObject):
            for file in files_of_out(objects, path, outs[path]) if path in outs else ():
                found.add(file)
    return found


def built_files(folder: Path) -> dict[Path, str]:
    """The address that each file of a built generation should have."""
    built = Built.open(folder)
    return {folder / file.path: file.md5 for file in built.files()} if built else {}


def built_folders(project: Project) -> list[Path]:
    return [folder for folder in sorted((project / BUILT).glob("[!.]*")) if folder.is_dir()]


def files_below(path: Path) -> Iterator[Path]:
    """A file, or the files in a folder, without following links."""
    if path.is_symlink() or path.is_file():
        yield path
    else:
        yield from (Path(folder, name) for folder, _, names in os.walk(path) for name in names)


def inode_of(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_dev, status.st_ino
