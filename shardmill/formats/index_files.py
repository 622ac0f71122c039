"""The index's two kinds of file: a column's lengths, and a generation's buckets."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.base.errors import Error
from shardmill.formats.document import require_version
from shardmill.formats.manifest import Generation, Manifest

BUCKETS = "buckets"
PAGE_ROWS = 2**15

VERSION = 1
# Kind, format version, and the width in bytes of the file's narrow unsigned integers.
_HEAD = struct.Struct("<16sII")
_LENGTHS_KIND = b"shardmill length"
_BUCKETS_KIND = b"shardmill bucket"


@dataclass(frozen=True)
class Buckets:
    """A generation's rows, counted by block and by length.

    `histograms[b, e]` counts block b's rows that are longer than edge e - 1 and fit edge e.

    `lengths` are the distinct lengths, ascending, and `counts` says how many rows have each.
    """

    edges: np.ndarray
    histograms: np.ndarray
    lengths: np.ndarray
    counts: np.ndarray


def lengths_key(column: str) -> str:
    """The key of a column's lengths in `Generation.index`."""
    return f"lengths:{column}"


def sequence_columns(manifest: Manifest) -> list[str]:
    """Returns the sequence columns that have lengths of their own."""
    return [n for n, c in manifest.columns.items() if c.type == "sequence" and not c.follows]


def sample_rates(manifest: Manifest) -> dict[str, int]:
    """Returns the columns of recordings that have lengths, each with the rate that counts them."""
    return {name: c.sample_rate for name, c in manifest.columns.items() if c.sample_rate}


def indexed_columns(manifest: Manifest) -> list[str]:
    """The columns that have a file of lengths, among them any numbers that index.length names."""
    names = [*sequence_columns(manifest), *sample_rates(manifest), *measured_columns(manifest)]
    return list(dict.fromkeys(names))


def measured_columns(manifest: Manifest) -> list[str]:
    """The columns whose greatest length is a row's. Recordings outweigh any sequence."""
    if manifest.length is not None:
        return [manifest.length]
    return list(sample_rates(manifest)) or sequence_columns(manifest)


def measures_sequences(manifest: Manifest) -> bool:
    """Whether a row's length is that of sequences, which alone can be packed."""
    return all(manifest.columns[name].type == "sequence" for name in measured_columns(manifest))


def measured_rate(manifest: Manifest) -> int | None:
    """The samples in a second, if a row's length is that of its recordings."""
    rates = {manifest.columns[name].sample_rate for name in measured_columns(manifest)}
    return rates.pop() if len(rates) == 1 else None


def write_lengths(path: Path, pieces: Iterable[np.ndarray], longest: int, seed: int) -> None:
    """Writes a column's lengths, followed by a checksum for each page of them."""
    dtype = np.min_scalar_type(longest).newbyteorder("<")
    checksums, page = [], np.zeros(0, dtype)
    with path.open("wb") as file:
        file.write(_HEAD.pack(_LENGTHS_KIND, VERSION, dtype.itemsize))
        for piece in pieces:
            file.write((narrow := piece.astype(dtype)).data)
            page = np.concatenate([page, narrow])
            while len(page) >= PAGE_ROWS:
                checksums.append(page_checksum(page[:PAGE_ROWS], seed))
                page = page[PAGE_ROWS:]
        checksums += [page_checksum(page, seed)] if len(page) else []
        file.write(np.array(checksums, "<u8").data)


def read_lengths(path: Path, name: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's length in stored order, and each page's checksum, mapped rather than read."""
    content, dtype = _open(path, name, _LENGTHS_KIND)
    end = rows * dtype.itemsize
    if len(content) != end + 8 * -(-rows // PAGE_ROWS):
        raise damaged(name)
    return content[:end].view(dtype), content[end:].view("<u8")


def lengths_seed(generation: Generation, column: str) -> int:
    """Returns the seed of the pages' checksums, which another revision's lengths then fail."""
    return xxhash.xxh3_64_intdigest(f"{generation.blocks.md5} {column}".encode())


def page_checksum(lengths: np.ndarray, seed: int) -> int:
    return xxhash.xxh3_64_intdigest(lengths.data, seed)


def write_buckets(path: Path, buckets: Buckets) -> None:
    dtype = buckets.histograms.dtype.newbyteorder("<")
    sizes = np.array([len(buckets.edges), len(buckets.lengths)])
    with path.open("wb") as file:
        file.write(_HEAD.pack(_BUCKETS_KIND, VERSION, dtype.itemsize))
        for array in (sizes, buckets.edges, buckets.lengths, buckets.counts):
            file.write(array.astype("<i8").data)
        file.write(buckets.histograms.astype(dtype, copy=False).ravel().data)


def read_buckets(path: Path, name: str, block_rows: np.ndarray) -> Buckets:
    """Reads a generation's buckets, and refuses them unless they agree with its blocks."""
    content, dtype = _open(path, name, _BUCKETS_KIND)
    if len(content) < 16:
        raise damaged(name)
    width, distinct = content[:16].view("<i8").tolist()
    end = 8 * (2 + width + 2 * distinct)
    if not 0 < width <= distinct or len(content) != end + len(block_rows) * width * dtype.itemsize:
        raise damaged(name)
    edges, lengths, counts = np.split(content[16:end].view("<i8"), [width, width + distinct])
    histograms = content[end:].view(dtype).reshape(-1, width)
    if not (
        _are_lengths(edges)
        and _are_lengths(lengths)
        and edges[-1] == lengths[-1]
        and counts.min() > 0
        and counts.sum() == block_rows.sum()
        and np.array_equal(histograms.sum(axis=1, dtype=np.int64), block_rows)
        and np.array_equal(
            histograms.sum(axis=0, dtype=np.int64),
            np.bincount(edges.searchsorted(lengths), counts, width),
        )
    ):
        raise damaged(name)
    return Buckets(edges, histograms, lengths, counts)


def damaged(name: str) -> Error:
    return Error(f"{name} is damaged (it does not describe its shards). {Manifest.REMEDY}")


def _are_lengths(values: np.ndarray) -> bool:
    return bool(values[0] >= 0 and values[-1] < 2**31 and (values[1:] > values[:-1]).all())


def _open(path: Path, name: str, kind: bytes) -> tuple[np.ndarray, np.dtype]:
    # Unlike NumPy's, Arrow's map outlives its descriptor.
    with pa.memory_map(str(path)) as file:
        content = np.frombuffer(file.read_buffer(), np.uint8)
    if len(content) < _HEAD.size:
        raise damaged(name)
    found, version, width = _HEAD.unpack_from(content.data)
    if found != kind or version < 1 or width not in (1, 2, 4):
        raise damaged(name)
    require_version(name, version, VERSION)
    return content[_HEAD.size :], np.dtype(f"<u{width}")
