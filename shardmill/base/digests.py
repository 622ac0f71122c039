"""Digests, written as `algorithm:hex`. Pins are SHA-256; a user may declare others."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

READ_BYTES = 1 << 20
EITHER = " or "  # joins the digests of a preset's file that is published in several forms
_GIT_BLOB = "git-blob-"
_HEX_LENGTHS = {"sha256": 64, "sha512": 128, "sha1": 40, "md5": 32}


def parse_digest(text: object) -> str:
    """The usual spelling of a declared digest. Bare hex is recognised by its length."""
    algorithm, _, digits = str(text).strip().lower().rpartition(":")
    digits = digits.strip()
    for known, length in _HEX_LENGTHS.items():
        if algorithm.replace("-", "") in ("", known) and re.fullmatch(
            f"[0-9a-f]{{{length}}}", digits
        ):
            return f"{known}:{digits}"
    raise ValueError(
        "this is not a digest. Write sha256: and 64 hex digits (or sha512:, sha1:, md5:)."
    )


def algorithm_of(digest: str) -> str:
    return digest.partition(":")[0]


def git_blob_digest(size: int, blob_id: str) -> str:
    """Writes a Git blob's id as a digest. Git hashes the size too, so the algorithm names it."""
    return f"{_GIT_BLOB}{size}:{blob_id}"


def _start(algorithm: str) -> Any:
    if algorithm.startswith(_GIT_BLOB):
        head = f"blob {algorithm.removeprefix(_GIT_BLOB)}\0".encode()
        return hashlib.sha1(head, usedforsecurity=False)
    return hashlib.new(algorithm, usedforsecurity=False)


class Hasher:
    """Hashes bytes with SHA-256 and the algorithms of the `expected` digests, in one pass."""

    def __init__(self, expected: Iterable[str] = (), *, with_md5: bool = False) -> None:
        names = {"sha256", *map(algorithm_of, expected), *(["md5"] if with_md5 else [])}
        self._hashes = {name: _start(name) for name in names}
        self.size = 0

    def update(self, chunk: bytes) -> None:
        self.size += len(chunk)
        for running in self._hashes.values():
            running.update(chunk)

    def digest(self, algorithm: str = "sha256") -> str:
        return f"{algorithm}:{self._hashes[algorithm].hexdigest()}"

    @property
    def md5(self) -> str:
        """The MD5 as DVC writes it, from a hasher that was made `with_md5`."""
        return self._hashes["md5"].hexdigest()

    def mismatch(self, expected: Iterable[str]) -> str | None:
        """Describes the first of the `expected` digests that the bytes do not have, if any."""
        for digest in expected:
            if (found := self.digest(algorithm_of(digest))) not in digest.split(EITHER):
                return f"expected {digest}, found {found}"
        return None


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def starts_with(path: Path | str, size: int, digest: str) -> bool:
    """Whether the file's first `size` bytes have this digest."""
    hasher = Hasher()
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(min(READ_BYTES, size - hasher.size)):
            hasher.update(chunk)
    return hasher.digest() == digest


def hash_file(path: Path | str, expected: Iterable[str] = (), *, with_md5: bool = False) -> Hasher:
    hasher = Hasher(expected, with_md5=with_md5)
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(READ_BYTES):
            hasher.update(chunk)
    return hasher
