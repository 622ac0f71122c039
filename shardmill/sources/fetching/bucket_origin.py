"""Files in S3 buckets."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from shardmill.params.addresses import file_name, is_hidden, reveal, split_glob
from shardmill.params.entry import Entry
from shardmill.sources.fetching.origin import CHUNK_BYTES, Body, Stamp
from shardmill.storage import s3

_making_client = threading.Lock()


def _client(entry: Entry) -> Any:
    settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    with _making_client:
        return _cached_client(entry.endpoint_url, entry.anonymous, settings, os.getpid())


@lru_cache(maxsize=8)
def _cached_client(endpoint_url: str | None, anonymous: bool, *_also_keyed_by: object) -> Any:
    return s3.client(endpoint_url, anonymous=anonymous)


class BucketFile:
    def __init__(self, address: str, entry: Entry) -> None:
        self.address = address
        bucket, key = s3.split_url(reveal(address))
        self._object = {"Bucket": bucket, "Key": key}
        self._client = _client(entry)

    def stamp(self, known_etag: str | None = None) -> Stamp:
        with s3.translating(self.address):
            head = self._client.head_object(**self._object)
        return _stamp(head["ContentLength"], head)

    def was_overwritten(self, stamp: Stamp) -> bool:
        return False  # S3 replaces an object whole

    @contextmanager
    def open(self, span: tuple[int, int] | None = None) -> Iterator[Body]:
        with s3.translating(self.address):
            answer = self._get(span)
        with closing(answer["Body"]):
            chunks = self._chunks(answer["Body"])
            if span and (extent := answer.get("ContentRange")):
                yield Body(_stamp(int(extent.rpartition("/")[2]), answer), chunks, span[0])
            else:
                yield Body(_stamp(answer["ContentLength"], answer), chunks)

    def _get(self, span: tuple[int, int] | None) -> dict[str, Any]:
        if span:
            try:
                extent = f"bytes={span[0]}-{span[1] - 1}"
                return self._client.get_object(**self._object, Range=extent)
            except self._client.exceptions.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] != 416:  # an empty file
                    raise
        return self._client.get_object(**self._object)

    def _chunks(self, stream: Any) -> Iterator[bytes]:
        with s3.translating(self.address):
            yield from stream.iter_chunks(CHUNK_BYTES)


def _stamp(size: int, fields: dict[str, Any]) -> Stamp:
    return Stamp(size, fields.get("ETag"), "ETag" in fields)


def list_objects(address: str, entry: Entry) -> list[tuple[str, str, Stamp]]:
    """The name, address and stamp of an object, or of those under a prefix or glob."""
    url = reveal(address)
    base, pattern = split_glob(url)
    bucket, prefix = s3.split_url(base)
    if not pattern and prefix and not prefix.endswith("/"):
        # Asking for the object first needs no permission to list the bucket.
        try:
            return [(file_name(url), address, BucketFile(address, entry).stamp())]
        except s3.NotFound:
            prefix += "/"
    shown = f"{address}/" if address.startswith("$") else f"s3://{bucket}/{prefix}"
    found = []
    with s3.translating(address):
        pages = _client(entry).get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=bucket, Prefix=prefix):
            for item in page.get("Contents", ()):
                name = item["Key"][len(prefix) :]
                parts = name.split("/")
                is_folder = not parts[-1] or name.endswith("_$folder$")
                if is_folder or any(is_hidden(part) and part.strip(".") for part in parts):
                    continue
                if not pattern or name == pattern or _matches(parts, pattern.split("/")):
                    found.append((name, shown + name, _stamp(item["Size"], item)))
    return found


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """As for local globs, `**` spans folders, and a folder that matches gives all its files."""
    if not pattern or pattern == [""]:
        return bool(parts) or not pattern
    if pattern[0] == "**":
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts)))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
