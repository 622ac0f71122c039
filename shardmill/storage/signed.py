"""Ranges by URLs that boto3 signs once an object, which spares most of a request's CPU time."""

import os
import ssl
import time
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import urllib3
from botocore.exceptions import BotoCoreError, ClientError
from botocore.httpsession import get_cert_path

_KEPT_CONNECTIONS = 32
# boto3 renews temporary credentials at least ten minutes before they expire.
_SIGNATURE_SECONDS = 300


class _Signed(NamedTuple):
    pool: urllib3.HTTPConnectionPool
    target: str
    time: float


class SignedRanges:
    def __init__(self, client: Any, bucket: str, authorities: str | None, timeout: float) -> None:
        self._client, self._bucket = client, bucket
        self._signed: dict[str, _Signed] = {}
        context = None
        if client.meta.endpoint_url.startswith("https:"):
            # One for all connections, as loading the authorities costs more than a handshake.
            place = authorities or os.environ.get("AWS_CA_BUNDLE") or get_cert_path(True)
            context = ssl.create_default_context(cafile=place)
        self._pools = urllib3.PoolManager(
            maxsize=_KEPT_CONNECTIONS, timeout=timeout, retries=False, ssl_context=context
        )

    def get(self, key: str, wanted: str) -> bytes | None:
        """None for anything but a whole, plain answer. Such errors would hold the signature."""
        try:
            signed = self._signed.get(key)
            if signed is None or time.time() - signed.time > _SIGNATURE_SECONDS:
                signed = self._signed[key] = self._sign(key)
            response = signed.pool.urlopen(
                "GET",
                signed.target,
                headers={"Range": wanted},
                redirect=False,
                assert_same_host=False,
                preload_content=False,
                decode_content=False,
            )
            try:
                if response.status == 206:
                    return response.read()
                response.close()
            finally:
                response.release_conn()
        except (BotoCoreError, ClientError, urllib3.exceptions.HTTPError, OSError):
            pass
        self._signed.pop(key, None)
        return None

    def _sign(self, key: str) -> _Signed:
        place = {"Bucket": self._bucket, "Key": key}
        url = self._client.generate_presigned_url("get_object", place)
        parts = urlsplit(url)
        pool = self._pools.connection_from_url(f"{parts.scheme}://{parts.netloc}")
        return _Signed(pool, f"{parts.path}?{parts.query}".removesuffix("?"), time.time())
