"""A row's MinHash signature: 128 values, of which two rows share about their Jaccard similarity.

A row is a set of shingles, which are the word 5-grams of each column. A value that has fewer than
five words is one shingle, so that it is like another only where the two are equal.

Signatures are stored, and do not depend on the threshold. They are made by integer arithmetic
alone, and a change to it needs a new `Dedup.correction`.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.base.remarks import warn
from shardmill.columns.fingerprint import Hashed, ReadColumn, RowHasher
from shardmill.compute.lists import is_listlike, is_numeric, leaf_type, offsets_of
from shardmill.readers.column_names import fold
from shardmill.rows.word_runs import CHINESE_AND_JAPANESE, SOUTHEAST_ASIAN, Words, mixed

VALUES = 128  # in a signature, of 16 bits each
_WORDS = 5  # in a shingle
_STEP = 8192  # shingles at a time, so that the temporaries stay in the processor's cache
_SLICE_BYTES = 500_000  # of rows at a time, each of which counts as its text and its minima


def odd_numbers(name: str, count: int) -> np.ndarray:
    """Odd uint64 that look random, and are always the same for a name."""
    drawn = [xxhash.xxh3_64_intdigest(name.encode(), seed) | 1 for seed in range(count)]
    return np.array(drawn, np.uint64)


# Multiplying 32 bits is quick, but two shingles among millions can be equal in them. So a shingle
# has several such hashes, each of which serves a few of the permutations.
_NARROWINGS = odd_numbers("narrowings", 8)
_PERMUTATIONS = odd_numbers("permutations", VALUES).astype(np.uint32).reshape(8, -1, 1)


@dataclass
class MinHasher:
    """The signer of `dedup.near`. Its signatures are uint64 [rows, 32], of four values each."""

    exact: RowHasher

    @property
    def signed_as_numbers(self) -> set[str]:
        return self.exact.signed_as_numbers

    def __call__(
        self, columns: Mapping[str, ReadColumn], content: Mapping[str, ReadColumn]
    ) -> Hashed:
        rows = len(next(iter(content.values())).values)
        salts, texts = np.zeros(rows, np.uint64), []
        for name, column in self.exact.compared(columns, content).items():
            hashes = self.exact.hashed({name: column}).hashes[:, 0]
            if _has_words(column):
                texts.append((fold(name), column, hashes))
                continue
            salts += hashes
            if len(self.exact.by) == 1:
                warn(
                    "near without text",
                    f"rows.dedup.near compares text, but {name!r} holds files or lists of numbers, "
                    "so only equal ones are found. Name a column of text in rows.dedup.by.",
                )
        # A row without a text is like another only where the two are equal.
        has_text = np.any([np.zeros(rows), *(hashes for _, _, hashes in texts)], axis=0)
        if not has_text.all():
            salts[~has_text] = self.exact(columns, content).hashes[~has_text, 0]

        signatures = np.empty((rows, VALUES), "<u2")
        size = sum(column.values.nbytes for _, column, _ in texts) + 4 * VALUES * rows
        step = max(rows * _SLICE_BYTES // size, 1)
        for start in range(0, rows, step):
            part = slice(start, start + step)
            least = np.full((VALUES, len(salts[part])), 2**32 - 1, np.uint32)
            for name, column, hashes in texts:
                _lower_to_minima(least, *_shingles(name, _texts(column, part), hashes[part]))
            signatures[part] = (mixed(least ^ salts[part]) >> np.uint64(48)).T
        return Hashed(signatures.view("<u8"))


def _has_words(column: ReadColumn) -> bool:
    """Whether it is compared by its words. Files, tensors and sequences must be equal instead."""
    stored = column.values.type
    if column.type in ("tensor", "sequence") or leaf_type(stored) == pa.binary():
        return False
    is_list_of_numbers = is_listlike(stored) and is_numeric(leaf_type(stored))
    return column.type in ("json", "label") or not is_list_of_numbers


def _texts(column: ReadColumn, part: slice) -> list[str]:
    """Each value's text. That of JSON, a list or a chat is the values within it."""
    values = column.converted[part] if column.type == "json" else column.values[part]
    if column.type == "json":
        return [" ".join(_leaves(text and json.loads(text))) for text in values.to_pylist()]
    if column.type == "label":  # a class is one thing, however it is written
        return [""] * len(values)
    if values.type == pa.string():
        return values.fill_null("").to_pylist()
    if pa.types.is_nested(values.type):
        return [" ".join(_leaves(value)) for value in values.to_pylist()]
    return [""] * len(values)


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    elif isinstance(value, bytes):
        yield xxhash.xxh3_64_hexdigest(value)
    elif isinstance(value, float) and value.is_integer():  # as it is in a chunk of whole numbers
        yield str(int(value))
    elif value is not None:
        yield str(value)


def _shingles(name: str, texts: list[str], hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hashes of a column's shingles, and how many each row has.

    `hashes` are those of the whole values, and are zero for missing ones.
    """
    words = Words(texts, CHINESE_AND_JAPANESE + SOUTHEAST_ASIAN)
    runs = next((runs.hashes for runs in words.runs([_WORDS])), np.empty(0, np.uint64))
    counts = np.maximum(words.counts - _WORDS + 1, 0)
    is_short = (counts == 0) & (hashes != 0)
    shingles = np.insert(runs, offsets_of(counts)[:-1][is_short], hashes[is_short])
    shingles += np.uint64(xxhash.xxh3_64_intdigest(name.encode()))
    return mixed(shingles), counts + is_short


def _lower_to_minima(least: np.ndarray, shingles: np.ndarray, counts: np.ndarray) -> None:
    """Lower each row's column of `least` to the least of its shingles under each permutation."""
    rows = np.flatnonzero(counts)
    starts = offsets_of(counts)[rows]
    for low in range(0, len(shingles), _STEP):
        part = shingles[low : low + _STEP]
        own = slice(starts.searchsorted(low, "right") - 1, starts.searchsorted(low + _STEP))
        cuts = np.maximum(starts[own] - low, 0)
        narrow = (_NARROWINGS[:, None] * part >> np.uint64(32)).astype(np.uint32)
        minima = [
            np.minimum.reduceat(factors * hashes, cuts, axis=1)
            for factors, hashes in zip(_PERMUTATIONS, narrow, strict=True)
        ]
        least[:, rows[own]] = np.minimum(least[:, rows[own]], np.concatenate(minima))
