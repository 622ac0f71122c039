"""The DVC remote as the place where a build's files live, for `refresh --remote-only`."""

import os
import shutil
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from shardmill.base.disk import replacing
from shardmill.base.errors import Error, TransientError
from shardmill.formats.dvc_files import md5_of_chunks, md5_of_file, object_key
from shardmill.project import Project
from shardmill.storage.interface import MissingObject
from shardmill.storage.remote import Remote
from shardmill.storage.retry import spent, with_retries

_CONNECTIONS = 8
_MOST_ASKED_SINGLY = 100  # beyond this many objects, one listing of the remote is cheaper
_SHARE_OF_DISK = 8  # copies that only spare a fetch may take one part in this many of what is free


class RemoteObjects:
    """Objects by MD5, verified both ways. It remembers which ones it has seen on the remote.

    `md5s` has the address of each download by its pin. `added` has what the refresh has brought
    there: the files of its outs that were not seen on the remote when it began.
    """

    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self.added: set[str] = set()
        self._earlier: frozenset[str] = frozenset()
        self.md5s: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        self._kept_bytes, self._lock = 0, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteObjects, (self.remote.without_login(),)

    def sizes(self, addresses: Collection[str]) -> dict[str, int]:
        """The size of each of these objects that the remote has."""
        unknown = {address for address in addresses if address not in self._sizes}
        if len(unknown) > _MOST_ASKED_SINGLY:
            self._sizes |= self.remote.all_sizes()
        elif unknown:
            _on_threads(partial(with_retries, partial(self._look_for, a)) for a in unknown)
        return {address: self._sizes[address] for address in addresses if address in self._sizes}

    def holds(self, addresses: Collection[str]) -> bool:
        return self.sizes(addresses).keys() == set(addresses)

    def begin(self) -> None:
        self.remote.storage.connect()
        self._earlier = frozenset(self._sizes)

    def note_added(self, addresses: Iterable[str]) -> None:
        self.added.update(address for address in addresses if address not in self._earlier)

    def _look_for(self, address: str) -> None:
        with suppress(MissingObject):
            self._sizes[address] = self.remote.storage.stat(object_key(address)).size

    def send(self, address: str, path: Path) -> None:
        """Afterwards the remote holds these bytes. One that it holds whole is never written."""
        storage, key = self.remote.storage, object_key(address)

        def attempt() -> None:
            storage.connect()  # or a worker that lacks the remote's mount would make the folder
            if self._is_whole(address):
                return
            storage.write_known(key, path, address[:32])
            if not self._is_whole(address):
                storage.delete([key])
                raise TransientError(f"{self.remote.place(address)} was damaged on its way there.")

        try:
            with_retries(attempt)
        except TransientError as error:
            if md5_of_file(path) != address[:32]:
                raise Error(f"{path} is damaged. Remove it, and refresh again.") from None
            raise spent(error) from None
        self._sizes[address] = os.path.getsize(path)

    def send_all(self, paths: Mapping[str, Path]) -> None:
        """Those that are here and that the remote lacks, by address."""
        here = {address: path for address, path in paths.items() if path.is_file()}
        held = self.sizes(here)
        lacking = (a for a, path in here.items() if held.get(a) != path.stat().st_size)
        _on_threads(partial(self.send, address, here[address]) for address in lacking)

    def _is_whole(self, address: str) -> bool:
        storage, key = self.remote.storage, object_key(address)
        try:
            # S3 names an object that came in one request by its MD5, unless it is encrypted.
            if (storage.stat(key).version or "").strip('"') == address[:32]:
                return True
            with storage.open(key) as answer:
                return md5_of_chunks(answer.chunks) == address[:32]
        except MissingObject:
            return False

    def verify(self, address: str) -> None:
        """For a reader of ranges, which cannot check them."""
        if not with_retries(partial(self._is_whole, address)):
            raise Error(self._damaged(address))

    def _damaged(self, address: str) -> str:
        return (
            f"{self.remote.place(address)} does not have the MD5 of its name. Run `shardmill "
            "verify --remote --repair` in a project that has a good copy."
        )

    def fetch(self, address: str, path: Path) -> None:
        def attempt() -> None:
            with (
                self.remote.storage.open(object_key(address)) as answer,
                replacing(path) as temporary,
                temporary.open("wb") as file,
            ):
                if md5_of_chunks(answer.chunks, file) != address[:32]:
                    raise TransientError(self._damaged(address))

        try:
            with_retries(attempt)
        except TransientError as error:
            raise spent(error) from None

    def has_room(self, folder: Path, size: int) -> bool:
        """Whether a copy of this size may stay here until the refresh ends. If so it is counted."""
        with self._lock:
            fits = (self._kept_bytes + size) * _SHARE_OF_DISK <= shutil.disk_usage(folder).free
            self._kept_bytes += size * fits
        return fits


def _on_threads(calls: Iterable[Callable[[], object]]) -> None:
    with ThreadPoolExecutor(_CONNECTIONS, "remote") as pool:
        list(pool.map(lambda call: call(), calls))


@dataclass(frozen=True)
class RemoteProject(Project):
    """A project whose downloads, shards and index may be on the remote alone."""

    objects: RemoteObjects

    @property
    def remote_only(self) -> bool:
        return True


def remote_objects(project: Project) -> RemoteObjects | None:
    """None if the project keeps its files on this machine."""
    return project.objects if isinstance(project, RemoteProject) else None
