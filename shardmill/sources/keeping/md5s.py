"""Pins are SHA-256 and DVC names files by MD5. One pass gives both, and this keeps the pairs."""

import re
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shardmill.base.disk import write_bytes

_LINE = re.compile(rb"((sha256:[0-9a-f]{64}) ([0-9a-f]{32})) ([0-9a-f]{8})\n")
_SPARE_LINES = 1000


@dataclass(frozen=True)
class Md5Journal:
    """A line for each content. It only saves hashing, so a line that is damaged is passed over."""

    path: str

    def add(self, digest: str, md5: str) -> None:
        with open(self.path, "ab", buffering=0) as file:
            file.write(_line(digest, md5))

    def read(self, digests: Collection[str]) -> dict[str, str]:
        """The MD5s of those that it has. Once most lines are of other contents, they go."""
        whole = self.read_all()
        known = {digest: whole[digest] for digest in digests if digest in whole}
        if len(whole) > 2 * len(known) + _SPARE_LINES:
            write_bytes(Path(self.path), b"".join(_line(*pair) for pair in known.items()))
        return known

    def read_all(self) -> dict[str, str]:
        lines = []
        with suppress(FileNotFoundError):
            lines = _LINE.findall(Path(self.path).read_bytes())
        return {
            digest.decode(): md5.decode()
            for pair, digest, md5, crc in lines
            if zlib.crc32(pair) == int(crc, 16)
        }


def _line(digest: str, md5: str) -> bytes:
    pair = f"{digest} {md5}".encode()
    return b"%s %08x\n" % (pair, zlib.crc32(pair))
