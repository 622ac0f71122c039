"""A place beyond the store that holds files by their MD5: DVC's cache, or its remote."""

import os
import shutil
import threading
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from shardmill.base.disk import replacing
from shardmill.base.errors import Error, TransientError
from shardmill.formats.dvc_files import OBJECTS_FOLDER, md5_of_chunks, md5_of_file, object_key
from shardmill.params.addresses import is_bucket
from shardmill.storage.interface import MissingObject
from shardmill.storage.remote import Remote
from shardmill.storage.retry import out_of_retries, with_retries

REMOTE_KEY = "md5:"  # starts the key by which a job reads a file that lies on the remote

_CONNECTIONS = 16
_MOST_ASKED_SINGLY = 100
_FOLDERS, _KEYS_PER_PAGE = 256, 1000
_SHARE_OF_DISK = 8  # copies that only spare a fetch may take one part in this many of what is free


class Tier:
    """DVC's cache or remote, with objects by address: an MD5, and `.dir` after a listing's.

    With `has_only_copy`, files are dropped here once they are sent, so each is verified there.
    `added` has the addresses that this process has brought there.
    """

    def __init__(self, place: Remote, *, has_only_copy: bool = False) -> None:
        self.place, self.has_only_copy = place, has_only_copy
        self.added: set[str] = set()
        self._earlier: frozenset[str] = frozenset()
        self._sizes: dict[str, int] = {}
        self._kept_bytes, self._lock = 0, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Tier, has_only_copy=self.has_only_copy), (self.place.without_login(),)

    def sizes(self, addresses: Collection[str]) -> dict[str, int]:
        """The size of each of these objects that is there. A bucket is asked once for each."""
        if is_bucket(self.place.url):
            self._ask_bucket({address for address in addresses if address not in self._sizes})
        else:
            for address in addresses:
                self._look_for(address)
        return {address: self._sizes[address] for address in addresses if address in self._sizes}

    def holds(self, addresses: Collection[str]) -> bool:
        return self.sizes(addresses).keys() == set(addresses)

    def forget(self) -> None:
        """Ask afresh from now on, as a `gc` may have removed what was seen there."""
        self._sizes = {}

    def start_counting(self) -> None:
        """Take all that has been seen there so far to be none of this process's doing."""
        self._earlier, self.added = frozenset(self._sizes), set()

    def count(self, addresses: Iterable[str]) -> None:
        """Count as added what a cluster's workers have sent."""
        self.added.update(address for address in addresses if address not in self._earlier)

    def _ask_bucket(self, addresses: set[str]) -> None:
        if len(addresses) > _MOST_ASKED_SINGLY and self._pages() < len(addresses):
            self._sizes |= self.place.all_sizes()
        else:
            _on_threads([partial(with_retries, partial(self._look_for, a)) for a in addresses])

    def _pages(self) -> int:
        """About how many requests it takes to list the bucket, going by one of its folders."""
        sample = with_retries(partial(self.place.storage.list, f"{OBJECTS_FOLDER}00/"))
        return len(sample) * _FOLDERS // _KEYS_PER_PAGE

    def _look_for(self, address: str) -> None:
        try:
            self._sizes[address] = self.place.storage.stat(object_key(address)).size
        except MissingObject:
            self._sizes.pop(address, None)

    def send_all(self, addresses: Collection[str], source_of: Callable[[str], str]) -> set[str]:
        """Send the objects that are absent or cut short there, from the paths that `source_of`
        gives. Returns those that it still lacks, as this machine has not got them either."""
        held, sources = self.sizes(addresses), {}
        for address in addresses:
            with suppress(FileNotFoundError, NotADirectoryError):
                if os.stat(source := source_of(address)).st_size != held.get(address):
                    sources[address] = Path(source)
        sends = [partial(self.send, address, path) for address, path in sources.items()]
        _on_threads(sends, 1 if self.place.links else _CONNECTIONS)
        return set(addresses) - held.keys() - sources.keys()

    def send(self, address: str, path: Path) -> None:
        """Write one object, which appears there whole or not at all."""
        storage, key = self.place.storage, object_key(address)

        def attempt() -> None:
            if not self.place.links:  # a worker that lacks the remote's mount must not make it
                storage.connect()
            if self.has_only_copy and self._is_whole(address):
                return
            storage.write_known(key, path, address[:32])
            if self.has_only_copy and not self._is_whole(address):
                storage.delete([key])
                raise TransientError(f"{self.place.place(address)} was damaged on its way there.")

        try:
            with_retries(attempt)
        except TransientError as error:
            if md5_of_file(path) != address[:32]:
                raise Error(f"{path} is damaged. Remove it, and refresh again.") from None
            raise out_of_retries(error) from None
        self._sizes[address] = os.path.getsize(path)
        self.added.add(address)

    def _is_whole(self, address: str) -> bool:
        storage, key = self.place.storage, object_key(address)
        try:
            # S3 names an object that came in one request by its MD5, unless it is encrypted.
            if (storage.stat(key).version or "").strip('"') == address[:32]:
                return True
            with storage.open(key) as answer:
                return md5_of_chunks(answer.chunks) == address[:32]
        except MissingObject:
            return False

    def verify(self, address: str) -> None:
        """Check a whole object, for a reader of ranges, which cannot check them."""
        if not with_retries(partial(self._is_whole, address)):
            raise Error(self._damaged(address))

    def _damaged(self, address: str) -> str:
        return (
            f"{self.place.place(address)} does not have the MD5 of its name. Run `shardmill "
            "verify --remote --repair` in a project that has a good copy."
        )

    def fetch(self, address: str, path: Path) -> None:
        """Copy an object to `path`, and check it on the way."""

        def attempt() -> None:
            with (
                self.place.storage.open(object_key(address)) as answer,
                replacing(path) as temporary,
                temporary.open("wb") as file,
            ):
                if md5_of_chunks(answer.chunks, file) != address[:32]:
                    raise TransientError(self._damaged(address))

        try:
            with_retries(attempt)
        except TransientError as error:
            raise out_of_retries(error) from None

    def has_room(self, folder: Path, size: int) -> bool:
        """Whether a copy of this size may stay in `folder` for now. If so, it is counted."""
        with self._lock:
            fits = (self._kept_bytes + size) * _SHARE_OF_DISK <= shutil.disk_usage(folder).free
            self._kept_bytes += size * fits
        return fits


def _on_threads(calls: Collection[Callable[[], object]], threads: int = _CONNECTIONS) -> None:
    """Make the calls. After one has failed, those that have not begun are dropped."""
    if min(len(calls), threads) <= 1:
        for call in calls:
            call()
        return
    with ThreadPoolExecutor(threads, "remote") as pool:
        list(pool.map(lambda call: call(), calls))
