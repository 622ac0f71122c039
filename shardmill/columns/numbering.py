"""Class numbers that a file explains with a list of names. The next file's list may differ."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.columns.labels import UNLABELLED, class_name, to_labels
from shardmill.columns.missing import filled
from shardmill.compute.lists import is_numeric
from shardmill.compute.rejected import reject_where
from shardmill.kinds.kind import ColumnKind
from shardmill.readers.reading import CLASSES, NUMBERING

_MOST_COMPARED = 50


@lru_cache(maxsize=64)
def _parsed(classes: bytes, sparse: bytes) -> "Numbering":
    listed = [(name, number) for number, name in enumerate(json.loads(classes))]
    pairs = listed or list(json.loads(sparse).items())
    return Numbering([class_name(name) for name, _ in pairs], [number for _, number in pairs])


def numbering_of(field: pa.Field) -> "Numbering":
    metadata = field.metadata or {}
    return _parsed(metadata.get(CLASSES, b"[]"), metadata.get(NUMBERING, b"{}"))


@dataclass(frozen=True)
class Numbering:
    """The names that a reader gives for a column's numbers."""

    names: list[str]
    numbers: list[int]

    @cached_property
    def text(self) -> str:
        return json.dumps(dict(zip(self.names, self.numbers, strict=True)))

    def goes_by_name(self, params: ColumnKind) -> bool:
        """Whether the file's numbers are turned into names, to be numbered again.

        Declared classes that put no name elsewhere only rename, so the numbers stand.
        """
        if params.classes is None:
            return bool(self.names) and params.STORED_AS == "label" and params.num_classes is None
        declared = {class_name(name): number for number, name in enumerate(params.classes)}
        pairs = zip(self.names, self.numbers, strict=True)
        return any(declared.get(name, number) != number for name, number in pairs)

    def to_labels(self, numbers: pa.Array, params: ColumnKind) -> pa.Array:
        """Convert as `labels.to_labels` does, with null for a row that is marked as unlabelled."""
        numbers = numbers.cast(pa.int64())
        is_unlabelled = pc.equal(numbers, UNLABELLED).fill_null(False)
        labels = self._named(pc.if_else(is_unlabelled, None, numbers), params)
        if params.missing is not None:
            return to_labels(filled(labels, params, "."), params, False)
        return (
            to_labels(labels, params, False)
            if params.multiple
            else _skipping(labels, is_unlabelled, params)
        )

    def to_steps(self, items: pa.Array, params: ColumnKind) -> pa.Array:
        """Convert a sequence's items to positions in its `classes`.

        Marks such as -100 stay as they are.
        """
        if not is_numeric(items.type):
            return to_labels(items, params, False)
        items = items.cast(pa.int64())
        is_mark = pc.less(items, 0).fill_null(False)
        labels = self._named(pc.if_else(is_mark, None, items), params)
        return pc.if_else(is_mark, items, _skipping(labels, is_mark, params))

    def _named(self, numbers: pa.Array, params: ColumnKind) -> pa.Array:
        if not self.goes_by_name(params):
            return numbers
        places = pc.index_in(numbers, pa.array(self.numbers, pa.int64()))
        reject_where(
            pc.and_(places.is_null(), numbers.is_valid()),
            lambda _: "the label is outside the classes that its file lists",
        )
        return pa.array(self.names, pa.string()).take(places)


def _skipping(labels: pa.Array, is_absent: pa.Array, params: ColumnKind) -> pa.Array:
    """Convert labels, except in the rows that are absent, which become null."""
    if not is_absent.true_count:
        return to_labels(labels, params, False)
    labels = labels.cast(pa.string()) if params.classes else labels
    stand_in = pa.scalar(str(params.classes[0]) if params.classes else "0").cast(labels.type)
    converted = to_labels(pc.if_else(is_absent, stand_in, labels), params, False)
    return pc.if_else(is_absent, None, converted)


def check_numberings(column: str, numberings: Mapping[str, str], is_declared: bool) -> None:
    """Refuse, or warn of, sources that number a column's classes differently.

    `numberings` has the first source to show each numbering that is stored as it came.
    """
    by_source = sorted((source, json.loads(text)) for text, source in numberings.items())
    for (first, own), (second, other) in combinations(by_source[:_MOST_COMPARED], 2):
        remedy = (
            f"To number them by name, declare columns.{column} as a sequence or a label with one "
            "list of `classes`."
        )
        if moved := next((name for name in own if other.get(name, own[name]) != own[name]), None):
            message = (
                f"Column {column!r} has {own[moved]} for the class {moved!r} in {first}, but "
                f"{other[moved]} in {second}. {remedy}"
            )
            if not is_declared:
                raise Error(f"{message} To keep the numbers, declare only its type.")
            return warn("class numbers", message)
        names = defaultdict(list)
        for name, number in own.items():
            names[number].append(name)
        for name, number in other.items():
            if name not in own and names[number] and other.keys().isdisjoint(names[number]):
                return warn(
                    "class numbers",
                    f"In column {column!r}, {number} is {names[number][0]!r} in {first}, but "
                    f"{name!r} in {second}. {remedy}",
                )
    return None
