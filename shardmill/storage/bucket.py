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
_have_answered: set[object] = set()  # the buckets, with their settings, where a login has worked


class LoginError(Error):
    """The login failed. If it has worked before, a renewal failed, and that may pass."""


class ExpiredLogin(TransientError):
    """The client's credentials have expired. A new client may find renewed ones."""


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
        self._identity = (type(self), self.name, frozenset(self.settings.items()))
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
        owner, client = self._connected
        if owner != (pid := os.getpid()):
            variables = frozenset(v for v in os.environ.items() if v[0].startswith(_VARIABLES))
            key = (pid, self._identity, variables)
            with _making_client.setdefault(pid, threading.Lock()):
                try:
                    client = _clients[key] = _clients.get(key) or self.make_client()
                except Exception as error:
                    raise self._translated(error, "") from None
            self._connected = pid, client
        return client

    @contextmanager
    def translating(self, key: str) -> Iterator[None]:
        """Turn a request's errors into ours, naming the object."""
        try:
            yield
        except Exception as error:
            raise self._translated(error, key) from None
        self.note_answer()

    def note_answer(self) -> None:
        """Remember that the login has worked, so that a later failure of it is tried again."""
        _have_answered.add(self._identity)

    def _translated(self, error: Exception, key: str) -> Exception:
        if (ours := self.explain(error)) is None:
            return error
        if isinstance(ours, LoginError):
            kind = TransientError if self._identity in _have_answered else Error
            ours = kind(str(ours))
        if isinstance(ours, ExpiredLogin) or not isinstance(ours, TransientError | MissingObject):
            # The next try then takes up credentials that were mended or renewed meanwhile.
            _clients.clear()
            self._connected = (0, None)
        return type(ours)(f"{self.place(key)}: {ours}")
