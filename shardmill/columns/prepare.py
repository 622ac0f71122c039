"""From a reader's chunks to rows that are ready to shuffle.

Everything here looks at one source at a time. What depends on all of them (inferred types, class
numbers, duplicates) waits until the rows are gathered, so each source is decoded only once.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.base.remarks import count, note_part
from shardmill.columns.convert import Converter, Recipe, recipe_from_reader
from shardmill.columns.evidence_collector import EvidenceCollector
from shardmill.columns.findings import Findings, too_many_bad
from shardmill.columns.fingerprint import ReadColumn, Signer
from shardmill.columns.fitted import fitted_columns
from shardmill.columns.holdout import HoldoutInput, SplitAssigner
from shardmill.columns.inherited import InheritedColumns
from shardmill.columns.overflow import cut, out_of_step, segment_column, too_long
from shardmill.columns.plain import make_plain
from shardmill.columns.row_content import RowContent
from shardmill.columns.row_key import ROWS_WITHOUT_KEY, require_key
from shardmill.columns.shrinking import shrunk_columns
from shardmill.columns.source_notes import SourceNotes
from shardmill.columns.text.followed import FollowedEncoder
from shardmill.columns.text.siblings import align_completions
from shardmill.compute.rejected import BAD_VALUES, Rejected, find_bad_rows, reason_of
from shardmill.formats.corrections import REASONS
from shardmill.formats.dropped_rows import LONG_ROWS, OVERFLOW, QUARANTINE, Drop, off_record
from shardmill.formats.manifest import ORIGIN
from shardmill.params.row_keys import Rows
from shardmill.readers.bookmark import Bookmark
from shardmill.readers.column_names import fold, match_declared, twins
from shardmill.readers.reading import UNTYPED, BadRecord, Chunk


@dataclass(frozen=True)
class Prepared:
    """Rows, with each one's position in its source. The rest are None unless asked for.

    `signatures` is by kind. `sides` and `groups` are as in `Sides`.
    """

    rows: pa.RecordBatch
    positions: np.ndarray
    signatures: Mapping[str, np.ndarray]
    sides: np.ndarray | None
    groups: np.ndarray | None

    @property
    def starts_record(self) -> np.ndarray:
        """False for a record's segments after the first."""
        return np.diff(self.positions, prepend=-1) > 0


class _GoodRows:
    """A chunk's columns while they are converted, less the rows that have proved bad."""

    def __init__(
        self, chunk: Chunk, arrays: Mapping[str, pa.Array], quarantine: Callable[[int, str], None]
    ) -> None:
        self.arrays = dict(arrays)
        self.kept = np.arange(chunk.rows.num_rows)  # each remaining row's place in the chunk
        self._chunk, self._quarantine = chunk, quarantine

    def __len__(self) -> int:
        return len(self.kept)

    def place(self, row: int) -> str:
        return self._chunk.place(int(self.kept[row]))

    def leave_out(self, bad: Iterable[tuple[int, str]], subject: str = "") -> bool:
        """Quarantine these rows, each for its reason, and say whether there were any."""
        is_good = np.ones(len(self), bool)
        for row, reason in bad:
            is_good[row] = False
            self._quarantine(int(self.kept[row]), subject + reason)
        if is_good.all():
            return False
        self.keep(is_good)
        return True

    def keep(self, is_kept: np.ndarray) -> None:
        self.kept = self.kept[is_kept]
        self.arrays = {name: array.filter(is_kept) for name, array in self.arrays.items()}


class Preparer:
    """Prepares sources one after another, and collects their findings."""

    def __init__(
        self,
        recipes: Mapping[str, Recipe],
        row_params: Rows,
        signers: Mapping[str, Signer],
        content: RowContent,
    ) -> None:
        self._recipes, self._row_params = recipes, row_params
        self._signers, self._content = signers, content
        self.findings = Findings()
        self._dropped = {name for name, recipe in recipes.items() if recipe.params.drop}
        self._filled = [name for name, r in recipes.items() if r.params.missing is not None]
        holdout = row_params.holdout
        self._needs_one_notation = bool(
            holdout and holdout.shares and not holdout.by and not row_params.dedup
        )

    def prepare(
        self, source: str, items: Iterable[Chunk | BadRecord], drop: Drop = off_record
    ) -> Iterator[Prepared]:
        """Prepare a source. `drop` gets the rows that are left out here, and not the bad items."""
        bad_before = len(self.findings.bad)
        yield from self.prepare_part(source, items, drop, Bookmark(), notes := SourceNotes())
        self._require_key()
        notes.conclude(self.findings, source, self._row_params.holdout, bad_before)

    def prepare_part(
        self,
        source: str,
        items: Iterable[Chunk | BadRecord],
        drop: Drop,
        mark: Bookmark,
        notes: SourceNotes,
    ) -> Iterator[Prepared]:
        """Prepare a part of a source.

        `items` follow `mark`, which is moved past them. `notes` are left to be concluded.
        """
        self._source, self._notes, self._drop = source, notes, drop
        self._converters: dict[str, Converter] = {}
        self._shapes = mark.learned.setdefault("shapes", {})
        first_cells = mark.learned.setdefault("first cells", {})
        self._evidence = EvidenceCollector(
            source, self.findings, notes, self._converters, self._dropped, first_cells
        )
        self._assigner = (
            SplitAssigner(self._row_params.holdout) if self._row_params.holdout else None
        )
        for item in items:
            if isinstance(item, BadRecord):
                self._quarantine(item)
                mark.position += 1
                continue
            prepared = self._prepare(item, mark.position) if all(item.rows.shape) else None
            mark.position += item.rows.num_rows
            if prepared and prepared.rows.num_rows:
                notes.kept += int(prepared.starts_record.sum())
                unfilled = set(prepared.rows.schema.names).difference(self._filled)
                names = notes.names.setdefault(item.member, set())
                names.update(map(fold, unfilled.union(item.rows.schema.names)))
                if mark.position - item.rows.num_rows < ROWS_WITHOUT_KEY <= mark.position:
                    self._require_key()
                yield prepared

    def _require_key(self) -> None:
        if (key := self._row_params.key) and self._notes.names:
            require_key(key, self._source, set().union(*self._notes.names.values()), self.findings)

    def _quarantine(self, record: BadRecord) -> None:
        note_part(REASONS)
        self.findings.bad.append(record)
        if len(self.findings.bad) > self._row_params.max_bad:
            # A traceback must not show the library's error, which quotes the record.
            raise too_many_bad(self.findings.bad, self._row_params.max_bad) from None

    def _quarantine_row(self, chunk: Chunk, start: int, row: int, reason: str) -> None:
        self._drop(QUARANTINE, _record_positions(chunk, start, np.array([row])), [reason])
        self._quarantine(BadRecord(chunk.place(row), reason))

    def _drop_long_rows(self, chunk: Chunk, start: int, rows: _GoodRows) -> None:
        """Leave out the rows that are too long, before one can displace its duplicate."""
        if not (rows and (reasons := too_long(rows.arrays, self._recipes))):
            return
        is_long = np.isin(np.arange(len(rows)), list(reasons))
        positions = _record_positions(chunk, start, rows.kept[is_long])
        self._drop(OVERFLOW, positions, [reasons[row] for row in sorted(reasons)])
        count(LONG_ROWS, len(reasons))
        rows.keep(~is_long)

    def _prepare(self, chunk: Chunk, start: int) -> Prepared | None:
        """Convert, sign, assign and cut a chunk whose first row has the position `start`."""
        fields, arrays, shapes = self._plain_columns(chunk.rows)
        self._inherited = inherited = InheritedColumns(fields, self._recipes, self._source)
        self._require_free_names(fields)
        arrays = inherited.with_gaps_marked(arrays)
        for name, column in fields.items():
            self._update_converter(name, column, arrays[name], shapes[name])
        quarantine = partial(self._quarantine_row, chunk, start)
        self._convert(good := _GoodRows(chunk, arrays, quarantine))
        self._drop_long_rows(chunk, start, good)
        kept, converted = good.kept, good.arrays
        if not len(kept):
            return None

        hashed, sides = {}, None
        rows = np.arange(len(kept))  # for each prepared row, its place among those kept
        if self._signers or self._assigner:
            read = {
                name: self._read_column(name, column, arrays[name], converted[name], kept)
                for name, column in fields.items()
            }
            content = self._content(read, fields)
            hashed = {kind: sign(read, content) for kind, sign in self._signers.items()}
            if self._assigner:
                sides = self._assigner(HoldoutInput(chunk, kept, read, content, hashed.values()))
            self._notes.dealt |= dict.fromkeys(read)
        if sides and sides.failed:
            for row, reason in sorted(sides.failed.items()):
                quarantine(int(kept[row]), reason())
            if not len(rows := np.delete(rows, list(sides.failed))):
                return None
            converted = {name: array.take(rows) for name, array in converted.items()}

        converted |= {name: pa.nulls(len(rows)) for name in self._dropped & converted.keys()}
        # Rows are signed and dealt as they came, so that no `resize` or fitted value moves them.
        kinds = {name: converter.recipe.params for name, converter in self._converters.items()}
        shapes |= {name: converter.shape for name, converter in self._converters.items()}
        converted |= shrunk_columns(converted, kinds, shapes, self._source)
        converted |= fitted_columns(converted, self._converters, self._source)
        rows = rows[cut(converted, inherited.to_cut, kinds, self.findings)]
        schema = [
            self._evidence.note(name, fields.get(name), array, shapes.get(name, ()), inherited)
            for name, array in converted.items()
        ]
        self._evidence.note_cells(schema, converted)
        self._evidence.note_odd_cells(chunk, schema, arrays)
        per_row = (sides.numbers, sides.groups) if sides else (None, None)
        return Prepared(
            pa.RecordBatch.from_arrays(list(converted.values()), schema=pa.schema(schema)),
            kept[rows] + start,
            {kind: found.hashes.take(rows, axis=0) for kind, found in hashed.items()},
            *(None if values is None else values.take(rows, axis=0) for values in per_row),
        )

    def _update_converter(
        self, name: str, field: pa.Field, array: pa.Array, shape: tuple[int, ...]
    ) -> None:
        """Set the converter for a column of this chunk, if the params or its reader type it."""
        converter = self._converters.pop(name, None)
        recipe = self._inherited.to_convert.get(name) or self._inherited.recipe_for(name)
        recipe = recipe or recipe_from_reader(field)
        if recipe is None:
            return
        if converter is None:
            converter = Converter(recipe, field, self._shapes.get(name))
        elif converter.metadata != (field.metadata or {}):
            # The members of an archive may differ in what their readers know of a column.
            converter = Converter(recipe, field)
        if self._needs_one_notation and converter.notations is None:
            converter.notations = set()
        converter.learn_shape(array, shape)
        if converter.row_shape is not None:
            self._shapes[name] = list(converter.row_shape)
        self._converters[name] = converter

    def _read_column(
        self, name: str, field: pa.Field, values: pa.Array, converted: pa.Array, kept: np.ndarray
    ) -> ReadColumn:
        """Gather what signatures and holdouts need of a column's kept rows."""
        converter, mark = self._converters.get(name), (field.metadata or {}).get(UNTYPED)
        if converter and converter.recipe.params.has_own_conversion:
            stored_as = converter.recipe.params.STORED_AS
            return ReadColumn(converted, converted, stored_as, None, name in self._dropped)
        values = values if len(values) == len(kept) else values.take(kept)
        is_chat = converter and converter.recipe.params.has_template
        return ReadColumn(
            values,
            converter(values) if converter and is_chat else converted,  # a chat's JSON, not its ids
            converter.recipe.params.read_as if converter else None,
            None if mark is None else mark.decode() or ".",
            name in self._dropped,
            has_classes=bool(converter and converter.recipe.params.classes),
        )

    def _plain_columns(
        self, rows: pa.RecordBatch
    ) -> tuple[dict[str, pa.Field], dict[str, pa.Array], dict[str, tuple[int, ...]]]:
        """Give each column's field, plain array and tensor shape, under its declared spelling."""
        names = match_declared(rows.schema.names, self._recipes)
        self.findings.twins |= twins(names)
        fields, arrays, shapes = {}, {}, {}
        for name, column, array in zip(names, rows.schema, rows.columns, strict=True):
            if name == ORIGIN:  # a shard as a source: its rows get new origins
                continue
            if name in fields:
                raise self._taken(name)
            try:
                arrays[name], shapes[name] = make_plain(column, array)
            except (Error, pa.ArrowNotImplementedError) as error:
                raise Error(f"{self._source}: column {name!r} cannot be stored: {error}") from None
            fields[name] = column
        for name in (name for name in self._filled if name not in fields):
            fields[name], shapes[name] = pa.field(name, pa.null()), ()
            arrays[name] = pa.nulls(rows.num_rows)
        return fields, arrays, shapes

    def _require_free_names(self, names: Iterable[str]) -> None:
        """Refuse a column that has the name of one that conversion makes."""
        made = {segment_column(self._inherited.to_cut)} | {
            recipe.params.follower(name)
            for name, recipe in self._inherited.to_convert.items()
            if not recipe.params.tags
        }
        if taken := [name for name in names if name in made]:
            raise self._taken(taken[0])

    def _taken(self, name: str) -> Error:
        return Error(f"{self._source}: the column name {name!r} is taken. Rename it.")

    def _convert(self, rows: _GoodRows) -> None:
        """Convert a chunk's columns, and keep the rows that every conversion accepts."""
        arrays = dict(rows.arrays)  # as they were read
        rows.leave_out(self._inherited.out_of_step(arrays))
        for name in sorted(self._converters.keys() & arrays.keys()):
            self._convert_column(name, rows)
        for name, recipe in sorted(self._inherited.to_convert.items()):
            if recipe.followers(name) and name in rows.arrays:
                nested = [own for own, array in arrays.items() if pa.types.is_nested(array.type)]
                _encode_with_follower(FollowedEncoder(name, recipe, nested), rows)
        if rows:
            align_completions(rows.arrays, self._recipes)
            rows.leave_out(out_of_step(rows.arrays, self._recipes))

    def _convert_column(self, name: str, rows: _GoodRows) -> None:
        """Convert one column, leaving out bad rows until the rest are accepted."""
        convert = self._converters[name]
        while rows:
            try:
                rows.arrays[name] = convert(rows.arrays[name])
                return
            except BAD_VALUES as error:
                bad = find_bad_rows(convert, rows.arrays[name], error)
                if not rows.leave_out(bad, f"{convert.recipe.params.type} column {name!r}: "):
                    raise Error(
                        f"{self._source}: the rows of column {name!r} do not share one type "
                        f"({reason_of(error)}). Declare its dtype and shape."
                    ) from None


def _record_positions(chunk: Chunk, start: int, rows: np.ndarray) -> np.ndarray:
    """Find the records that these rows of a chunk were made from, by position in their source."""
    return start + rows if chunk.records is None else chunk.records[rows]


def _encode_with_follower(encode: FollowedEncoder, rows: _GoodRows) -> None:
    """Tokenize a chat, a pair or tagged words, leaving out bad rows until the rest are accepted."""
    name, recipe = encode.name, encode.recipe
    while rows:
        try:
            rows.arrays |= encode(rows.arrays, rows.place)
            return
        except Rejected as error:
            rows.leave_out((error.rows or {}).items(), f"{recipe.params.type} column {name!r}: ")
