"""Storage on S3, through boto3."""

import base64
import hashlib
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import boto3
import botocore.session
import urllib3
from botocore import UNSIGNED
from botocore import exceptions as boto
from botocore.config import Config
from botocore.utils import get_environ_proxies
from s3transfer.exceptions import RetriesExceededError
from s3transfer.manager import TransferConfig, TransferManager

from shardmill.base.disk import replacing
from shardmill.base.errors import Error, TransientError
from shardmill.storage.bucket import Bucket, ExpiredLogin, LoginError, may_pass
from shardmill.storage.interface import Answer, MissingObject, ObjectInfo, spread
from shardmill.storage.signed import SignedRanges

_CHUNK_BYTES = 1 << 18
_MAX_PUT_BYTES = 1_000_000_000  # a larger file goes in parts, and then its MD5 is not checked
_IN_PARTS = TransferConfig(multipart_threshold=32 << 20, multipart_chunksize=32 << 20)
_PASSING_CODES = {
    "BadDigest", "ConditionalRequestConflict", "InternalError", "OperationAborted",
    "RequestTimeout", "ServiceUnavailable", "SlowDown", "Throttling", "ThrottlingException",
}  # fmt: skip
_EXPIRED_CODES = {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"}
_LOGIN_CALLS = ("AssumeRole", "GetRoleCredentials", "CreateToken")
_BROKEN = (boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError)
_KEYS = ("access_key_id", "secret_access_key", "session_token")
_FILES = {
    "credentialpath": ("credentials_file", "AWS_SHARED_CREDENTIALS_FILE"),
    "configpath": ("config_file", "AWS_CONFIG_FILE"),
}
_ON_UPLOAD = {
    "sse": "ServerSideEncryption",
    "sse_kms_key_id": "SSEKMSKeyId",
    "acl": "ACL",
    "grant_read": "GrantRead",
    "grant_read_acp": "GrantReadACP",
    "grant_write_acp": "GrantWriteACP",
    "grant_full_control": "GrantFullControl",
}


class _Client(NamedTuple):
    api: Any
    ranges: SignedRanges | None
    lacks_credentials: bool


class S3Bucket(Bucket):
    """A bucket on S3, or on a server that speaks its protocol."""

    _had_credentials = False

    @property
    def _is_directory_bucket(self) -> bool:
        """Those of S3 Express are signed with a session, and take no MD5."""
        return self.name.endswith("--x-s3")

    def make_client(self) -> _Client:
        settings, core = self.settings, botocore.session.Session()
        for key, (name, variable) in _FILES.items():
            if key in settings and variable not in os.environ:  # the order that DVC's push has
                core.set_config_variable(name, settings[key])
        session = boto3.Session(
            botocore_session=core,
            profile_name=settings.get("profile"),
            region_name=settings.get("region"),
            **{f"aws_{key}": settings[key] for key in _KEYS if settings.get(key)},
        )
        lacks_credentials = not self.is_anonymous and session.get_credentials() is None
        if lacks_credentials and self._had_credentials:  # they are being renewed
            raise boto.CredentialRetrievalError(provider="any source", error_msg="there are none")
        signature = None if self._is_directory_bucket else "s3v4"
        timeout = self.seconds("read_timeout", 30)
        config = Config(
            signature_version=UNSIGNED if self.is_anonymous or lacks_credentials else signature,
            connect_timeout=self.seconds("connect_timeout", 15),
            read_timeout=timeout,
            max_pool_connections=64,
            # One quick second try here; waiting longer is the job of our own retry policy.
            retries={"mode": "standard", "total_max_attempts": 2},
            # We check digests ourselves, and not every S3 server knows the newer checksums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        trusted = settings.get("ssl_verify", "true")
        verify: Any = {"true": None, "false": False}.get(trusted.lower(), trusted)
        try:
            api = session.client(
                "s3",
                endpoint_url=settings.get("endpointurl"),
                verify=verify,
                use_ssl=settings.get("use_ssl", "").lower() != "false",
                config=config,
            )
        except ValueError:
            raise Error("The S3 endpoint is not a URL. Write it as https://host:port.") from None
        if not self._is_directory_bucket:
            api.meta.events.register("before-sign.s3.DeleteObjects", _use_content_md5)
        ranges = None
        is_proxied = get_environ_proxies(api.meta.endpoint_url).keys() - {"no"}
        needs_headers = "sse_customer_key" in settings or self._payer() or self._is_directory_bucket
        if not (needs_headers or is_proxied or verify is False):
            with suppress(OSError):  # boto3 will say what is wrong with the authorities' file
                ranges = SignedRanges(api, self.name, verify, timeout)
        return _Client(api, ranges, lacks_credentials)

    def connect(self) -> _Client:
        client = super().connect()
        self._had_credentials = not client.lacks_credentials
        return client

    def explain(self, error: Exception) -> Error | None:
        if isinstance(error, boto.ClientError):
            return _refusal(error)
        if isinstance(error, boto.SSLError) and (
            "CERTIFICATE_VERIFY_FAILED" in str(error) or "[Errno 2]" in str(error)
        ):
            return Error(
                "the server's certificate is not trusted. Set AWS_CA_BUNDLE to its CA's file."
            )
        if isinstance(error, (*_BROKEN, urllib3.exceptions.HTTPError, RetriesExceededError)):
            return TransientError(
                f"the connection to S3 failed ({type(error).__name__}). "
                "Check the network and the endpoint."
            )
        if isinstance(error, RuntimeError) and "credentials are still expired" in str(error):
            return LoginError("the AWS credentials have expired, and so have the renewed ones.")
        if isinstance(error, boto.ParamValidationError):
            return Error("this is not a valid S3 address. Write it as s3://bucket/key.")
        if isinstance(error, boto.BotoCoreError):
            # The rest come from finding or renewing credentials.
            kind = Error if isinstance(error, boto.NoCredentialsError) else LoginError
            return kind(f"{error}. Check the AWS settings in the environment.")
        return None

    def stat(self, key: str) -> ObjectInfo:
        with self._asking(key) as api:
            head = api.head_object(**self._object(key))
        return ObjectInfo(head["ContentLength"], head.get("ETag"))

    def list(self, folder: str) -> dict[str, ObjectInfo]:
        with self._asking(folder) as api:
            pages = api.get_paginator("list_objects_v2").paginate(
                Bucket=self.name, Prefix=self.prefix + folder, **self._payer()
            )
            return {
                item["Key"].removeprefix(self.prefix): ObjectInfo(item["Size"], item.get("ETag"))
                for page in pages
                for item in page.get("Contents", ())
            }

    def read(self, key: str, offset: int = 0, size: int | None = None) -> bytes:
        ranges = self.connect().ranges
        if size and ranges and (content := ranges.get(self.prefix + key, offset, size)):
            self.note_answer()
            return content
        return self._read_with_boto3(key, offset, size)

    def read_into(self, key: str, offset: int, places: Sequence[memoryview]) -> None:
        ranges = self.connect().ranges
        if ranges and ranges.fill(self.prefix + key, offset, places):
            self.note_answer()
        else:
            spread(self._read_with_boto3(key, offset, sum(map(len, places))), places)

    def _read_with_boto3(self, key: str, offset: int, size: int | None) -> bytes:
        """It deals with a redirect, an error or a bucket that allows no signed URLs."""
        with self.open(key, offset, size) as answer:
            content = b"".join(answer.chunks)
        return content[offset if answer.start is None else 0 :][:size]

    @contextmanager
    def open(self, key: str, offset: int = 0, size: int | None = None) -> Iterator[Answer]:
        last = "" if size is None else offset + max(size, 1) - 1
        wanted = {"Range": f"bytes={offset}-{last}"} if offset or size is not None else {}
        with self._asking(key) as api:
            try:
                answer = api.get_object(**self._object(key), **wanted)
            except boto.ClientError as error:
                if _status(error) != 416:
                    raise
                # The object ends before the range. Only an empty one is worth asking for whole.
                answer = None if offset else api.get_object(**self._object(key))
        if answer is None:
            yield Answer(ObjectInfo(offset, None), iter(()), offset)
            return

        def chunks() -> Iterator[bytes]:
            with self.translating(key):
                yield from answer["Body"].iter_chunks(_CHUNK_BYTES)

        extent = answer.get("ContentRange")
        whole = int(extent.rpartition("/")[2]) if extent else answer["ContentLength"]
        with closing(answer["Body"]):
            yield Answer(
                ObjectInfo(whole, answer.get("ETag")), chunks(), offset if extent else None
            )

    def download(self, key: str, path: Path) -> None:
        with replacing(path) as new, new.open("wb") as file, self._asking(key) as api:
            api.download_fileobj(self.name, self.prefix + key, file, self._customer_key())

    def write(self, key: str, source: Path) -> None:
        extra = self._on_upload() | self._customer_key()
        # Given a path, the parts are sent from the file. Those of an open file are copied first.
        with self._asking(key, to_change=True) as api, TransferManager(api, _IN_PARTS) as manager:
            manager.upload(os.fspath(source), self.name, self.prefix + key, extra).result()

    def write_known(self, key: str, source: Path, md5: str) -> None:
        if source.stat().st_size > _MAX_PUT_BYTES:
            self.write(key, source)
            return
        check = {"ContentMD5": base64.b64encode(bytes.fromhex(md5)).decode()}
        if self._is_directory_bucket:
            check = {"ChecksumAlgorithm": "CRC32"}
        with source.open("rb") as file, self._asking(key, to_change=True) as api:
            api.put_object(Body=file, **check, **self._object(key), **self._on_upload())

    def write_new(self, key: str, content: bytes) -> None:
        with self._asking(key, to_change=True) as api:
            try:
                wanted = self._object(key) | self._on_upload()
                api.put_object(Body=content, IfNoneMatch="*", **wanted)
            except boto.ClientError as error:
                status = _status(error)
                if status == 412:
                    raise FileExistsError(key) from None
                if status in (400, 501):  # the plain write will tell of any other cause
                    raise NotImplementedError from None
                raise

    def _on_upload(self) -> dict[str, Any]:
        return {name: self.settings[k] for k, name in _ON_UPLOAD.items() if k in self.settings}

    def delete(self, keys: Collection[str]) -> None:
        objects = [{"Key": self.prefix + key} for key in keys]
        for start in range(0, len(objects), 1000):
            with self._asking("", to_change=True) as api:
                some = {"Objects": objects[start : start + 1000]}
                failures = api.delete_objects(Bucket=self.name, Delete=some).get("Errors", ())
            for failure in failures:
                code = failure["Code"]
                refused = f"s3://{self.name}/{failure['Key']} cannot be removed ({code})."
                if code in _PASSING_CODES:
                    raise TransientError(refused)
                raise Error(f"{refused} Use credentials that may delete objects.")

    @contextmanager
    def _asking(self, key: str, to_change: bool = False) -> Iterator[Any]:
        """A machine with no credentials may read a public bucket, but never writes unsigned."""
        client = self.connect()
        with self.translating(key):
            if to_change and client.lacks_credentials:
                raise boto.NoCredentialsError
            try:
                yield client.api
            except boto.ClientError as error:
                if error.operation_name == "HeadObject" and _status(error) == 400:
                    # That answer has no body. One to a GET names the cause, such as an expiry.
                    client.api.get_object(**self._object(key), Range="bytes=0-0")["Body"].close()
                raise

    def _object(self, key: str) -> dict[str, Any]:
        return {
            "Bucket": self.name,
            "Key": self.prefix + key,
            **self._customer_key(),
            **self._payer(),
        }

    def _payer(self) -> dict[str, str]:
        return (
            {"RequestPayer": "requester"} if self.settings.get("requester_pays") == "true" else {}
        )

    def _customer_key(self) -> dict[str, Any]:
        if "sse_customer_key" not in self.settings:
            return {}
        try:
            key = base64.b64decode(self.settings["sse_customer_key"])
        except ValueError:
            raise Error("The DVC remote's sse_customer_key is not base64. Set it again.") from None
        algorithm = self.settings.get("sse_customer_algorithm", "AES256")
        return {"SSECustomerKey": key, "SSECustomerAlgorithm": algorithm}


def _use_content_md5(request: Any, **_: object) -> None:
    """A bulk delete must carry a checksum, and MD5 is the one that every S3 server knows."""
    for name in [name for name in request.headers if "checksum" in name.lower()]:
        del request.headers[name]
    del request.headers["Content-MD5"]
    digest = hashlib.md5(request.body, usedforsecurity=False).digest()
    request.headers["Content-MD5"] = base64.b64encode(digest).decode()


def _status(error: boto.ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def _refusal(error: boto.ClientError) -> Error:
    status, code = _status(error), error.response.get("Error", {}).get("Code", "")
    if code in _EXPIRED_CODES:
        return ExpiredLogin(f"the AWS credentials have expired ({code}). Renew them.")
    answer = f"S3 answered {status}" + (f" {code}." if code != str(status) else ".")
    if may_pass(status) or code in _PASSING_CODES:
        return TransientError(answer)
    if error.operation_name.startswith(_LOGIN_CALLS):
        return LoginError(f"AWS refused the login ({code}). Check the profile and its role.")
    if code == "NoSuchBucket":
        return Error(f"{answer} Check the bucket's name and the endpoint.")
    if status == 404:
        return MissingObject(answer)
    if status in (401, 403):
        return Error(
            f"{answer} Either the AWS credentials are missing or lack access, or the object does "
            "not exist: without s3:ListBucket, S3 gives the same answer to both. For a public "
            "bucket, ask for anonymous access. For a source in a Requester Pays bucket, set "
            "`requester_pays: true`."
        )
    return Error(f"{answer} Check the address, the region and the endpoint.")
