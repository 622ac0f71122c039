"""Hashing the download stage's deps as DVC would, from the MD5s that pinning has just found.

DVC asks its database about each file of a folder, which for many small ones takes far longer.
"""

import os
from collections.abc import Callable
from typing import Any

from dvc.ignore import DvcIgnore
from dvc_data.hashfile.hash import hash_file

from shardmill.formats.dvc_files import LISTING_SUFFIX, encode_listing, md5_of
from shardmill.pipeline.outs import StoredOut

# Gives the MD5 of the file at a path, if it is known for that status.
KnownMd5 = Callable[[str, os.stat_result], str | None]


def measure(dep: Any, known: KnownMd5) -> StoredOut | None:
    """What dvc.lock would say of a local file or folder. None leaves any other dep to DVC."""
    if dep.fs.protocol != "local" or dep.hash_name != "md5":
        return None

    def hashed(path: str) -> tuple[str, int]:
        status = os.stat(path)
        md5 = known(path, status) or hash_file(path, dep.fs, "md5", dep.repo.state)[1].value
        return str(md5), status.st_size

    try:
        if dep.isfile():
            return StoredOut(*hashed(dep.fs_path), None)
        return _measure_folder(dep, hashed) if dep.isdir() else None
    except OSError:
        return None  # DVC says what is wrong


def _measure_folder(dep: Any, hashed: Callable[[str], tuple[str, int]]) -> StoredOut | None:
    md5s, total, start = {}, 0, len(dep.fs_path) + 1
    for folder, _, names in dep.dvcignore.walk(dep.fs, dep.fs_path):
        if DvcIgnore.DVCIGNORE_FILE in names:
            return None
        for name in names:
            path = f"{folder}/{name}"
            md5s[path[start:]], size = hashed(path)
            total += size
    return StoredOut(md5_of(encode_listing(md5s)) + LISTING_SUFFIX, total, len(md5s))
