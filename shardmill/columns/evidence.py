"""What was seen of a column in some sources, in a form that adds up over all of them."""

from dataclasses import dataclass, field, replace
from operator import not_
from typing import Annotated

import pyarrow as pa
from pydantic import Field

from shardmill.base.errors import Error
from shardmill.columns import cells
from shardmill.columns.labels import MAX_CLASSES
from shardmill.columns.notations import NOTATION
from shardmill.compute.lists import is_listlike, is_numeric, leaf_type
from shardmill.compute.unify import changes_objects, common_type
from shardmill.formats.manifest import Column, decode_type, encode_type
from shardmill.kinds.table import kind_named
from shardmill.readers.tables.times import (
    in_microseconds,
    is_beyond_nanoseconds,
    needs_nanoseconds,
    timestamps,
)


@dataclass(frozen=True)
class SeenForm:
    """One form in which a column came from a source.

    `role` names the kind that converted it, if any. `cells` is text that may turn out to be
    numbers. `described` is the text of the ColumnDescription that it came with.
    """

    arrow: str
    role: str | None
    shape: tuple[int, ...]
    cells: bool
    described: Annotated[str, Field(exclude_if=not_)] = ""


@dataclass
class Seen:
    """What some sources showed of one column.

    `forms` and `traits` give the first source that showed each, so that errors can name it.
    """

    forms: list[tuple[SeenForm, str]] = field(default_factory=list)
    traits: dict[str, str] = field(default_factory=dict)
    labels: set[str] = field(default_factory=set)
    class_names: list[str] = field(default_factory=list)
    odd_cell: str | None = None
    numberings: dict[str, str] = field(default_factory=dict)

    def note_form(self, form: SeenForm, source: str) -> None:
        """Add a form unless it is known, and note whether merging it changes objects."""
        if any(form == known for known, _ in self.forms):
            return
        if CHANGED not in self.traits and (own := decode_type(form.arrow)).num_fields:
            for other in (decode_type(known.arrow) for known, _ in self.forms):
                merged = common_type(other, own)
                if merged is not None and any(changes_objects(t, merged) for t in (own, other)):
                    self.traits[CHANGED] = source
        self.forms.append((form, source))

    def add(self, other: "Seen") -> None:
        for form, source in other.forms:
            self.note_form(form, source)
        self.traits = other.traits | self.traits
        if not other.labels <= self.labels:  # shared where it can be: there may be a million
            self.labels = self.labels | other.labels if self.labels else other.labels
        self.class_names = list(dict.fromkeys(self.class_names + other.class_names))
        self.numberings = other.numberings | self.numberings
        self.odd_cell = self.odd_cell or other.odd_cell

    def essence(self) -> "Seen":
        """Reduce this to what settles the column, with no trace of how it was cut into chunks."""
        forms: list[tuple[SeenForm, str]] = []
        typed = [pair for pair in self.forms if decode_type(pair[0].arrow) != pa.null()]
        for form, source in typed or self.forms:
            for place, (known, first) in enumerate(forms):
                arrow_type = common_type(decode_type(known.arrow), decode_type(form.arrow))
                is_alike = replace(known, arrow=form.arrow, shape=form.shape) == form
                if arrow_type is not None and is_alike:
                    shape = known.shape or form.shape
                    forms[place] = replace(known, arrow=encode_type(arrow_type), shape=shape), first
                    break
            else:
                forms.append((form, source))
        traits = self.traits
        if cells.TEXT in traits:
            kept = (cells.TEXT, ALL_NAMES, *(name for name in traits if name.startswith(NOTATION)))
            traits = {name: traits[name] for name in kept if name in traits}
        elif all(pa.types.is_floating(decode_type(form.arrow)) for form, _ in forms):
            traits = {}  # those of the chunks that happened to hold only whole numbers
        return replace(self, forms=forms, traits=traits)

    @property
    def role(self) -> str | None:
        return next((form.role for form, _ in self.forms if form.role), None)


# Traits of a whole source's labels. Numbers in one file and names in another cannot be matched.
ALL_NUMBERS, ALL_NAMES = "labels are numbers", "labels are names"
# Of a list that each segment repeats: whether it had the length of the sequence that was split.
LIKE_SPLIT, UNLIKE_SPLIT = "as long as the split", "not as long as the split"
CHANGED = "changed by merging"
FAR_DATE, FINE_TIME = "beyond nanoseconds", "needs nanoseconds"


def time_traits(array: pa.Array) -> set[str]:
    tests = {FAR_DATE: is_beyond_nanoseconds, FINE_TIME: needs_nanoseconds}
    return {trait for times in timestamps(array) for trait, test in tests.items() if test(times)}


def settle_column(name: str, seen: Seen, is_text: bool | None = None) -> Column:
    """Choose the column that holds all that was seen.

    For part of the data, `is_text` says whether the whole is text: cells that look like numbers in
    one generation must stay as they are when another shows that they are not.
    """
    role = seen.role
    is_label = stored_type(role) == "label"
    column = _label_column(name, seen) if is_label else _value_column(name, seen, is_text)
    if role != column.type and stored_type(role) == column.type:
        return column.model_copy(update={"kind": role})
    return column


def stored_type(role: str | None) -> str | None:
    """Look up what the kind named `role` is stored as."""
    return kind_named(role).STORED_AS if role else None


def _label_column(name: str, seen: Seen) -> Column:
    _check_labels(name, seen)
    multiple = any(is_listlike(decode_type(form.arrow)) for form, _ in seen.forms)
    numbers = pa.list_(pa.int64()) if multiple else pa.int64()
    return Column(type="label", arrow=encode_type(numbers), multiple=multiple)


def _common_form(
    name: str, seen: Seen, is_text: bool | None
) -> tuple[pa.DataType, tuple[int, ...]]:
    """Find the Arrow type and the shape that hold every form, or name two that conflict."""
    found = [(_type_of(form, seen, is_text), form, source) for form, source in seen.forms]
    arrow_type, shape = pa.null(), next((form.shape for form, _ in seen.forms if form.shape), ())
    for index, (own, form, source) in enumerate(found):
        arrow_type = common_type(arrow_type, own)
        if arrow_type is not None and not _shapes_differ(form.shape, shape):
            continue
        for other, other_form, other_source in found[:index]:
            if _shapes_differ(form.shape, other_form.shape) or common_type(own, other) is None:
                first = _phrase(other, other_form, other_source, seen)
                raise _conflict(name, first, _phrase(own, form, source, seen), own.num_fields > 0)
    return arrow_type, shape


def _value_column(name: str, seen: Seen, is_text: bool | None) -> Column:
    """Settle a column that is no label."""
    role = seen.role
    arrow_type, shape = _common_form(name, seen, is_text)
    _check_integers(name, seen, arrow_type)
    if FAR_DATE in seen.traits:
        if FINE_TIME in seen.traits:
            raise Error(
                f"Column {name!r} has a date outside 1678 to 2261 in {seen.traits[FAR_DATE]} and "
                f"nanoseconds in {seen.traits[FINE_TIME]}, and no type holds both. Declare it as "
                "{type: text}."
            )
        arrow_type = in_microseconds(arrow_type)
    has_cells = any(form.cells for form, _ in seen.forms)
    if arrow_type == pa.null() and has_cells and is_text is None and not role:
        arrow_type = pa.string()
    # An Arrow type cannot tell JSON from text, nor an image from bytes.
    are_files = role and kind_named(role).HOLDS_FILES and arrow_type == pa.binary()
    column_type = (
        stored_type(role) if are_files or stored_type(role) == "json" else _type_name(arrow_type)
    )
    has_steps = column_type == "sequence" and is_listlike(arrow_type.value_type)
    has_shape = column_type == "tensor" or has_steps
    return Column.model_validate(
        {"type": column_type, "arrow": encode_type(arrow_type), "shape": shape if has_shape else ()}
    )


def _shapes_differ(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    return bool(first and second and first != second)


def _type_of(form: SeenForm, seen: Seen, is_text: bool | None) -> pa.DataType:
    """Find a form's Arrow type, which for cells follows from all that was seen."""
    if not form.cells:
        return decode_type(form.arrow)
    if is_text or any(not f.cells and decode_type(f.arrow) == pa.string() for f, _ in seen.forms):
        return pa.string()
    arrow_type = cells.type_of_cells(set(seen.traits))
    is_number = stored_type(form.role) == "number" or is_text is False
    return pa.float64() if arrow_type == pa.string() and is_number else arrow_type


def _type_name(arrow_type: pa.DataType) -> str:
    """Name the stored type that an Arrow type stands for by itself."""
    if is_numeric(arrow_type):
        return "number"
    if is_listlike(arrow_type) and is_numeric(leaf_type(arrow_type)):
        item = arrow_type.value_type
        if pa.types.is_fixed_size_list(arrow_type):
            return "tensor" if is_numeric(item) else "other"
        is_step = pa.types.is_fixed_size_list(item) and is_numeric(item.value_type)
        return "sequence" if is_numeric(item) or is_step else "other"
    return {pa.string(): "text", pa.binary(): "bytes"}.get(arrow_type, "other")


def _check_integers(name: str, seen: Seen, arrow_type: pa.DataType) -> None:
    """Refuse a type that would change the value of a 64-bit id."""
    traits = seen.traits
    if pa.types.is_floating(arrow_type) and cells.BEYOND_FLOAT in traits:
        floats = (s for f, s in seen.forms if pa.types.is_floating(decode_type(f.arrow)))
        source = next(floats, traits.get(cells.FLOAT, "another source"))
        big = f"integers too large for a float in {traits[cells.BEYOND_FLOAT]}"
        raise _conflict(name, big, f"floats in {source}")
    if arrow_type == pa.uint64() and cells.NEGATIVE in traits:
        source = next(s for f, s in seen.forms if f.cells or decode_type(f.arrow) == arrow_type)
        raise _conflict(name, f"uint64 in {source}", f"negative in {traits[cells.NEGATIVE]}")


def _check_labels(name: str, seen: Seen) -> None:
    """Refuse labels whose sources cannot be matched, or that have too many classes."""
    if ALL_NUMBERS in seen.traits and ALL_NAMES in seen.traits:
        raise Error(
            f"Column {name!r} has numbers as labels in {seen.traits[ALL_NUMBERS]} and names in "
            f"{seen.traits[ALL_NAMES]}. List the names in order under columns.{name}.classes."
        )
    if loose := next((source for form, source in seen.forms if form.role != seen.role), None):
        labelled = next(source for form, source in seen.forms if form.role == seen.role)
        raise _conflict(name, f"a label in {labelled}", f"a plain value in {loose}")
    if len(seen.labels) > MAX_CLASSES:
        raise Error(f"Column {name!r} has over {MAX_CLASSES:,} classes. Declare it as text.")


def _phrase(arrow_type: pa.DataType, form: SeenForm, source: str, seen: Seen) -> str:
    if form.cells and arrow_type == pa.string():
        source = seen.traits.get(cells.TEXT, source)
    column = Column.model_validate(
        {"type": _type_name(arrow_type), "arrow": encode_type(arrow_type), "shape": form.shape}
    )
    return f"{column.describe()} in {source}"


def _conflict(name: str, first: str, second: str, is_nested: bool = False) -> Error:
    return Error(
        f"Column {name!r} is {first}, but {second}. Correct the data, or declare its type under "
        f"columns.{name} in params.yaml; a row that does not fit is then named."
        + " {type: json} keeps values of any form."
        * is_nested
    )
