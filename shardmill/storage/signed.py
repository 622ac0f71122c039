"""Ranges by URLs that boto3 signs once an object.

On a fast network, the CPU that a request takes is what bounds streaming. The standard library's
client takes less than urllib3, and far less than boto3.
"""

import os
import ssl
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from botocore.exceptions import BotoCoreError, ClientError
from botocore.httpsession import get_cert_path

T = TypeVar("T")
# Takes the body of an answer that holds the range.
_Receive = Callable[[HTTPResponse], T]

# boto3 renews temporary credentials at least ten minutes before they expire.
_SIGNATURE_SECONDS = 300
_REFUSALS_BEFORE_GIVING_UP = 20


class _Signed(NamedTuple):
    host: str
    target: str
    time: float


class SignedRanges:
    """A quick way to read ranges of S3 objects, by signed URLs."""

    def __init__(self, client: Any, bucket: str, authorities: str | None, timeout: float) -> None:
        self._client, self._bucket, self._timeout = client, bucket, timeout
        self._signed: dict[str, _Signed] = {}
        self._refusals = 0
        self._idle: dict[str, list[HTTPConnection]] = {}
        weakref.finalize(self, _close, self._idle)
        self._context = None
        if client.meta.endpoint_url.startswith("https:"):
            # One for all connections, as loading the authorities costs more than a handshake.
            place = authorities or os.environ.get("AWS_CA_BUNDLE") or get_cert_path(True)
            self._context = ssl.create_default_context(cafile=place)

    def get(self, key: str, offset: int, size: int) -> bytes | None:
        """Read a range.

        None for anything but a whole, plain answer. Such errors would hold the signature.
        """
        return self._range(key, offset, size, HTTPResponse.read)

    def fill(self, key: str, offset: int, places: Sequence[memoryview]) -> bool:
        """Read a range from the socket straight into the places. False where `get` gives None."""
        size = sum(map(len, places))

        def receive(response: HTTPResponse) -> bool:
            if sum(map(response.readinto, places)) != size or response.read():
                raise HTTPException("the answer is not of the range's size")
            return True

        return bool(self._range(key, offset, size, receive))

    def _range(self, key: str, offset: int, size: int, receive: _Receive[T]) -> T | None:
        if self._refusals >= _REFUSALS_BEFORE_GIVING_UP:
            return None
        try:
            signed = self._signed.get(key)
            if signed is None or time.time() - signed.time > _SIGNATURE_SECONDS:
                signed = self._signed[key] = self._sign(key)
            status, content = self._ask(signed, f"bytes={offset}-{offset + size - 1}", receive)
            if content is not None:
                self._refusals = 0
                return content
            # An outage or an absent object says nothing against signed URLs.
            self._refusals += status <= 403
        except (BotoCoreError, ClientError, HTTPException, OSError, RuntimeError):
            pass  # the last is botocore's error for a renewal that gave expired credentials
        self._signed.pop(key, None)
        return None

    def _ask(self, signed: _Signed, extent: str, receive: _Receive[T]) -> tuple[int, T | None]:
        """Asks on an idle connection or, if the server has closed that, on a new one."""
        idle = self._idle.setdefault(signed.host, [])
        with suppress(IndexError, ConnectionError, ssl.SSLError):
            return _request(idle.pop(), signed.target, extent, receive, idle)
        return _request(self._connection(signed.host), signed.target, extent, receive, idle)

    def _connection(self, host: str) -> HTTPConnection:
        if self._context:
            return HTTPSConnection(host, timeout=self._timeout, context=self._context)
        return HTTPConnection(host, timeout=self._timeout)

    def _sign(self, key: str) -> _Signed:
        place = {"Bucket": self._bucket, "Key": key}
        parts = urlsplit(self._client.generate_presigned_url("get_object", place))
        return _Signed(parts.netloc, f"{parts.path}?{parts.query}".removesuffix("?"), time.time())


def _request(
    connection: HTTPConnection,
    target: str,
    extent: str,
    receive: _Receive[T],
    idle: list[HTTPConnection],
) -> tuple[int, T | None]:
    """Returns a request's status and, if it gave the range, what `receive` made of that.

    The connection then joins those that are `idle`, or else is closed.
    """
    content = None
    try:
        connection.request("GET", target, headers={"Range": extent})
        with connection.getresponse() as response:
            if response.status == 206:
                content = receive(response)
            return response.status, content
    finally:
        if content is None:
            connection.close()
        else:
            idle.append(connection)


def _close(idle: dict[str, list[HTTPConnection]]) -> None:
    for connections in idle.values():
        for connection in connections:
            connection.close()
