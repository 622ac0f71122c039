"""The columns and classes of a build, settled once all its sources have been seen."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error, suggest
from shardmill.base.remarks import warn
from shardmill.columns.cells import TEXT, parse_cells
from shardmill.columns.convert import Recipe
from shardmill.columns.evidence import CHANGED, LIKE_SPLIT, UNLIKE_SPLIT, Seen, settle_column
from shardmill.columns.findings import Findings
from shardmill.columns.fingerprint import SettledFacts
from shardmill.columns.inherited import (
    descriptions_seen,
    follows_parent,
    parents_classes,
    warn_of_other_numbers,
)
from shardmill.columns.labels import (
    class_name,
    grow_classes,
    is_integer_name,
    number_labels,
)
from shardmill.columns.notations import require_one_notation
from shardmill.columns.numbering import check_numberings
from shardmill.compute.lists import leaf_type
from shardmill.compute.unify import conform
from shardmill.formats.columns_lock import ColumnsLock, digest
from shardmill.formats.manifest import ORIGIN, Column, decode_type, encode_type
from shardmill.kinds.kind import Classes, ColumnKind
from shardmill.readers.column_names import fold, twins
from shardmill.readers.reading import UNTYPED

# Each distinct set of folded column names, with a source that has it.
_Headers = list[tuple[set[str], str]]


@dataclass(frozen=True)
class Schema:
    """The settled columns of a build or a generation, with their classes.

    `spellings` maps each name that a source used to its column.
    """

    columns: dict[str, Column]
    classes: dict[str, Classes]
    spellings: dict[str, str]

    def of_part(self, findings: Findings) -> "Schema":
        """Settle one generation's schema, which the arrival of other generations leaves alone."""
        spellings = {name: self.spellings[name] for name in findings.columns}
        seen = _by_column(findings, spellings)
        columns, classes = {}, {}
        for name in (name for name in self.columns if name in seen):
            columns[name] = settle_column(name, seen[name], self.columns[name].type == "text")
            if name in self.classes:
                classes[name] = _classes_used(self.classes[name], seen[name])
        return Schema(columns, classes, spellings)

    def finish(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Give prepared rows their stored form, with labels numbered and cells parsed."""
        arrays = {ORIGIN: rows.column(ORIGIN)}
        for column, array in zip(rows.schema, rows.columns, strict=True):
            name = self.spellings.get(column.name, column.name)
            if name in self.classes:
                array = number_labels(array, self.classes[name])
            elif decimal := (column.metadata or {}).get(UNTYPED):
                array = parse_cells(array, decimal.decode(), self.columns[name].arrow_type)
            arrays[name] = array
        return conform(pa.record_batch(arrays), self.columns)


def settle_schema(
    findings: Findings,
    recipes: Mapping[str, Recipe],
    lock: ColumnsLock,
    inherited: Mapping[str, Sequence[Classes]],
) -> Schema:
    """Settle a build's columns from the findings of all its sources.

    Columns keep the spelling, order and class numbers in `lock`, which this updates.
    `inherited` has a label column's classes in each parent.
    """
    declared = {name: recipe.params for name, recipe in recipes.items()}
    key = digest(declared)
    spellings = _spellings(findings, [*declared, *lock.schemas.get(key, {})])
    seen = _by_column(findings, spellings)
    headers = [(set(names.split(" ")), source) for names, source in findings.headers.items()]
    _require_declared(declared, seen, headers)
    for name, params in declared.items():
        if params.drop:
            del seen[name]
    if not seen:
        raise Error("`columns` drops every column. Keep at least one.")
    order = dict.fromkeys([*(name for name in lock.schemas.get(key, {}) if name in seen), *seen])
    columns = {name: _typed(settle_column(name, seen[name]), declared.get(name)) for name in order}
    classes = {
        name: _classes(name, seen[name], recipes.get(name), lock, inherited.get(name, ()))
        for name, column in columns.items()
        if column.type == "label"
    }
    for name in order:
        check_numberings(name, seen[name].numberings, name in declared)
        require_one_notation(name, seen[name].traits)
        _warn_if_missing(name, declared.get(name), headers)
        _warn_of_surprises(name, seen[name], is_declared=name in declared)
    lock.schemas[key] = {name: column.describe() for name, column in columns.items()}
    return Schema(columns, classes, spellings)


def settle_facts(findings: Findings, declared: list[str], doubted: Iterable[str]) -> SettledFacts:
    """Settle what signatures depend on, before the schema can be.

    Only the columns in `doubted` are checked for being text.
    """
    spellings = _spellings(findings, declared)
    seen = _by_column(findings, spellings)
    names = {spellings[name] for name in doubted if name in spellings}
    text = {name for name in names if settle_column(name, seen[name]).type == "text"}
    alike = twins(seen)
    return SettledFacts(
        frozenset(spelt for spelt, name in spellings.items() if name in text),
        frozenset(spelt for spelt, name in spellings.items() if fold(name) in alike),
    )


def _typed(column: Column, params: ColumnKind | None) -> Column:
    """Give its declared dtype to a sequence in which no row has a step."""
    if not (params and params.dtype and column.arrow_type == pa.list_(pa.null())):
        return column
    lists = pa.list_(pa.from_numpy_dtype(np.dtype(params.dtype)))
    return Column(type="sequence", arrow=encode_type(lists))


def _require_declared(
    declared: Mapping[str, ColumnKind], seen: Iterable[str], headers: _Headers
) -> None:
    """Refuse a declared column that no source has."""
    present = [name for name in seen if any(fold(name) in names for names, _ in headers)]
    if not (absent := [name for name in declared if name not in present]):
        return
    hint = suggest(absent[0], present)
    # If a row was taken for the header, one of the names would be a dropped column's value.
    if any(declared[name].drop for name in absent) and not hint.startswith("Did"):
        hint = "Check its spelling. If a file has no header, give options.column_names."
    raise Error(f"columns.{absent[0]}: no source has this column. {hint}")


def _warn_if_missing(name: str, params: ColumnKind | None, headers: _Headers) -> None:
    """Warn of a column that some source lacks."""
    if lacking := [source for names, source in headers if fold(name) not in names]:
        value = params.missing if params else None
        filling = "null" if value is None else repr(value)
        message = f"Column {name!r} is missing from {min(lacking)}, and {filling} in its rows."
        warn("missing column", message)


def _warn_of_surprises(name: str, seen: Seen, is_declared: bool) -> None:
    """Warn of a column that is stored rightly, but perhaps not as its owner expects."""
    if seen.odd_cell and not is_declared:
        warn(
            "odd cell",
            f"Column {name!r} looks like numbers, but stays text because of "
            f"{seen.odd_cell}. Declare it as {{type: number}} or {{type: text}}.",
        )
    if (source := seen.traits.get(CHANGED)) and not is_declared:
        warn(
            "merged objects",
            f"The objects in column {name!r} differ (first in {source}), and are merged into "
            "one type. Some come back with other rows' keys as None, or with whole numbers as "
            "floats. Declare it as {type: json} to keep each as it was written.",
        )
    if LIKE_SPLIT in seen.traits and UNLIKE_SPLIT not in seen.traits:
        warn(
            "repeated sequence",
            f"Column {name!r} is as long as the sequence that is split, but each segment "
            "repeats it whole. To split it in step, declare it as a sequence with the same "
            "max_length and `overflow: split`.",
        )


def _classes_used(classes: Classes, seen: Seen) -> Classes:
    """List the classes up to the last one seen, which appending to the list does not change."""
    if _numbered_source(seen):
        return classes[: max(map(int, seen.labels), default=-1) + 1]
    counts = range(len(classes), 0, -1)
    return classes[: next((n for n in counts if class_name(classes[n - 1]) in seen.labels), 0)]


def _numbered_source(seen: Seen) -> str | None:
    """Find a source whose labels were prepared as class numbers, not as names."""
    numbered = (s for form, s in seen.forms if leaf_type(decode_type(form.arrow)) == pa.int64())
    return next(numbered, None)


def _spellings(findings: Findings, preferred: list[str]) -> dict[str, str]:
    first: dict[str, str] = {}
    for name in (*preferred, *findings.columns):
        first.setdefault(fold(name), name)
    apart = {name for name in findings.columns if fold(name) in findings.twins or name in preferred}
    return {name: name if name in apart else first[fold(name)] for name in findings.columns}


def _by_column(findings: Findings, spellings: Mapping[str, str]) -> dict[str, Seen]:
    seen: dict[str, Seen] = {}
    for name, part in findings.columns.items():
        seen.setdefault(spellings[name], Seen()).add(part)
    return seen


def _classes(
    name: str, seen: Seen, recipe: Recipe | None, lock: ColumnsLock, pinned: Sequence[Classes]
) -> Classes:
    """Settle a label column's classes: fitted, declared, a parent's, or `lock`'s and the new."""
    if recipe and recipe.classes:
        return recipe.classes
    params = recipe.params if recipe else None
    if params and params.classes is not None:
        return params.classes
    if params and params.num_classes is not None:
        return tuple(range(params.num_classes))
    known = lock.classes.get(name, ())
    integers = TEXT not in seen.traits and all(map(is_integer_name, seen.labels))
    numbered = _numbered_source(seen)
    parents = parents_classes(seen, pinned)
    if parents and follows_parent(seen, parents[0], known, bool(numbered)):
        known, integers = parents[0], parents[0] == tuple(range(len(parents[0])))
    elif parents and descriptions_seen(seen):
        known = known or parents[0]
    if numbered and not (integers and known == tuple(range(len(known)))):
        raise Error(
            f"Column {name!r} has numbers as labels in {numbered}, but its classes are names. "
            f"List the names in order under columns.{name}.classes."
        )
    if not integers:
        taken = set(map(class_name, known))
        known += tuple(name for name in seen.class_names if name not in taken)
    lock.classes[name] = grow_classes(known, seen.labels, integers)
    if descriptions_seen(seen):
        warn_of_other_numbers(name, lock.classes[name], parents)
    return lock.classes[name]
