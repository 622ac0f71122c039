"""An S3 remote's requests, through boto3."""

import base64
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from botocore.credentials import SharedCredentialProvider
from botocore.exceptions import ClientError
from botocore.utils import get_environ_proxies

from shardmill.base.errors import Error
from shardmill.storage import s3
from shardmill.storage.remotes import MissingObject
from shardmill.storage.retry import with_retries
from shardmill.storage.signed import SignedRanges

_TIMEOUT_SECONDS = 30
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
        self._ranges: SignedRanges | None = None
        self._refusals = 0
        is_proxied = bool(get_environ_proxies(self._client.meta.endpoint_url).keys() - {"no"})
        if not (self._encryption or is_proxied or verify is False):
            with suppress(OSError):  # boto3 will say what is wrong with the authorities' file
                self._ranges = SignedRanges(self._client, self._name, verify or None, seconds)

    def read(self, key: str, offset: int, size: int | None) -> bytes:
        """One attempt. The whole object if `size` is None."""
        if size is None:
            return self._get(key, {})
        wanted = f"bytes={offset}-{offset + size - 1}"
        ranges = self._ranges if self._refusals < _REFUSALS_BEFORE_GIVING_UP else None
        if ranges and (content := ranges.get(self._prefix + key, wanted)) is not None:
            self._refusals = 0
            return content
        # boto3 deals with a redirect, an error or a bucket that allows no signed URLs.
        content = self._get(key, {"Range": wanted}, slice(offset, offset + size))
        self._refusals += 1
        return content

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


def _certificates(settings: Mapping[str, str]) -> Literal[False] | str | None:
    value = settings.get("ssl_verify", "true")
    if value.lower() == "false":
        return False
    return None if value.lower() == "true" else value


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
