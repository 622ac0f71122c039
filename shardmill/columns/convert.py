"""Converts one source's column to the form that its declared type asks for."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.types import is_fixed_size_list as is_tensor

from shardmill.columns import numbers
from shardmill.columns.json_text import to_json
from shardmill.columns.label_lists import as_items, convert_items, to_label_lists
from shardmill.columns.labels import to_labels
from shardmill.columns.missing import filled
from shardmill.columns.notations import class_notations, list_notations
from shardmill.columns.numbering import numbering_of
from shardmill.columns.resizing import stack_frames
from shardmill.columns.text.completions import messages_or_text
from shardmill.columns.text.tokenizer import open_tokenizer
from shardmill.columns.text.typed_tokens import open_encoder
from shardmill.compute.lists import bytes_as_lists, is_listlike, leaf_type, lengths_of, lists_from
from shardmill.compute.rejected import BAD_VALUES, Rejected, reject_where, wrong_type
from shardmill.formats.columns_lock import Moments
from shardmill.kinds.kind import Classes, ColumnKind
from shardmill.kinds.numeric import is_standardized
from shardmill.kinds.table import kind_named
from shardmill.readers.reading import TYPE, UNTYPED


@dataclass(frozen=True)
class Recipe:
    """A column's params, with what was learned for them."""

    params: ColumnKind
    tokenizer: str | None = None  # the text of a tokenizer.json
    max_length: int | None = None
    template: str | None = None  # the text of a ChatTemplate
    is_tags: bool = False
    is_prompt: bool = False
    pad_id: int | None = None
    classes: Classes | None = None  # those fitted for `unknown`
    moments: Moments | None = None

    @property
    def special_at_ends(self) -> tuple[int, int]:
        """The counts of special tokens at a row's start and at its end, which a cut must keep."""
        params, head, tail, eos = self.params, 0, 0, int(bool(self.params.eos))
        if self.tokenizer and not params.has_template:
            tokenizer = open_tokenizer(self.tokenizer)
            head, *_, tail = tokenizer.pair_frame if params.pair else tokenizer.frame
            eos = len(tokenizer.ending(params.eos))
        # A text that goes on in another segment has not ended.
        return head, tail + eos if tail or params.overflow == "truncate" else 0

    @property
    def overlap(self) -> int:
        """The most segments that hold one item, by which splitting multiplies the column's size."""
        stride = self.params.stride
        return -(-self.max_length // stride) if stride and self.max_length else 1

    def followers(self, name: str) -> tuple[str, ...]:
        """Name the columns that have an item for each of this one's, and are cut in step."""
        return (follower,) if (follower := self.params.follower(name)) else ()


def recipe_from_reader(field: pa.Field) -> Recipe | None:
    """Make a recipe for an undeclared column that its reader knows as a label, media or JSON."""
    name = (field.metadata or {}).get(TYPE, b"").decode()
    return Recipe(kind_named(name)(type=name)) if name else None


class Converter:
    """Converts a column of one source, chunk by chunk. Bad values raise one of BAD_VALUES."""

    def __init__(self, recipe: Recipe, field: pa.Field, shape: Sequence[int] | None = None) -> None:
        """Start on a source's column. `shape` is what the source's earlier rows showed."""
        self.recipe = recipe
        self.metadata = metadata = field.metadata or {}
        self.decimal = metadata[UNTYPED].decode() or "." if UNTYPED in metadata else None
        self.numbering = numbering_of(field)
        # Labels that were cut out of a text are cells too, whatever format it came in.
        is_list = recipe.params.multiple or recipe.is_tags
        is_cut = is_list and field.type in (pa.string(), pa.large_string())
        self._has_cells = self.decimal is not None or is_cut
        self._has_own_conversion = recipe.params.has_own_conversion
        # Values that are to be standardized stay exact until then, and only then get `dtype`.
        self._dtype: str | None = recipe.params.dtype
        self._item_dtype = self._dtype
        if is_standardized(recipe.params):
            self._dtype, self._item_dtype = None, "float64"
        # The shape that each row, or each item of a sequence, must have: declared, or learned.
        self.row_shape = recipe.params.shape if shape is None else tuple(shape)
        if self.row_shape is None and self._has_own_conversion:
            self.row_shape = recipe.params.converted_shape
        # The shape that the file itself records, as a .npy does.
        self._shape_in_file: tuple[int, ...] = ()
        # The notations of the values converted so far. They are looked for once this is a set.
        self.notations: set[str] | None = None

    def learn_shape(self, array: pa.Array, known: tuple[int, ...]) -> None:
        """Take an undeclared shape from the source's first row. The others must match it."""
        if not self._has_own_conversion:
            self._learn_from(array, known)
        elif self.row_shape is None and self.recipe.params.STORED_AS in ("tensor", "sequence"):
            # The shape shows only in what the kind hands to `to_tensors` or `to_sequences`.
            for row in range(len(array)):
                with suppress(*BAD_VALUES):
                    self(array[row : row + 1])
                    return

    def _learn_from(self, array: pa.Array, known: tuple[int, ...]) -> None:
        stored_as = self.recipe.params.STORED_AS
        has_steps = stored_as == "sequence" and is_tensor(array.type)
        self._shape_in_file = known[1:] if has_steps else known
        if self.row_shape is not None:
            return
        if stored_as == "tensor" and (is_listlike(array.type) or array.type == pa.string()):
            self.row_shape = known or numbers.shape_of_first(numbers.as_lists(array[:1])) or None
        elif has_steps:
            self.row_shape = known[1:]
        elif stored_as == "sequence" and is_listlike(array.type):
            self.row_shape = known or numbers.shape_of_first(array.flatten()) or None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a converted tensor, or of one step of a converted sequence."""
        params = self.recipe.params
        shape = params.converted_shape or self.row_shape or ()
        if params.stack > 1:
            return (params.stack * shape[0], *shape[1:]) if shape else (params.stack,)
        return shape

    def is_still_text(self, converted: pa.Array) -> bool:
        """Whether the converted values are still text, whose type of number is settled later.

        Only all the rows together tell whether cells such as `12` are integers or floats.
        """
        stored_as = self.recipe.params.STORED_AS
        is_open = stored_as == "number" or (stored_as == "label" and self._has_cells)
        return is_open and leaf_type(converted.type) == pa.string()

    def __call__(self, values: pa.Array) -> pa.Array:
        params = self.recipe.params
        if self.notations is not None and params.multiple and not self._has_own_conversion:
            self.notations |= list_notations(values)
        if self.recipe.is_tags:
            return self._to_tags(values)
        converted = params.convert(values, self)
        return stack_frames(converted, params.stack) if params.stack > 1 else converted

    # The `Conversions` that a kind may call.

    def to_numbers(self, values: pa.Array) -> pa.Array:
        dtype, decimal = self._dtype, self.decimal or "."
        values = self._filled(_unwrapped(values))
        if values.type == pa.string() and not dtype:
            cells = numbers.tidy_cells(values, decimal)
            numbers.to_floats(cells)  # only as a check: their type is settled from all of them
            return cells
        return numbers.to_numbers(values, dtype, decimal)

    def to_tensors(self, values: pa.Array) -> pa.Array:
        if self._has_own_conversion:
            self._learn_from(values, ())
        self._check_shape()
        if 0 in (self.row_shape or ()):
            raise Rejected("it is empty")
        return numbers.to_tensors(values, self._item_dtype, self.row_shape or ())

    def to_sequences(self, values: pa.Array) -> pa.Array:
        if self._has_own_conversion:
            self._learn_from(
                values, numbers.shape_of_first(values) if is_tensor(values.type) else ()
            )
        self._check_shape()
        params = self.recipe.params
        if params.classes is None:
            lists = numbers.to_sequences(values, self._item_dtype, self.row_shape or ())
            if self.row_shape is None and not len(lists.flatten()):
                # Without a step, nothing tells numbers from vectors yet.
                return lists_from(pa.nulls(0), lengths_of(lists), lists)
            return lists
        if not is_listlike(values.type):
            raise wrong_type(values.type, "a list of classes")
        steps = convert_items(values, partial(self.numbering.to_steps, params=params))
        self._note_classes(values.flatten())
        return numbers.to_sequences(steps, params.dtype, ())

    def to_text(self, values: pa.Array) -> pa.Array:
        """Convert to strings, or to token ids where the column has a tokenizer and no partner."""
        params = self.recipe.params
        if params.tags:
            return convert_items(as_items(values), _as_words)
        text = self._filled(values).cast(pa.string())
        if params.pair or not params.tokenizer:  # a pair is encoded once both texts are converted
            return text
        if self.recipe.tokenizer:
            encoder = open_encoder(self.recipe.tokenizer, params.eos, params.control_tokens)
            return encoder.texts(text)
        if params.eos:
            ended = pc.binary_join_element_wise(text, params.eos, "")
            text = pc.if_else(pc.ends_with(text, params.eos), text, ended)
        return bytes_as_lists(text)

    def to_labels(self, values: pa.Array) -> pa.Array:
        params, values = self.recipe.params, _unwrapped(values)
        if params.multiple:
            return to_label_lists(values, params, self._to_single_labels)
        return self._to_single_labels(values)

    def to_json(self, values: pa.Array) -> pa.Array:
        is_json_text = self.metadata.get(TYPE) == b"json"
        if self._has_own_conversion and values.type != pa.string():
            is_json_text = False
        if is_json_text:
            return values
        may_be_text = self.recipe.is_prompt or self.recipe.params.has_prompt
        return to_json(values, messages_or_text if may_be_text else None)

    def _to_tags(self, values: pa.Array) -> pa.Array:
        tags = as_items(values)
        # Without an item, nothing tells names from numbers yet.
        is_blank = leaf_type(tags.type) == pa.null() and not len(tags.flatten())
        return tags if is_blank else convert_items(tags, self._to_single_labels)

    def _to_single_labels(self, values: pa.Array) -> pa.Array:
        params = self.recipe.params
        if self.numbering.names:
            labels = self.numbering.to_labels(values, params)
        else:
            whole = values if params.missing is None else filled(values, params, ".")
            labels = to_labels(whole, params, self._has_cells)
        self._note_classes(values)
        return labels

    def _note_classes(self, labels: pa.Array) -> None:
        if self.notations is not None:
            self.notations |= class_notations(labels, self.recipe.params, self.numbering)

    def _filled(self, values: pa.Array) -> pa.Array:
        params = self.recipe.params
        return values if params.missing is None else filled(values, params, self.decimal or ".")

    def _check_shape(self) -> None:
        """Refuse a declared shape that does more than flatten the source's, or add axes of 1."""
        stored = [size for size in self._shape_in_file if size > 1]
        declared = [size for size in self.recipe.params.shape or () if size > 1]
        if len(stored) > 1 and len(declared) > 1 and stored != declared:
            raise Rejected(f"it has the shape {list(self._shape_in_file)}, not {list(self.shape)}")


def _unwrapped(values: pa.Array) -> pa.Array:
    """Take the value out of each tensor that holds just one."""
    if is_tensor(values.type) and values.type.list_size == 1:
        return values.values[values.offset :][: len(values)]
    return values


def _as_words(items: pa.Array) -> pa.Array:
    reject_where(items.is_null(), lambda _: "one of its words is null")
    return items.cast(pa.string())
