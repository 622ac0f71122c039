"""The files that a build consists of, as DVC's listings and the manifest name them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from shardmill.formats.dvc_files import LISTING_SUFFIX
from shardmill.formats.manifest import Manifest
from shardmill.project import CACHED_OUTS, INDEX, MANIFEST
from shardmill.revisions.objects import Objects
from shardmill.revisions.resolve import read_manifest
from shardmill.revisions.streaming import CorruptObject
from shardmill.storage.interface import MissingObject


def files_of_out(objects: Objects, path: str, address: str) -> Iterator[tuple[str, str]]:
    """Yields the path and address of an out, then of all that it leads to. Raises at a loss."""
    yield path, address
    if address.endswith(LISTING_SUFFIX):
        for name, member in objects.listing(address, path).items():
            yield f"{path}/{name}", member
    if path == INDEX and address.endswith(LISTING_SUFFIX):
        # After a failed build, dvc.lock names new shards beside the old index.
        manifest = Manifest.from_bytes(read_manifest(objects, address), MANIFEST)
        yield from ((file.path, file.md5) for file in manifest.files())


def files_of_build(objects: Objects, outs: Mapping[str, str]) -> set[tuple[str, str]]:
    """Returns a build's files, as far as they can be found. A lost listing is itself among them."""
    found = set()
    for path in CACHED_OUTS:
        if path not in outs:
            continue
        with suppress(MissingObject, CorruptObject):
            for file in files_of_out(objects, path, outs[path]):
                found.add(file)
    return found
