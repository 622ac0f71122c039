"""Ranges by URLs that boto3 signs once an object.

A 256 kB range costs about 0.5 ms of CPU this way and 1.7 ms through boto3, and on a fast network
that cost is what bounds streaming.
"""

import os
import ssl
import time
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import urllib3
from botocore.exceptions import BotoCoreError, ClientError
from botocore.httpsession import get_cert_path

_KEPT_CONNECTIONS = 64
# boto3 renews temporary credentials at least ten minutes before they expire.
_SIGNATURE_SECONDS = 300
_REFUSALS_BEFORE_GIVING_UP = 20


class _Signed(NamedTuple):
    pool: urllib3.HTTPConnectionPool
    target: str
    time: float


class SignedRanges:
    """A quick way to read ranges of S3 objects, by signed URLs."""

    def __init__(self, client: Any, bucket: str, authorities: str | None, timeout: float) -> None:
        self._client, self._bucket = client, bucket
        self._signed: dict[str, _Signed] = {}
        self._refusals = 0
        context = None
        if client.meta.endpoint_url.startswith("https:"):
            # One for all connections, as loading the authorities costs more than a handshake.
            place = authorities or os.environ.get("AWS_CA_BUNDLE") or get_cert_path(True)
            context = ssl.create_default_context(cafile=place)
        self._pools = urllib3.PoolManager(
            maxsize=_KEPT_CONNECTIONS, timeout=timeout, retries=False, ssl_context=context
        )

    def get(self, key: str, offset: int, size: int) -> bytes | None:
        """Read a range.

        None for anything but a whole, plain answer. Such errors would hold the signature.
        """
        if self._refusals >= _REFUSALS_BEFORE_GIVING_UP:
            return None
        try:
            signed = self._signed.get(key)
            if signed is None or time.time() - signed.time > _SIGNATURE_SECONDS:
                signed = self._signed[key] = self._sign(key)
            response = signed.pool.urlopen(
                "GET",
                signed.target,
                headers={"Range": f"bytes={offset}-{offset + size - 1}"},
                redirect=False,
                assert_same_host=False,
                preload_content=False,
                decode_content=False,
            )
            try:
                if response.status == 206:
                    self._refusals = 0
                    return response.read()
                # An outage or an absent object says nothing against signed URLs.
                self._refusals += response.status <= 403
                response.close()
            finally:
                response.release_conn()
        except (BotoCoreError, ClientError, urllib3.exceptions.HTTPError, OSError, RuntimeError):
            pass  # the last is botocore's error for a renewal that gave expired credentials
        self._signed.pop(key, None)
        return None

    def _sign(self, key: str) -> _Signed:
        place = {"Bucket": self._bucket, "Key": key}
        url = self._client.generate_presigned_url("get_object", place)
        parts = urlsplit(url)
        pool = self._pools.connection_from_url(f"{parts.scheme}://{parts.netloc}")
        return _Signed(pool, f"{parts.path}?{parts.query}".removesuffix("?"), time.time())
