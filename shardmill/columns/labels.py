"""Labels: checked as they are read, and numbered once every class is known."""

import re
from collections.abc import Collection, Sequence
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import suggest
from shardmill.columns.cells import INTEGER_PATTERN, trimmed
from shardmill.compute.lists import is_listlike, is_numeric, lengths_of, lists_from
from shardmill.compute.rejected import reject_where, wrong_type
from shardmill.formats.manifest import NO_TAG
from shardmill.kinds.kind import Classes, ColumnKind
from shardmill.kinds.label import Label

MAX_CLASSES = 1_000_000
UNLABELLED = -1  # as `datasets` marks the rows of a test split
_INTEGER = re.compile(INTEGER_PATTERN)


def class_name(name: object) -> str:
    """Spell a class's name in one way.

    Names that differ only in Unicode form, as a Mac's folders do from others, are one class.
    """
    return normalize("NFC", str(name))


def is_integer_name(name: object) -> bool:
    return _INTEGER.fullmatch(str(name)) is not None


def to_labels(array: pa.Array, params: ColumnKind, untyped: bool) -> pa.Array:
    """Convert labels to class numbers where those are known, and otherwise to names."""
    if untyped:
        array = trimmed(array)
        if params.classes is None and pc.ends_with(array, ".0").true_count:  # as pandas saves them
            array = pc.replace_substring_regex(array, r"^([0-9]+)\.0$", r"\1")
    labels = _names_or_integers(array)
    reject_where(labels.is_null(), lambda _: "the label is empty")
    if params.classes is not None:
        return _declared_numbers(labels, params.classes)
    if params.num_classes is not None:
        numbers = labels.cast(pa.int64())
        _check_range(numbers, params.num_classes, "")
        return numbers
    if isinstance(params, Label) and params.unknown:
        return labels  # the fitted classes number them, so an id may have any size
    remedy = ". List its values under `classes` to number them from 0"
    if labels.type == pa.int64():
        _check_range(labels, MAX_CLASSES, remedy)
    elif untyped:
        outside = pc.match_substring_regex(labels, r"^(-[1-9][0-9]*|[1-9][0-9]{6,})$")
        reject_where(outside, lambda _: _outside(MAX_CLASSES) + remedy)
    return labels


def _names_or_integers(array: pa.Array) -> pa.Array:
    if array.type in (pa.string(), pa.binary()):
        names = array.cast(pa.string())
        if pc.string_is_ascii(names).false_count:
            distinct = names.dictionary_encode()
            composed = pa.array(map(class_name, distinct.dictionary.to_pylist()), pa.string())
            return composed.take(distinct.indices)
        return names
    if is_numeric(array.type) or array.type == pa.null():
        return array.cast(pa.int64())
    raise wrong_type(array.type, "a name or a whole number")


def _outside(count: int) -> str:
    return f"the label is outside 0 to {count - 1}"


def _check_range(numbers: pa.Array, count: int, remedy: str) -> None:
    values = numbers.to_numpy()
    reject_where((values < 0) | (values >= count), lambda _: _outside(count) + remedy)


def _declared_numbers(labels: pa.Array, classes: Classes) -> pa.Array:
    """Number labels by their places among the declared classes."""
    names = list(map(class_name, classes))
    # Where no class is called by a number, a number can only be a position in the list.
    positions = [] if any(map(is_integer_name, names)) else list(map(str, range(len(names))))
    labels = labels.cast(pa.string())
    found = pc.index_in(labels, pa.array(names + positions, pa.string()))
    reject_where(
        found.is_null(),
        lambda row: "it is not a declared class. " + suggest(labels[row], names[:50]).rstrip("."),
    )
    return pa.array(found.to_numpy() % len(names), pa.int64())


def grow_classes(known: Classes, seen: Collection[str], integers: bool) -> Classes:
    """Append the new names to the `known` classes. Integers stand at their own values."""
    if integers and known == tuple(range(len(known))):
        return tuple(range(max([len(known), *(int(name) + 1 for name in seen)])))
    taken = set(map(class_name, known))
    new = [name for name in seen if name not in taken]
    return (*known, *sorted(new, key=int if all(map(is_integer_name, new)) else str))


def number_labels(labels: pa.Array, classes: Sequence[str | int]) -> pa.Array:
    if is_listlike(labels.type):
        numbers = _numbers(labels.flatten(), classes).fill_null(NO_TAG)
        return lists_from(numbers, lengths_of(labels), labels)
    numbers = _numbers(labels, classes)
    return numbers.fill_null(UNLABELLED) if numbers.null_count else numbers


def _numbers(labels: pa.Array, classes: Sequence[str | int]) -> pa.Array:
    if labels.type != pa.string():
        return labels.cast(pa.int64())
    return pc.index_in(labels, pa.array(map(class_name, classes), pa.string())).cast(pa.int64())
