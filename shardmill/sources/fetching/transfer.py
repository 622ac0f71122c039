"""Bringing one file from one server, so that the result is never the wrong bytes."""

import os
import zlib
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from shardmill.base.digests import READ_BYTES, Hasher, starts_with
from shardmill.base.disk import require_space
from shardmill.base.errors import Error, TransientError
from shardmill.jobs.progress import progress
from shardmill.sources.fetching import partial
from shardmill.sources.fetching.ranges import RangeFiller, RangesUnusable
from shardmill.sources.fetching.remote_file import Body, RemoteFile, Stamp
from shardmill.sources.keeping.downloads import Content
from shardmill.sources.keeping.impostors import refuse_impostor
from shardmill.sources.listing.needed import NeededFile

_CODECS = {"gzip": "gzip", "x-gzip": "gzip", "deflate": "gzip", "br": "brotli", "zstd": "zstd"}


@dataclass(frozen=True)
class _Received:
    hasher: Hasher
    stamp: Stamp
    has_end: bool = True


def transfer(remote: RemoteFile, file: NeededFile, path: Path) -> Content:
    """Fill `path`, going on from what an earlier attempt left there."""
    received = _receive(remote, file, path)
    first, first_size = received.hasher.digest(), received.hasher.size
    if _is_in_doubt(remote, file, received):
        # A second copy tells damage on the way from a file that really is different.
        with remote.open() as body:
            received = _receive_whole(remote, body, file, path)
        if file.grows and received.has_end and starts_with(path, first_size, first):
            first = received.hasher.digest()
    mismatch = received.hasher.mismatch(file.expected)
    if received.hasher.digest() != first and (mismatch or not file.expected):
        partial.discard(path)
        raise TransientError(
            f"{remote.address}: two downloads gave different bytes"
            f"{f' ({mismatch})' if mismatch else ''}. The file is changing, or the "
            "connection damages it."
        )
    if mismatch:
        partial.discard(path)
        raise Error(f"{remote.address}: {file.name} {explain_mismatch(file, mismatch)}")
    if not file.pin:
        try:
            refuse_impostor(file, path, remote.address)  # here, so that a mirror gets its turn
        except Error:
            partial.discard(path)
            raise
    hasher = received.hasher
    return Content(hasher.digest(), hasher.size, received.stamp.lasting_version, hasher.md5)


def _is_in_doubt(remote: RemoteFile, file: NeededFile, received: _Received) -> bool:
    """Whether the bytes may have been cut short, overwritten or damaged on the way."""
    if not file.expected:
        return not received.has_end or remote.was_overwritten(received.stamp)
    is_another_file = file.pin and received.stamp.size not in (None, file.pin.size)
    return bool(received.hasher.mismatch(file.expected)) and not is_another_file


def explain_mismatch(file: NeededFile, mismatch: str) -> str:
    if file.declared:
        return (
            f"does not match its checksum: {mismatch}. The download was discarded. The file has "
            "changed on the server, or the checksum in params.yaml is wrong."
        )
    if not file.pin:
        return f"does not match the Hub's digest: {mismatch}. Check any proxy and HF_ENDPOINT."
    return (
        f"has changed since it was pinned: {mismatch}. The download was discarded. Run `dvc pull` "
        "to build the pinned content (with a dropped column, that needs "
        "gates.allow_pushing_dropped), or `shardmill refresh` to take the new."
    )


def _receive(remote: RemoteFile, file: NeededFile, path: Path) -> _Received:
    # When resuming, one byte is enough to learn whether the file is still the same.
    is_resuming = partial.journal_of(path).exists()
    with remote.open((0, 1 if is_resuming else partial.PART_BYTES)) as body:
        if body.start is None:
            return _receive_whole(remote, body, file, path)
        if body.stamp.is_strong or file.expected:
            with suppress(RangesUnusable):
                return _receive_ranges(remote, body, file, path, is_resuming)
        elif not is_resuming and (body.stamp.size or 0) <= partial.PART_BYTES:
            with suppress(TransientError):
                return _receive_whole(remote, body, file, path)
    # Parts of different versions could not be told apart, so it has to be one answer.
    with remote.open() as body:
        return _receive_whole(remote, body, file, path)


def _receive_ranges(
    remote: RemoteFile, body: Body, file: NeededFile, path: Path, is_resuming: bool
) -> _Received:
    size, hasher = body.stamp.size or 0, Hasher(file.expected, with_md5=True)
    require_space(path.parent, size - partial.bytes_present(path), f"downloading {remote.address}")
    # With a digest to check in the end, a mirror can finish what another server began.
    identity = file.expected[0] if file.expected else f"{remote.address} {body.stamp.version}"
    with (
        closing(partial.PartialFile(path, size, identity)) as target,
        progress(file.name, size - target.done, "B") as advance,
    ):
        if is_resuming:
            next(body.chunks, None)  # which frees its connection
        RangeFiller(remote, body.stamp, target, advance).fill(None if is_resuming else body, hasher)
    return _Received(hasher, body.stamp)


def _receive_whole(remote: RemoteFile, body: Body, file: NeededFile, path: Path) -> _Received:
    partial.discard(path)
    size, hasher = body.stamp.size, Hasher(file.expected, with_md5=True)
    require_space(path.parent, size or 0, f"downloading {remote.address}")
    try:
        with path.open("wb") as target, progress(file.name, size or 0, "B") as advance:
            for chunk in body.chunks:
                target.write(chunk)
                hasher.update(chunk)
                advance(len(chunk))
        if size is not None and hasher.size != size:
            raise TransientError(f"{remote.address}: got {hasher.size:,} of {size:,} bytes.")
        if body.encoding and not _is_mislabelled(file, body.encoding, path):
            hasher = _decode(remote, body.encoding, path, Hasher(file.expected, with_md5=True))
    except BaseException:
        partial.discard(path)
        raise
    return _Received(hasher, body.stamp, body.has_end)


def _is_mislabelled(file: NeededFile, encoding: str, path: Path) -> bool:
    """Whether the server called a .gz file's own compression an encoding, as some do."""
    if not (encoding.endswith("gzip") and file.name.lower().endswith((".gz", ".tgz"))):
        return False
    with path.open("rb") as stream, suppress(zlib.error):
        return zlib.decompressobj(wbits=31).decompress(stream.read(READ_BYTES), 2) != b"\x1f\x8b"
    return False


def _decode(remote: RemoteFile, encoding: str, path: Path, hasher: Hasher) -> Hasher:
    """Undo the Content-Encoding of the file at `path`, and hash the result."""
    import pyarrow as pa

    if encoding not in _CODECS:
        raise Error(
            f"{remote.address}: the server sent it in the unknown encoding {encoding!r}. "
            "Download it another way and name the local file."
        )
    with pa.CompressedInputStream(pa.OSFile(os.fspath(path)), _CODECS[encoding]) as stream:
        path.unlink()  # the open stream keeps it, and a kill then leaves no second file
        with path.open("wb") as file:
            while True:
                try:
                    chunk = stream.read(READ_BYTES)
                except (OSError, pa.ArrowException):
                    raise TransientError(
                        f"{remote.address}: the {encoding} stream is cut short or damaged."
                    ) from None
                if not chunk:
                    return hasher
                file.write(chunk)
                hasher.update(chunk)
