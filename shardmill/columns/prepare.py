"""From a reader's chunks to rows that are ready to shuffle.

Everything here looks at one source at a time. What depends on all of them (inferred types, class
numbers, duplicates) waits until the rows are gathered, so each source is decoded only once.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.base.errors import Error, suggest
from shardmill.columns import cells
from shardmill.columns.convert import Converter, Recipe, recipe_from_reader
from shardmill.columns.evidence import ALL_NAMES, ALL_NUMBERS, CHANGED, Seen, SeenForm, time_traits
from shardmill.columns.findings import Findings, too_many_bad
from shardmill.columns.fingerprint import fingerprints, held_out
from shardmill.columns.labels import MAX_CLASSES, is_integer_name
from shardmill.columns.overflow import cut, out_of_step, segment_column
from shardmill.columns.plain import make_plain
from shardmill.columns.rejected import BAD_VALUES, find_bad_rows
from shardmill.params.row_keys import Rows
from shardmill.readers.column_names import fold, match_declared, twins
from shardmill.readers.reading import MERGED, UNTYPED, BadRecord, Chunk
from shardmill.stored.manifest import ORIGIN, encode_type

_encoded = lru_cache(maxsize=1024)(encode_type)


@dataclass(frozen=True)
class Prepared:
    """Rows, with each one's position in its source. The last two are None unless asked for."""

    rows: pa.RecordBatch
    positions: np.ndarray
    fingerprints: np.ndarray | None
    held_out: np.ndarray | None

    @property
    def starts_record(self) -> np.ndarray:
        """False for a record's segments after the first."""
        return np.diff(self.positions, prepend=-1) > 0


class Preparer:
    """Prepares sources one after another, and collects their findings."""

    def __init__(self, recipes: Mapping[str, Recipe], policy: Rows) -> None:
        self._recipes, self._policy = recipes, policy
        self.findings = Findings()

    def prepare(self, source: str, items: Iterable[Chunk | BadRecord]) -> Iterator[Prepared]:
        self._source = source
        self._converters: dict[str, Converter] = {}
        self._labels: dict[str, set[str]] = {}
        names: set[str] = set()
        bad, bad_before, position, kept = self.findings.bad, len(self.findings.bad), 0, 0
        for item in items:
            if isinstance(item, BadRecord):
                self._quarantine(item)
                position += 1
                continue
            prepared = self._prepare(item, position) if all(item.rows.shape) else None
            position += item.rows.num_rows
            if prepared and prepared.rows.num_rows:
                kept += int(prepared.starts_record.sum())
                names.update(map(fold, prepared.rows.schema.names))
                yield prepared
        # Readers and conversions find bad records in an order that depends on the chunks' size.
        bad[bad_before:] = sorted(bad[bad_before:], key=_in_file_order)
        self.findings.source_rows.append(kept)
        if kept:
            self.findings.headers.setdefault(" ".join(sorted(names)), source)
        for name, labels in self._labels.items():
            self._note_labels(name, labels)

    def _quarantine(self, record: BadRecord) -> None:
        self.findings.bad.append(record)
        if len(self.findings.bad) > self._policy.max_bad:
            raise too_many_bad(self.findings.bad, self._policy.max_bad)

    def _prepare(self, chunk: Chunk, start: int) -> Prepared | None:
        fields, arrays, shapes = self._plain_columns(chunk.rows)
        for name, column in fields.items():
            recipe = self._recipes.get(name) or recipe_from_reader(column)
            # The members of an archive may differ in what their readers know of a column.
            converter = self._converters.pop(name, None)
            if recipe:
                if not converter or converter.metadata != (column.metadata or {}):
                    converter = Converter(recipe, column)
                converter.learn_shape(arrays[name], shapes[name])
                self._converters[name] = converter
        kept, converted = self._convert(chunk, arrays)
        if not len(kept):
            return None
        prints, held = self._hashes(arrays)
        kept = kept[cut(converted, self._recipes, self.findings)]
        schema = [self._note(n, fields.get(n), a, shapes.get(n, ())) for n, a in converted.items()]
        self._note_odd_cells(chunk, schema, arrays)
        return Prepared(
            pa.RecordBatch.from_arrays(list(converted.values()), schema=pa.schema(schema)),
            kept + start,
            None if prints is None else prints[kept],
            None if held is None else held[kept],
        )

    def _plain_columns(
        self, rows: pa.RecordBatch
    ) -> tuple[dict[str, pa.Field], dict[str, pa.Array], dict[str, tuple[int, ...]]]:
        names = match_declared(rows.schema.names, self._recipes)
        self.findings.twins |= twins(names)
        fields, arrays, shapes = {}, {}, {}
        for name, column, array in zip(names, rows.schema, rows.columns, strict=True):
            if name == ORIGIN:  # a shard as a source: its rows get new origins
                continue
            if name in fields or name == segment_column(self._recipes):
                raise Error(f"{self._source}: the column name {name!r} is taken. Rename it.")
            try:
                arrays[name], shapes[name] = make_plain(column, array)
            except (Error, pa.ArrowNotImplementedError) as error:
                raise Error(f"{self._source}: column {name!r} cannot be stored: {error}") from None
            fields[name] = column
        return fields, arrays, shapes

    def _convert(
        self, chunk: Chunk, arrays: dict[str, pa.Array]
    ) -> tuple[np.ndarray, dict[str, pa.Array]]:
        """The rows that every conversion accepts, and their converted columns."""
        kept, arrays = np.arange(chunk.rows.num_rows), dict(arrays)

        def leave_out(bad: Iterable[tuple[int, str]], subject: str) -> bool:
            nonlocal kept, arrays
            good = np.ones(len(kept), bool)
            for row, reason in bad:
                good[row] = False
                self._quarantine(BadRecord(chunk.place(int(kept[row])), subject + reason))
            if not good.all():
                kept, arrays = kept[good], {n: a.filter(good) for n, a in arrays.items()}
            return not good.all()

        for name in sorted(self._converters.keys() & arrays.keys()):
            convert = self._converters[name]
            while len(kept):
                try:
                    arrays[name] = convert(arrays[name])
                    break
                except BAD_VALUES as error:
                    bad = find_bad_rows(convert, arrays[name], error)
                    if not leave_out(bad, f"{convert.recipe.params.type} column {name!r}: "):
                        raise Error(
                            f"{self._source}: the rows of column {name!r} do not share one type "
                            f"({error}). Declare its dtype and shape."
                        ) from None
        if len(kept):
            leave_out(out_of_step(arrays, self._recipes), "")
        return kept, arrays

    def _hashes(self, arrays: dict[str, pa.Array]) -> tuple[np.ndarray | None, np.ndarray | None]:
        holdout = self._policy.holdout
        whole = self._policy.dedup or (holdout and not holdout.by)
        prints = fingerprints(pa.record_batch(arrays)) if whole else None
        basis = prints
        if holdout and holdout.by:
            group = next((a for name, a in arrays.items() if fold(name) == fold(holdout.by)), None)
            if group is None:
                raise Error(
                    f"rows.holdout.by: {self._source} has no column {holdout.by!r}. "
                    + suggest(holdout.by, arrays)
                )
            basis = fingerprints(pa.record_batch({"group": group}))
        held = held_out(basis, holdout.fraction) if holdout and basis is not None else None
        return prints if self._policy.dedup else None, held

    def _note(
        self, name: str, read_as: pa.Field | None, array: pa.Array, shape: tuple[int, ...]
    ) -> pa.Field:
        """Record a prepared column in the findings, and return the field to spill it under."""
        seen = self.findings.columns.setdefault(name, Seen())
        role, decimal = None, None
        if converter := self._converters.get(name):
            role, shape = converter.recipe.params.type, converter.shape
            decimal = "." if converter.leaves_cells(array) else None
            seen.class_names = seen.class_names or converter.class_names
        elif read_as is not None and UNTYPED in (read_as.metadata or {}):
            decimal = read_as.metadata[UNTYPED].decode() or "."
        if read_as is not None and MERGED in (read_as.metadata or {}):
            seen.traits.setdefault(CHANGED, self._source)
        seen.note_form(SeenForm(_encoded(array.type), role, shape, bool(decimal)), self._source)
        traits: set[str] = set()
        if role == "label":
            labels = self._labels.setdefault(name, set())
            labels.update(map(str, pc.unique(array).to_pylist()))
            if len(labels) > MAX_CLASSES:
                raise Error(
                    f"{self._source}: column {name!r} has over {MAX_CLASSES:,} classes. "
                    "Declare it as text."
                )
            traits = {cells.TEXT} if array.type == pa.string() and not decimal else set()
        elif decimal and cells.TEXT not in seen.traits:
            traits = cells.cell_traits(array, decimal)
        elif pa.types.is_integer(array.type):
            traits = cells.integer_traits(array)
        else:
            traits = time_traits(array)
        seen.traits = dict.fromkeys(traits, self._source) | seen.traits
        return pa.field(name, array.type, metadata={UNTYPED: decimal} if decimal else None)

    def _note_odd_cells(
        self, chunk: Chunk, schema: list[pa.Field], arrays: dict[str, pa.Array]
    ) -> None:
        for column in schema:
            seen, name = self.findings.columns[column.name], column.name
            is_text = column.metadata and cells.TEXT in seen.traits and not seen.role
            if is_text and not seen.odd_cell:
                row = cells.odd_cell_out(arrays[name], column.metadata[UNTYPED].decode())
                if row is not None:
                    seen.odd_cell = f"{arrays[name][row].as_py()[:40]!r} ({chunk.place(row)})"

    def _note_labels(self, name: str, labels: set[str]) -> None:
        seen = self.findings.columns[name]
        seen.labels |= labels
        numeric = set(map(is_integer_name, labels))
        if numeric == {True} and cells.TEXT not in seen.traits:
            seen.traits.setdefault(ALL_NUMBERS, self._source)
        elif numeric == {False}:
            seen.traits.setdefault(ALL_NAMES, self._source)


def _in_file_order(record: BadRecord) -> tuple[list[str], str]:
    return [part.zfill(20) for part in re.split(r"(\d+)", record.place)], record.reason
