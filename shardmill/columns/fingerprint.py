"""128-bit hashes of rows and of groups, which are equal where their values are.

A hash is the sum of those of its cells, so it ignores the order of columns and empty cells. It
therefore does not change when other files widen the schema or add classes.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardmill.columns import cells
from shardmill.columns.equality import plain_json, plain_lists, plain_names, plain_numbers
from shardmill.columns.numbers import is_missing
from shardmill.compute.lists import leaf_type
from shardmill.compute.value_bytes import as_bytes, holds_numbers
from shardmill.readers.column_names import fold

_SLICE_BYTES = 1_000_000
_SAMPLE_CELLS = 128
_SPARE_DIGITS_OF_A_TIME = r"(:[0-9]{2})(?:\.|(\.[0-9]*[1-9]))0+($|[-+Z])"
_NO_GROUP = ["", "nan"]


@dataclass(frozen=True)
class ReadColumn:
    """A column as its source has it, and as its type, if it has one, converted it.

    `decimal` is set for cells of text that may turn out to be numbers.
    """

    values: pa.Array
    converted: pa.Array
    type: str | None
    decimal: str | None
    is_dropped: bool = False
    has_classes: bool = False

    @cached_property
    def spelt(self) -> pa.Array:
        """The values, spelt as far as can be told without looking at any other row."""
        values, decimal = self.values, self.decimal or "."
        if self.type == "json":
            return plain_json(self.converted)
        if self.type == "text" and pa.types.is_temporal(values.type):
            return values.cast(pa.string())
        if self.type in ("tensor", "sequence") and not self.has_classes:
            return plain_lists(values, are_flags=leaf_type(self.converted.type) == pa.bool_())
        if values.type != pa.string() or self.type not in (None, "number", "label"):
            return values
        if self.type == "number":
            values = pc.ascii_trim_whitespace(values)
            values = pc.if_else(is_missing(values), None, pc.ascii_lower(values))
        elif self.type == "label":
            values = plain_names(values)
        return plain_numbers(values, decimal, padded=self.type == "number")


@dataclass(frozen=True)
class SettledFacts:
    """The facts about columns that hashes depend on, and that only the whole build can tell.

    `text` names the columns that stay text, where `12` and `12.0` therefore differ. `twin_names`
    names those that remain separate columns although their names differ only in case or spacing,
    such as `id` and `ID` in one file. Both are as the sources spell them.
    """

    text: frozenset[str] = frozenset()
    twin_names: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Hashed:
    """Rows' hashes, as uint64 [rows, 2], or their longer signatures.

    If they are the plain sums over some columns, `columns` has those, so that a holdout need not
    hash the same values again.
    """

    hashes: np.ndarray
    columns: list[tuple[str, pa.Array]] | None = None


class Signer(Protocol):
    """What gives rows their signatures for a corpus step, a chunk at a time.

    `signed_as_numbers` names the columns whose cells it took for numbers. If one of those turns out
    to be text, the rows are signed again.
    """

    @property
    def signed_as_numbers(self) -> set[str]: ...

    def __call__(
        self, columns: Mapping[str, ReadColumn], content: Mapping[str, ReadColumn]
    ) -> Hashed:
        """Sign a chunk, given all its columns, and the same without what is not stored."""


@dataclass
class RowHasher:
    """The signer of `rows.dedup`, whose hashes are equal only where the stored rows are.

    Cells such as `12.0` are taken for numbers unless their chunk or `settled` shows that they stay
    text. `signed_as_numbers` names the columns where that mattered, so that a wrong guess can be
    undone.

    With `by`, only those columns count, except in a row that has none of them.
    """

    settled: SettledFacts
    by: Sequence[str] = ()
    signed_as_numbers: set[str] = field(default_factory=set)

    def __call__(
        self, columns: Mapping[str, ReadColumn], content: Mapping[str, ReadColumn]
    ) -> Hashed:
        if not (self.by and (compared := self.compared(columns, content))):
            return self.hashed(content)
        hashes = self.hashed(compared).hashes
        if (is_blank := ~hashes.any(axis=1)).any():
            hashes[is_blank] = self.hashed(content).hashes[is_blank]
        return Hashed(hashes)

    def compared(
        self, columns: Mapping[str, ReadColumn], content: Mapping[str, ReadColumn]
    ) -> Mapping[str, ReadColumn]:
        """The columns that `by` names, in any spelling unless they have a twin, or the content."""
        if not self.by:
            return content
        folded, twins = set(map(fold, self.by)), self.settled.twin_names
        return {
            name: column
            for name, column in columns.items()
            if name in self.by or (fold(name) in folded and name not in twins)
        }

    def hashed(self, columns: Mapping[str, ReadColumn]) -> Hashed:
        exact = [
            (
                f" {name}" if name in self.settled.twin_names else fold(name),
                self._exact(name, column),
            )
            for name, column in columns.items()
        ]
        return Hashed(_summed(exact), exact)

    def _exact(self, name: str, column: ReadColumn) -> pa.Array:
        """A column's values, in a form that is equal just where the stored values will be."""
        values = column.values
        is_parsed = column.type in ("tensor", "sequence") and not holds_numbers(column.spelt.type)
        if column.type == "label" or is_parsed:
            return column.converted
        if column.type:
            return column.spelt
        if column.decimal is None or name in self.settled.text:
            return values
        plain = column.spelt
        if plain is values or cells.TEXT in cells.cell_traits(values, column.decimal):
            return values
        self.signed_as_numbers.add(name)
        return plain


def holdout_hashes(columns: Mapping[str, ReadColumn], known: Iterable[Hashed] = ()) -> np.ndarray:
    """Hashes for a holdout of whole rows, equal wherever any build could find the rows equal."""
    spelt = [(fold(name), column.spelt) for name, column in columns.items()]
    for hashed in known:
        if hashed.columns == spelt:
            return hashed.hashes
    return _summed(spelt)


def group_hashes(column: ReadColumn) -> np.ndarray:
    """Hashes for `by`, which err towards one group. A row that has no group gets zeros."""
    values = column.spelt
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    elif values.type == pa.string():
        values = plain_numbers(plain_names(values), column.decimal or ".", padded=True)
        values = pc.replace_substring_regex(values, _SPARE_DIGITS_OF_A_TIME, r"\1\2\3")
        values = pc.if_else(pc.is_in(values, pa.array(_NO_GROUP)), None, values)
    return _summed([("group", values)])


def _summed(columns: Iterable[tuple[str, pa.Array]]) -> np.ndarray:
    """Each row's sum of its cells' hashes, as uint64 [rows, 2]."""
    total = None
    for name, array in columns:
        total = np.zeros((len(array), 2), np.uint64) if total is None else total
        seed = xxhash.xxh3_64_intdigest(name.encode())
        step = max(len(array) * _SLICE_BYTES // max(array.nbytes + 40 * len(array), 1), 1)
        for start in range(0, len(array), step):
            total[start : start + step] += _hashed(array[start : start + step], seed)
    assert total is not None
    return total


def _hashed(array: pa.Array, seed: int) -> np.ndarray:
    """Hash each cell. That costs a Python call, so cells that repeat, as labels do, share one."""
    is_plain = pa.types.is_integer(array.type) or array.type == pa.string()
    if is_plain and 2 * len(array[:_SAMPLE_CELLS].unique()) < min(len(array), _SAMPLE_CELLS):
        encoded = array.dictionary_encode("encode")
        return _hashed(encoded.dictionary, seed).take(encoded.indices.to_numpy(), axis=0)
    values = as_bytes(array)
    digests = b"".join(map(xxhash.xxh3_128_digest, filter(None, values), repeat(seed)))
    found = np.frombuffer(digests, "<u8").reshape(-1, 2)
    if len(found) == len(values):
        return found
    hashes = np.zeros((len(values), 2), np.uint64)
    hashes[np.fromiter(map(bool, values), bool)] = found
    return hashes
