"""An object store that is reached through an fsspec file system."""

from abc import abstractmethod
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from shardmill.base.errors import Error, TransientError
from shardmill.storage.bucket import ABSENT_FOLDER, Bucket, LoginError, may_pass
from shardmill.storage.interface import MissingObject, ObjectInfo

Details = dict[str, Any]

_DELETES_AT_ONCE = 16


class FsspecBucket(Bucket):
    """The client is the file system, with its own retries and its cache of listings turned off."""

    SERVICE: ClassVar[str]
    ACCESS_REMEDY: ClassVar[str]

    @abstractmethod
    def status_of(self, error: Exception) -> int | None:
        """The HTTP status that an error stands for: 0 for a broken connection, None if neither."""

    @abstractmethod
    def version_of(self, details: Details) -> str: ...

    @abstractmethod
    def encoding_of(self, details: Details) -> str | None: ...

    def describe(self, key: str) -> Details:
        """One object's details. Raises FileNotFoundError if it is absent."""
        return self.connect().info(self._path(key))

    def find(self, folder: str) -> dict[str, Details]:
        """By whole path. Raises FileNotFoundError only if the bucket is absent."""
        return self.connect().find(self._path(folder), detail=True)

    def explain(self, error: Exception) -> Error | None:
        if isinstance(error, FileNotFoundError):
            if self._lacks_bucket():
                return Error(
                    f"{self.SERVICE} has no such bucket or container, or it is not public. Check "
                    "its name, the endpoint and the credentials."
                )
            return MissingObject(f"{self.SERVICE} answered 404.")
        if (status := self.status_of(error)) is None:
            return None
        if status == 0 and "CERTIFICATE_VERIFY_FAILED" in str(error):
            return Error("the server's certificate is not trusted. Set SSL_CERT_FILE to its CA's.")
        if status == 0:
            return TransientError(
                f"the connection to {self.SERVICE} failed ({type(error).__name__}). "
                "Check the network and the endpoint."
            )
        if status in (401, 403):
            kind = LoginError if status == 401 else Error
            return kind(f"there is no access to {self.SERVICE} ({status}). {self.ACCESS_REMEDY}")
        answer = f"{self.SERVICE} answered {status}."
        return TransientError(answer) if may_pass(status) else Error(f"{answer} Check the address.")

    def stat(self, key: str) -> ObjectInfo:
        with self.translating(key):
            details = self.describe(key)
            if details["type"] != "file":
                raise FileNotFoundError
        if (encoding := self.encoding_of(details)) in ("gzip", "deflate", "br", "zstd"):
            # The libraries unpack such an object, so its size and its ranges would be wrong.
            raise Error(
                f"{self.place(key)} is stored with Content-Encoding {encoding}, so it cannot be "
                "read by range. Upload it again without that, under a name such as a.csv.gz."
            )
        return ObjectInfo(details["size"], self.version_of(details))

    def list(self, folder: str) -> dict[str, ObjectInfo]:
        with self.translating(folder):
            found = self.find(folder)
        return {
            path.removeprefix(self._path("")): ObjectInfo(details["size"], self.version_of(details))
            for path, details in found.items()
            if path.startswith(self._path(folder))
        }

    def read(self, key: str, offset: int = 0, size: int | None = None) -> bytes:
        if size == 0:
            return b""
        end = None if size is None else offset + size
        with self.translating(key):
            try:
                return self.connect().cat_file(self._path(key), start=offset or None, end=end)
            except Exception as error:
                if self.status_of(error) != 416:  # the object ends before the range
                    raise
        return b""

    def write(self, key: str, source: Path) -> None:
        with self.translating(key):
            self.connect().put_file(str(source), self._path(key))

    def write_new(self, key: str, content: bytes) -> None:
        with self.translating(key):
            self.connect().pipe_file(self._path(key), content, mode="create")

    def delete(self, keys: Collection[str]) -> None:
        def delete_one(key: str) -> None:
            with suppress(MissingObject), self.translating(key):
                self.connect().rm_file(self._path(key))

        with ThreadPoolExecutor(_DELETES_AT_ONCE) as pool:
            [*pool.map(delete_one, keys)]

    def _path(self, key: str) -> str:
        return f"{self.name}/{self.prefix}{key}"

    def _lacks_bucket(self) -> bool:
        """fsspec raises the same error for an absent bucket as for an absent object."""
        try:
            self.find(ABSENT_FOLDER)
        except Exception as error:  # credentials that may read need not be allowed to list
            return isinstance(error, FileNotFoundError)
        return False
