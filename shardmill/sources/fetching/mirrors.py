"""The places that hold a file, and trying them in turn."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, urlsplit

from shardmill.base.errors import Error, TransientError
from shardmill.params.addresses import (
    BUCKET_SCHEMES,
    HubAddress,
    local_path,
    read_variable,
    reveal,
    scheme_of,
)
from shardmill.params.entry import Entry
from shardmill.sources.fetching.remote_file import (
    CHUNK_BYTES,
    DATE_VERSION,
    Body,
    RemoteFile,
    Stamp,
)
from shardmill.sources.listing.needed import NeededFile

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _MountedFile:
    """A mirror that is a local path."""

    address: str
    path: Path

    def stamp(self, known_etag: str | None = None) -> Stamp:
        if not self.path.is_file():
            raise Error(f"{self.address} does not exist.")
        status = self.path.stat()
        return Stamp(status.st_size, f"{DATE_VERSION}{status.st_mtime_ns}", False)

    def was_overwritten(self, stamp: Stamp) -> bool:
        return self.stamp() != stamp

    @contextmanager
    def open(self, span: tuple[int, int] | None = None) -> Iterator[Body]:
        stamp = self.stamp()
        with self.path.open("rb") as file:
            yield Body(stamp, iter(partial(file.read, CHUNK_BYTES), b""))


def from_first_that_works(file: NeededFile, root: Path, attempt: Callable[[RemoteFile], T]) -> T:
    """Call `attempt` on the file's address and its mirrors in turn, until one call succeeds.

    The failure is worth a retry if that of any one place is.
    """
    failures: list[Error] = []
    for address in _addresses(file, root):
        if failures:
            log.warning("%s Trying %s.", failures[-1], address)
        try:
            with _connect(address, file, root) as remote:
                return attempt(remote)
        except Error as error:
            failures.append(error)
    message = "\n".join(map(str, failures))
    if passing := [error for error in failures if isinstance(error, TransientError)]:
        raise TransientError(message, max(error.retry_after or 0 for error in passing))
    raise Error(message)


def local_mirrors(file: NeededFile, root: Path) -> list[Path]:
    mirrors = (address for address in _addresses(file, root) if address != file.address)
    return [local_path(root, mirror) for mirror in mirrors if scheme_of(mirror) is None]


def _addresses(file: NeededFile, root: Path) -> list[str]:
    """The places that hold the file, in the order in which to try them."""
    entry = file.entry
    is_whole_entry = not entry.preset and file.address == entry.addresses.get(None)
    mirrors = []
    for mirror in entry.mirrors:
        is_folder = mirror.endswith("/") or local_path(root, mirror).is_dir()
        if is_folder or not is_whole_entry:
            name = quote(file.name) if scheme_of(mirror) in ("http", "https", "file") else file.name
            mirror = f"{mirror.rstrip('/')}/{name}"
        mirrors.append(mirror)
    # Whoever gives a preset a mirror wants it used in place of the public server.
    return [*mirrors, file.address] if entry.preset else [file.address, *mirrors]


@contextmanager
def _connect(address: str, file: NeededFile, root: Path) -> Iterator[RemoteFile]:
    """The file at one address, by the protocol that the address names."""
    scheme = scheme_of(reveal(address))
    if scheme in BUCKET_SCHEMES:
        from shardmill.sources.fetching.bucket_origin import BucketFile

        yield BucketFile(address, file.entry)
    elif scheme == "hf":
        from shardmill.sources.hub.client import open_file, token_for

        # A token_env is for the entry's own server, which a mirror on the Hub is not.
        entry = file.entry if _is_entrys_server(address, file) else Entry(url=address)
        with closing(open_file(HubAddress.parse(address), token_for(entry))) as remote:
            yield remote
    elif scheme in ("http", "https"):
        from shardmill.sources.fetching.web_origin import WebFile

        token_env = file.entry.token_env if _is_entrys_server(address, file) else None
        token = token_env and read_variable(token_env, "token_env")
        with closing(WebFile(address, reveal(address), token)) as remote:
            yield remote
    else:
        yield _MountedFile(address, local_path(root, address))


def _is_entrys_server(address: str, file: NeededFile) -> bool:
    """Whether this is the server that the entry names. Its mirrors do not get its token."""
    own = file.entry.addresses[file.role]
    return address == own or urlsplit(address)[:2] == urlsplit(own)[:2]
