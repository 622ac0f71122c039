"""A DVC remote or cache: objects by address, under the retry policy."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from shardmill.base.errors import Error, TransientError
from shardmill.formats.dvc_files import OBJECTS_FOLDER, object_key
from shardmill.params.addresses import is_bucket
from shardmill.storage.bucket import ABSENT_FOLDER, open_bucket
from shardmill.storage.folder import FolderStorage
from shardmill.storage.interface import MissingObject, NoWayToRemote, Storage
from shardmill.storage.retry import with_retries

T = TypeVar("T")

_LOGIN = {
    "access_key_id", "secret_access_key", "session_token", "profile", "credentialpath",
    "configpath", "connection_string", "account_key", "sas_token", "client_secret",
}  # fmt: skip


@dataclass
class Remote:
    """A DVC remote or cache, whose objects are named by their addresses.

    One that has a `problem` fails only when it is asked, so local data can still be read.
    """

    url: str
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    problem: str | None = None
    name: str | None = None  # in DVC's config
    patience_seconds: float = 0  # how long a read waits for the remote to come back
    links: bool = False  # whether a folder takes our write-once files as hard links

    @cached_property
    def storage(self) -> Storage:
        if self.problem:
            raise NoWayToRemote(self.problem)
        if is_bucket(self.url):
            return open_bucket(self.url, self.settings)
        return FolderStorage(Path(self.url), links=self.links)

    def place(self, address: str) -> str:
        return os.path.join(self.url, object_key(address))

    def without_login(self) -> "Remote":
        """The same remote without its credentials, for another machine, which has its own."""
        settings = {key: value for key, value in self.settings.items() if key not in _LOGIN}
        return replace(self, settings=settings)

    def refusal(self) -> Error | None:
        """What is lastingly wrong with a bucket, such as its name, its login or its extra."""
        try:
            if is_bucket(self.url) and not self.problem:
                self.storage.list(ABSENT_FOLDER)
        except Error as error:
            return None if isinstance(error, TransientError) else error
        return None

    def read(self, address: str, offset: int = 0, size: int | None = None) -> bytes:
        """Read an object or a range of it, which is under `size` if the object ends early."""
        return self._patiently(address, lambda key: self.storage.read(key, offset, size))

    def read_into(self, address: str, offset: int, places: Sequence[memoryview]) -> None:
        """Fill the places in turn from `offset` on, as far as the object reaches."""
        self._patiently(address, lambda key: self.storage.read_into(key, offset, places))

    def _patiently(self, address: str, read: Callable[[str], T]) -> T:
        try:
            return with_retries(partial(read, object_key(address)), self.patience_seconds)
        except MissingObject:
            self.storage.connect()  # which tells a folder that is not mounted from a lost object
            raise MissingObject(f"{self.place(address)} does not exist") from None

    def sizes(self, addresses: Collection[str]) -> dict[str, int]:
        """The size of each of these objects that is there."""
        held = self.all_sizes()
        return {address: held[address] for address in addresses if address in held}

    def all_sizes(self) -> dict[str, int]:
        held = with_retries(lambda: self.storage.list(OBJECTS_FOLDER))
        return {k.removeprefix(OBJECTS_FOLDER).replace("/", "", 1): v.size for k, v in held.items()}

    def write(self, address: str, source: Path) -> None:
        with_retries(lambda: self.storage.write(object_key(address), source))

    def remove(self, addresses: Collection[str]) -> None:
        with_retries(lambda: self.storage.delete([object_key(address) for address in addresses]))
