"""Gathering the evidence from which a build settles its columns' types, a chunk at a time."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.columns import cells
from shardmill.columns.convert import Converter
from shardmill.columns.evidence import CHANGED, Seen, SeenForm, stored_type, time_traits
from shardmill.columns.findings import Findings
from shardmill.columns.inherited import InheritedColumns
from shardmill.columns.numbering import numbering_of
from shardmill.columns.source_notes import SourceNotes
from shardmill.compute.lists import items_of
from shardmill.formats.manifest import encode_type
from shardmill.readers.reading import MERGED, UNTYPED, Chunk

_encoded = lru_cache(maxsize=1024)(encode_type)


@dataclass(frozen=True)
class EvidenceCollector:
    """Adds what one source's prepared chunks show to `findings` and `notes`.

    `converters` are those of the current chunk. `first_cells` lasts through the source's parts.
    """

    source: str
    findings: Findings
    notes: SourceNotes
    converters: Mapping[str, Converter]
    dropped: Collection[str]
    first_cells: dict[str, Any]

    def note(
        self,
        name: str,
        read_as: pa.Field | None,
        array: pa.Array,
        shape: tuple[int, ...],
        inherited: InheritedColumns,
    ) -> pa.Field:
        """Record a prepared column, and return the field to spill it under."""
        seen = self.findings.columns.setdefault(name, Seen())
        if name in self.dropped:  # noted only so that a misspelt name is refused
            return pa.field(name, pa.null())
        role, decimal = None, None
        metadata = {} if read_as is None else read_as.metadata or {}
        if converter := self.converters.get(name):
            role = converter.recipe.params.type
            decimal = "." if converter.is_still_text(array) else None
            seen.class_names = seen.class_names or converter.numbering.names
        elif UNTYPED in metadata:
            decimal = metadata[UNTYPED].decode() or "."
        if read_as is not None and (numbering := _stored_numbering(read_as, converter)):
            seen.numberings.setdefault(numbering, self.source)
        if MERGED in metadata:
            seen.traits.setdefault(CHANGED, self.source)
        described = inherited.description_text(name)
        form = SeenForm(_encoded(array.type), role, shape, bool(decimal), described)
        seen.note_form(form, self.source)
        traits: set[str] = set()
        if stored_type(role) == "label":
            labels = pc.unique(items := items_of(array)).drop_null().to_pylist()
            self.notes.add_labels(name, set(map(str, labels)), self.source)
            traits = {cells.TEXT} if items.type == pa.string() and not decimal else set()
        elif pa.types.is_integer(array.type):
            traits = cells.integer_traits(array)
        else:
            traits = time_traits(array)
        if converter and converter.notations:
            traits = traits | converter.notations
        self._add_traits(seen, traits)
        return pa.field(name, array.type, metadata={UNTYPED: decimal} if decimal else None)

    def note_cells(self, schema: Sequence[pa.Field], arrays: Mapping[str, pa.Array]) -> None:
        """Record the traits of the columns of cells that may still turn out to be numbers."""
        by_mark: dict[str, list[str]] = {}
        for column in schema:
            seen = self.findings.columns[column.name]
            is_label = stored_type(seen.role) == "label"
            if column.metadata and not is_label and cells.TEXT not in seen.traits:
                by_mark.setdefault(column.metadata[UNTYPED].decode(), []).append(column.name)
        for decimal, names in by_mark.items():
            found = cells.traits_of_columns([arrays[name] for name in names], decimal)
            for name, traits in zip(names, found, strict=True):
                self._add_traits(self.findings.columns[name], traits)

    def note_odd_cells(
        self, chunk: Chunk, schema: Sequence[pa.Field], arrays: Mapping[str, pa.Array]
    ) -> None:
        """Look in each undeclared column for a cell that alone keeps it from being numbers."""
        for column in schema:
            seen, name = self.findings.columns[column.name], column.name
            if column.metadata and not (seen.role or seen.odd_cell):
                decimal = column.metadata[UNTYPED].decode()
                odd = cells.OddCell(decimal, self.first_cells.setdefault(name, []))
                odd = self.notes.odd_cells.setdefault(name, odd)
                odd.look(arrays[name], chunk.place, has_text=cells.TEXT in seen.traits)

    def _add_traits(self, seen: Seen, traits: Iterable[str]) -> None:
        seen.traits = dict.fromkeys(traits, self.source) | seen.traits


def _stored_numbering(field: pa.Field, converter: Converter | None) -> str | None:
    """Say what a column's class numbers stand for, if they are stored as its file has them."""
    numbering = numbering_of(field)
    is_renumbered = converter and numbering.goes_by_name(converter.recipe.params)
    return numbering.text if numbering.names and not is_renumbered else None
