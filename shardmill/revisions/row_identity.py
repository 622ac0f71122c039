"""A row's identity: a hash by which it is known in other revisions, however it is shuffled there.

It stands for the row's key or, without one, for its source's content and its position there. Each
segment of a long row has its own. Rows share one if they share a key, or were made from one record.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardmill.compute.class_names import named, names_array
from shardmill.compute.value_bytes import as_bytes
from shardmill.formats.manifest import ORIGIN, POSITION_BITS, Manifest
from shardmill.revisions.cache import Cache
from shardmill.revisions.cached_values import read_cached, write_cached
from shardmill.revisions.reader import SplitReader

# `place` is the identity that the row would have without a key, and `content` hashes its values.
HASHES = np.dtype([("identity", "<u8"), ("place", "<u8"), ("content", "<u8")])

_BYTES_AT_ONCE = 16_000_000
_BYTES_HASHED_AT_ONCE = 1_000_000  # spelling a value can make it eight times as large


def shared_key(old: Manifest, new: Manifest) -> str | None:
    """The column by which two revisions' rows match: a key of either, if both store it whole."""
    for key in filter(None, [new.key, old.key]):
        if all(key in m.columns and m.columns[key].type != "sequence" for m in (old, new)):
            return key
    return None


@dataclass(frozen=True)
class RowHashes:
    """The hashes of a split's rows, under one `key`, and with the content of some `columns`.

    Blocks are read once, and their hashes are then cached. Neither a wider type nor another
    number for a class changes a hash.
    """

    reader: SplitReader
    cache: Cache
    key: str | None
    columns: Sequence[str] = ()

    def stretches(self, g: int) -> Iterator[np.ndarray]:
        """The HASHES of generation `g` in stored order, some blocks at a time."""
        generation, classes = self.reader.generations[g], self.reader.manifest.classes
        if not generation.rows:
            return
        read = list(dict.fromkeys(filter(None, [self.key, self._segments(), *self.columns])))
        used = {n: classes[n][: len(c)] for n, c in generation.class_counts.items() if n in read}
        recipe = [generation.blocks.md5, generation.sources.md5, self.key, self.columns, read, used]
        salts = self._salts(g)
        for blocks in _stretches(self.reader.blocks(g)["decoded_size"]):
            entry = json.dumps([recipe, int(blocks[0]), len(blocks)])
            name = f"{xxhash.xxh3_128_hexdigest(entry.encode())}.identities"
            if (words := read_cached(self.cache, name)) is None:
                rows = pa.concat_batches(self.reader.read_blocks(g, blocks, read))
                words = pa.chunked_array([self._hashed(g, rows, salts).view("<u8")])
                write_cached(self.cache, name, words)
            yield words.to_numpy().view(HASHES)

    def _segments(self) -> str | None:
        """The column that numbers the segments of a long row."""
        columns = self.reader.manifest.columns
        names = (f"{name}_segment" for name, column in columns.items() if column.max_length)
        return next((n for n in names if n in columns and columns[n].type == "number"), None)

    def _salts(self, g: int) -> np.ndarray:
        """A hash of each source's content. Its name has no part, so a renamed file's rows stay."""
        contents = (" ".join(sorted(source.digests.values())) for source in self.reader.sources(g))
        return np.fromiter((xxhash.xxh3_64_intdigest(c.encode()) for c in contents), np.uint64)

    def _hashed(self, g: int, rows: pa.RecordBatch, salts: np.ndarray) -> np.ndarray:
        hashes, origins = np.zeros(len(rows), HASHES), rows[ORIGIN].to_numpy()
        self.reader.origin(g, origins.max())  # refuses a source that the generation lacks
        sources, positions = np.divmod(origins, np.uint64(2**POSITION_BITS))
        hashes["identity"] = hashes["place"] = combined(salts[sources], positions)
        if self.key:
            keys = self._values(rows, self.key)
            is_absent = pc.is_null(keys, nan_is_null=True).to_numpy(zero_copy_only=False)
            by_key = _cell_hashes(keys, seed=0)
            is_absent |= by_key == xxhash.xxh3_64_intdigest(b"")
            hashes["identity"] = np.where(is_absent, hashes["place"], by_key)
        segments = np.zeros(len(rows), np.uint64)
        if name := self._segments():
            segments = rows[name].fill_null(0).to_numpy(zero_copy_only=False).astype(np.uint64)
        for field in ("identity", "place"):
            hashes[field] = combined(hashes[field], segments)
        for name in self.columns:
            seed = xxhash.xxh3_64_intdigest(name.encode())
            hashes["content"] += _cell_hashes(self._values(rows, name), seed)
        return hashes

    def _values(self, rows: pa.RecordBatch, name: str) -> pa.Array:
        classes = self.reader.manifest.classes.get(name)
        return named(rows[name], None if classes is None else names_array(classes))


def combined(hashes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Hash each pair of a hash and a number, with SplitMix64."""
    values = hashes + numbers * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def _cell_hashes(values: pa.Array, seed: int) -> np.ndarray:
    """Hash each value. A null gives 0."""
    hashes = np.empty(len(values), np.uint64)
    step = max(len(values) * _BYTES_HASHED_AT_ONCE // (values.nbytes + 1), 1)
    for start in range(0, len(values), step):
        cells = [cell or b"" for cell in as_bytes(values[start : start + step])]
        digests = map(xxhash.xxh3_64_intdigest, cells, repeat(seed))
        hashes[start : start + step] = np.fromiter(digests, np.uint64)
    return hashes * values.is_valid().to_numpy(zero_copy_only=False)


def _stretches(sizes: np.ndarray) -> list[np.ndarray]:
    """Divide the blocks that have these sizes into runs that are read at once."""
    numbers = (sizes.cumsum() - sizes) // _BYTES_AT_ONCE
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(numbers)) + 1)
