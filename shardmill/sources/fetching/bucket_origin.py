"""Files in object stores."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager

from shardmill.base.errors import Error, TransientError
from shardmill.params.addresses import file_name, is_hidden, reveal, split_glob
from shardmill.params.entry import Entry
from shardmill.readers.layouts.kinds import (
    TABLE_LOG,
    is_table_log,
    split_partitions,
    table_logs_above,
)
from shardmill.sources.fetching.remote_file import Body, Stamp
from shardmill.sources.listing import globs
from shardmill.storage.bucket import open_bucket
from shardmill.storage.interface import MissingObject, ObjectInfo, Storage


class BucketFile:
    """A RemoteFile in S3, GCS or Azure."""

    def __init__(self, address: str, entry: Entry) -> None:
        self.address = address
        self._bucket, self._key = _locate(reveal(address), address, entry)

    def stamp(self, known_etag: str | None = None) -> Stamp:
        return _stamp(self._bucket.stat(self._key))

    def was_overwritten(self, stamp: Stamp) -> bool:
        return False  # each answer is of one version

    @contextmanager
    def open(self, span: tuple[int, int] | None = None) -> Iterator[Body]:
        start, size = (span[0], span[1] - span[0]) if span else (0, None)
        with self._bucket.open(self._key, start, size) as answer:
            yield Body(_stamp(answer.info), answer.chunks, answer.start)


def _locate(url: str, shown: str, entry: Entry) -> tuple[Storage, str]:
    """The bucket that holds `url`, and the key in it."""
    settings = {"allow_anonymous_login": str(entry.anonymous)}
    if entry.endpoint_url:
        settings["endpointurl"] = entry.endpoint_url
    if entry.requester_pays:
        settings["requester_pays"] = str(entry.requester_pays).lower()
    scheme, _, name, key = (*url.split("/", 3), "")[:4]
    return open_bucket(f"{scheme}//{name}", settings, shown), key


def _stamp(info: ObjectInfo) -> Stamp:
    return Stamp(info.size, info.version, info.version is not None)


def _table_log(bucket: Storage, table: str) -> dict[str, ObjectInfo]:
    """The objects of the Delta log in a folder above the source, if there is one to be seen."""
    try:
        return bucket.list(f"{table}{TABLE_LOG}/")
    except TransientError:
        raise
    except Error:
        return {}  # credentials may reach no further than the source


def list_objects(address: str, entry: Entry) -> list[tuple[str, str, Stamp]]:
    """The name, address and stamp of an object, or of those under a prefix or glob."""
    url = reveal(address)
    base, pattern = split_glob(url)
    bucket, prefix = _locate(base, address, entry)
    if not pattern and prefix and not prefix.endswith("/"):
        # Asking for the object first needs no permission to list the bucket.
        try:
            return [(file_name(url), address, _stamp(bucket.stat(prefix)))]
        except MissingObject:
            prefix += "/"
    objects = bucket.list(prefix)
    table, partition = split_partitions(prefix)
    if partition and (log := _table_log(bucket, table)):
        if address.startswith("$"):  # the lock could not name the log by this variable
            raise Error(
                f"{address} is a partition of a Delta table, whose log lies above it. Give the "
                "table's top, and choose the partition with rows.where."
            )
        prefix, pattern = table, f"{glob.escape(partition)}/{pattern or '**'}"
        objects |= log
    shown = f"{address}/" if address.startswith("$") else f"{bucket.url}/{prefix}"
    found, passed = [], []
    for key, info in objects.items():
        name = key[len(prefix) :]
        parts = name.split("/")
        is_folder = not parts[-1] or name.endswith("_$folder$")
        if is_folder or any(is_hidden(part) and part.strip(".") for part in parts):
            continue
        if not pattern or name == pattern or globs.matches(pattern.split("/"), parts):
            found.append((name, shown + name, _stamp(info)))
        elif is_table_log(name):
            passed.append((name, shown + name, _stamp(info)))
    logs = tuple(f"{log}/" for log in table_logs_above(name for name, _, _ in found if passed))
    return found + [item for item in passed if item[0].startswith(logs)]
