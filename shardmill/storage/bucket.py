"""What all object stores share: their addresses, one client a process, and their errors."""

import os
import threading
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from shardmill.base.errors import Error, TransientError, require
from shardmill.storage.interface import MissingObject, Storage

# By scheme: each store's class, which is imported on first use, its library and its extra.
STORES = {
    "s3": ("s3.S3Bucket", "boto3", None),
    "gs": ("gcs.GcsBucket", "gcsfs", "gcs"),
    "az": ("azure_blob.AzureBucket", "adlfs", "azure"),
    "azure": ("azure_blob.AzureBucket", "adlfs", "azure"),  # as DVC spells it
}

ABSENT_FOLDER = ".shardmill-absent/"  # listing it tries the address and the login at no cost

_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR_")
_clients: dict[object, Any] = {}
_making_client: dict[int, threading.Lock] = {}  # by process, as a fork may find one held


def open_bucket(url: str, settings: Mapping[str, str], shown: str | None = None) -> "Bucket":
    """Open the object store at `url`.

    `settings` are named as in a DVC remote. Errors name `shown` in place of a secret `url`.
    """
    scheme = url.partition("://")[0].lower()
    place, library, extra = STORES[scheme]
    if extra:
        require(library, extra, f"A {scheme}:// address")
    module, _, name = place.partition(".")
    return getattr(import_module(f"shardmill.storage.{module}"), name)(url, settings, shown)


def may_pass(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


class Bucket(Storage):
    """Storage in an object store. Each kind adds `make_client` and `explain`.

    Its scheme goes in STORES, and in the BUCKET_SCHEMES that params.yaml accepts.
    """

    def __init__(self, url: str, settings: Mapping[str, str], shown: str | None = None) -> None:
        self.url, self.settings, self._shown = url.rstrip("/"), dict(settings), shown
        self.name, _, prefix = url.partition("://")[2].partition("/")
        self.prefix = f"{prefix.strip('/')}/".lstrip("/")
        self.is_anonymous = settings.get("allow_anonymous_login", "").lower() == "true"
        self._connected: tuple[int, Any] = (0, None)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_connected": (0, None)}

    @abstractmethod
    def make_client(self) -> Any:
        """Make a client that threads can share."""

    @abstractmethod
    def explain(self, error: Exception) -> Error | None:
        """Our error for one of the library's, whose own text may hold a secret."""

    def place(self, key: str) -> str:
        return self._shown or super().place(key)

    def seconds(self, key: str, default: int) -> int:
        return int(self.settings[key]) if self.settings.get(key, "").isdecimal() else default

    def connect(self) -> Any:
        """This process's client for these settings: a forked child must not share sockets."""
        if self._connected[0] != (pid := os.getpid()):
            variables = frozenset(v for v in os.environ.items() if v[0].startswith(_VARIABLES))
            key = (pid, type(self), self.name, frozenset(self.settings.items()), variables)
            with _making_client.setdefault(pid, threading.Lock()), self.translating(""):
                self._connected = pid, _clients.get(key) or self.make_client()
                _clients[key] = self._connected[1]
        return self._connected[1]

    @contextmanager
    def translating(self, key: str) -> Iterator[None]:
        """Turn the library's errors into ours, naming the object."""
        try:
            yield
        except Exception as error:
            if (ours := self.explain(error)) is None:
                raise
            if not isinstance(ours, TransientError | MissingObject):
                _clients.clear()  # so that a notebook takes up credentials once they are mended
            raise type(ours)(f"{self.place(key)}: {ours}") from None
