"""An S3 remote's requests, through boto3."""

import base64
import os
import time
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from botocore.awsrequest import AWSPreparedRequest
from botocore.credentials import SharedCredentialProvider
from botocore.exceptions import BotoCoreError, ClientError
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies
from urllib3.exceptions import HTTPError

from shardmill import s3
from shardmill.errors import Error
from shardmill.revisions.remotes import MissingObject
from shardmill.running.retry import with_retries

_TIMEOUT_SECONDS = 30
_KEPT_CONNECTIONS = 32
# boto3 renews temporary credentials at least ten minutes before they expire.
_SIGNATURE_SECONDS = 300
_REFUSALS_BEFORE_GIVING_UP = 20


class Bucket:
    """`settings` are those of DVC's remote. Keys are relative to its URL."""

    def __init__(self, url: str, settings: Mapping[str, str]) -> None:
        self._url, self._settings = url, settings
        self._name, prefix = s3.split_url(url)
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        verify = _certificates(settings)
        timeout = settings.get("read_timeout", "")
        seconds = int(timeout) if timeout.isdigit() else _TIMEOUT_SECONDS
        with s3.translating(url):
            self._client = s3.client(
                settings.get("endpointurl"),
                anonymous=settings.get("allow_anonymous_login", "").lower() == "true",
                profile=settings.get("profile"),
                region=settings.get("region"),
                verify=verify,
                use_ssl=settings.get("use_ssl", "").lower() != "false",
                timeout=seconds,
                **_credentials(settings),
            )
        self._encryption = _customer_key(settings)
        self._direct = URLLib3Session(
            verify=os.environ.get("AWS_CA_BUNDLE", True) if verify is None else verify,
            proxies=get_environ_proxies(self._client.meta.endpoint_url),
            timeout=seconds,
            max_pool_connections=_KEPT_CONNECTIONS,
        )
        self._signed: dict[str, tuple[str, float]] = {}
        self._refusals = 0

    def read(self, key: str, offset: int, size: int | None) -> bytes:
        """One attempt. The whole object if `size` is None."""
        if size is None:
            return self._get(key, {})
        wanted = f"bytes={offset}-{offset + size - 1}"
        if not self._encryption and self._refusals < _REFUSALS_BEFORE_GIVING_UP:
            if (content := self._get_directly(key, wanted)) is not None:
                self._refusals = 0
                return content
            self._refusals += 1
        return self._get(key, {"Range": wanted}, slice(offset, offset + size))

    def sizes(self, prefix: str) -> dict[str, int]:
        def attempt() -> dict[str, int]:
            with s3.translating(self._url):
                pages = self._client.get_paginator("list_objects_v2").paginate(
                    Bucket=self._name, Prefix=self._prefix + prefix
                )
                return {
                    item["Key"].removeprefix(self._prefix): item["Size"]
                    for page in pages
                    for item in page.get("Contents", ())
                }

        return with_retries(attempt)

    def write(self, key: str, source: Path) -> None:
        names = {"sse": "ServerSideEncryption", "sse_kms_key_id": "SSEKMSKeyId", "acl": "ACL"}
        extra = {name: self._settings[k] for k, name in names.items() if k in self._settings}

        def attempt() -> None:
            with s3.translating(f"{self._url}/{key}"), source.open("rb") as file:
                self._client.upload_fileobj(
                    file, self._name, self._prefix + key, {**extra, **self._encryption}
                )

        with_retries(attempt)

    def remove(self, keys: Sequence[str]) -> None:
        objects = iter([{"Key": self._prefix + key} for key in keys])

        def attempt() -> Any:
            with s3.translating(self._url):
                return self._client.delete_objects(Bucket=self._name, Delete={"Objects": some})

        while some := list(islice(objects, 1000)):
            for failure in with_retries(attempt).get("Errors", ()):
                raise Error(
                    f"s3://{self._name}/{failure['Key']} cannot be removed ({failure['Code']}). "
                    "Use credentials that may delete objects."
                )

    def _get_directly(self, key: str, wanted: str) -> bytes | None:
        """A range by a URL that boto3 signed once, which spares most of a request's CPU time.

        Anything but a whole, plain answer gives None, and boto3 then deals with the redirect,
        the error or the bucket that allows no signed URLs.
        """
        try:
            url, signed_at = self._signed.get(key, ("", 0.0))
            if not url or time.time() - signed_at > _SIGNATURE_SECONDS:
                place = {"Bucket": self._name, "Key": self._prefix + key}
                url = self._client.generate_presigned_url("get_object", place)
                self._signed[key] = url, time.time()
            request = AWSPreparedRequest("GET", url, {"Range": wanted}, None, stream_output=True)
            response = self._direct.send(request).raw
            try:
                if response.status == 206:
                    content = response.read()
                    if str(len(content)) == response.headers.get("Content-Length"):
                        return content
                response.close()
            finally:
                response.release_conn()
        except (BotoCoreError, ClientError, HTTPError, OSError):
            pass  # never shown, as the message would hold the signature
        self._signed.pop(key, None)
        return None

    def _get(self, key: str, arguments: dict[str, str], part: slice = slice(None)) -> bytes:
        with s3.translating(f"{self._url}/{key}"):
            try:
                answer = self._client.get_object(
                    Bucket=self._name, Key=self._prefix + key, **arguments, **self._encryption
                )
            except ClientError as error:
                code = error.response.get("Error", {}).get("Code")
                if code == "InvalidRange":
                    return b""
                if code in ("NoSuchKey", "404"):
                    raise MissingObject(f"{self._url}/{key} does not exist") from None
                raise
            with answer["Body"]:
                content = answer["Body"].read()
        return content if "ContentRange" in answer else content[part]  # Range may be ignored


def _certificates(settings: Mapping[str, str]) -> bool | str | None:
    value = settings.get("ssl_verify", "true")
    return {"true": None, "false": False}.get(value.lower(), value)


def _credentials(settings: Mapping[str, str]) -> dict[str, Any]:
    names = ("access_key_id", "secret_access_key", "session_token")
    values = [settings.get(name) for name in names]
    if not any(values) and (path := settings.get("credentialpath")):
        found = SharedCredentialProvider(path, settings.get("profile")).load()
        values = [found.access_key, found.secret_key, found.token] if found else values
    return {f"aws_{name}": value for name, value in zip(names, values, strict=True) if value}


def _customer_key(settings: Mapping[str, str]) -> dict[str, Any]:
    if "sse_customer_key" not in settings:
        return {}
    try:
        key = base64.b64decode(settings["sse_customer_key"])
    except ValueError:
        raise Error("The DVC remote's sse_customer_key is not base64. Set it again.") from None
    algorithm = settings.get("sse_customer_algorithm", "AES256")
    return {"SSECustomerKey": key, "SSECustomerAlgorithm": algorithm}
