"""Giving one source's column the form that its declared type asks for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.types import is_fixed_size_list as is_tensor

from shardmill.columns import encoded, numbers
from shardmill.columns.json_text import to_json
from shardmill.columns.label_lists import as_items, convert_items, to_label_lists
from shardmill.columns.labels import to_labels
from shardmill.columns.missing import filled
from shardmill.columns.numbering import numbering_of
from shardmill.columns.resizing import stack_frames
from shardmill.columns.text.tokenizer import open_tokenizer
from shardmill.compute.lists import bytes_as_lists, is_listlike, leaf_type
from shardmill.compute.rejected import Rejected, reject_where, wrong_kind
from shardmill.params.column_keys import ColumnParams
from shardmill.readers.reading import TYPE, UNTYPED


@dataclass(frozen=True)
class Recipe:
    """A column's params, with what was learned for them."""

    params: ColumnParams
    tokenizer: str | None = None  # the text of a tokenizer.json
    max_length: int | None = None
    template: str | None = None  # the text of a ChatTemplate
    is_tags: bool = False

    @property
    def frame(self) -> tuple[int, int]:
        """How many special tokens at the start and the end each cut row or segment keeps."""
        params, head, tail, eos = self.params, 0, 0, int(bool(self.params.eos))
        if self.tokenizer and params.type != "chat":
            tokenizer = open_tokenizer(self.tokenizer)
            head, *_, tail = tokenizer.pair_frame if params.pair else tokenizer.frame
            eos = len(tokenizer.ending(params.eos))
        # A text that goes on in another segment has not ended.
        return head, tail + eos if tail or params.overflow == "truncate" else 0

    def followers(self, name: str) -> tuple[str, ...]:
        """The columns that have an item for each of this one's, and are cut in step with it."""
        return (follower,) if (follower := self.params.follower(name)) else ()


def recipe_from_reader(field: pa.Field) -> Recipe | None:
    """The recipe for an undeclared column that its reader knows to be a label, media or JSON."""
    kind = (field.metadata or {}).get(TYPE)
    return Recipe(ColumnParams(type=kind.decode())) if kind else None


class Converter:
    """Converts a column of one source, chunk by chunk. Bad values raise one of BAD_VALUES."""

    def __init__(self, recipe: Recipe, field: pa.Field, shape: Sequence[int] | None = None) -> None:
        """`shape` is what the source's earlier rows showed."""
        self.recipe = recipe
        self.metadata = metadata = field.metadata or {}
        self.decimal = metadata[UNTYPED].decode() or "." if UNTYPED in metadata else None
        self.numbering = numbering_of(field)
        # Labels that were cut out of a text are cells too, whatever format it came in.
        is_list = recipe.params.multiple or recipe.is_tags
        is_cut = is_list and field.type in (pa.string(), pa.large_string())
        self._has_cells = self.decimal is not None or is_cut
        self.row_shape = recipe.params.shape if shape is None else tuple(shape)
        self._stored_shape: tuple[int, ...] = ()

    def learn_shape(self, array: pa.Array, known: tuple[int, ...]) -> None:
        """An undeclared shape is that of the source's first row, and the others must match."""
        kind = self.recipe.params.type
        self._stored_shape = known[1:] if kind == "sequence" and is_tensor(array.type) else known
        if self.row_shape is not None or kind not in ("tensor", "sequence"):
            return
        if not (is_listlike(array.type) or array.type == pa.string()):
            return
        if kind == "tensor":
            self.row_shape = known or numbers.shape_of_first(numbers.as_lists(array[:1])) or None
        elif is_tensor(array.type):
            self.row_shape = known[1:]
        elif is_listlike(array.type):
            self.row_shape = known or numbers.shape_of_first(array.flatten()) or None

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a converted tensor, or of one step of a converted sequence."""
        params = self.recipe.params
        shape = (params.log_mel.mels,) if params.log_mel else self.row_shape or ()
        if params.stack > 1:
            return (params.stack * shape[0], *shape[1:]) if shape else (params.stack,)
        return shape

    def leaves_cells(self, converted: pa.Array) -> bool:
        """Whether the result is text that is to be read as numbers once all of it is seen."""
        kind = self.recipe.params.type
        is_open = kind == "number" or (kind == "label" and self._has_cells)
        return is_open and leaf_type(converted.type) == pa.string()

    def __call__(self, array: pa.Array) -> pa.Array:
        params = self.recipe.params
        if params.drop and params.type == "text":  # the type of one that was given none
            return array
        converted = self._convert(array)
        return stack_frames(converted, params.stack) if params.stack > 1 else converted

    def _convert(self, array: pa.Array) -> pa.Array:
        params, decimal = self.recipe.params, self.decimal or "."
        if self.recipe.is_tags:
            tags = as_items(array)
            # Without an item, nothing tells names from numbers yet.
            is_blank = leaf_type(tags.type) == pa.null() and not len(tags.flatten())
            return tags if is_blank else convert_items(tags, self._labels)
        if params.type in ("number", "label") and is_tensor(array.type):
            array = (
                array.values[array.offset :][: len(array)] if array.type.list_size == 1 else array
            )
        if params.missing is not None and params.type != "label":
            array = filled(array, params, decimal)
        # Flattening or adding an axis of 1 keeps each value's meaning. Any other shape would not.
        stored, declared = (
            [n for n in s or () if n > 1] for s in (self._stored_shape, params.shape)
        )
        if len(stored) > 1 and len(declared) > 1 and stored != declared:
            raise Rejected(f"it has the shape {list(self._stored_shape)}, not {list(self.shape)}")
        match params.type:
            case "number" if array.type == pa.string() and not params.dtype:
                cells = numbers.tidy_cells(array, decimal)
                numbers.to_floats(cells)
                return cells
            case "number":
                return numbers.to_numbers(array, params.dtype, decimal)
            case "tensor":
                if 0 in (self.row_shape or ()):
                    raise Rejected("it is empty")
                return numbers.to_tensors(array, params.dtype, self.row_shape or ())
            case "sequence" if params.classes is not None:
                if not is_listlike(array.type):
                    raise wrong_kind(array.type, "a list of classes")
                steps = convert_items(array, partial(self.numbering.to_steps, params=params))
                return numbers.to_sequences(steps, params.dtype, ())
            case "sequence":
                return numbers.to_sequences(array, params.dtype, self.row_shape or ())
            case "text" if params.tags:
                return convert_items(as_items(array), _as_words)
            case "text":
                return self._tokens(array.cast(pa.string()))
            case "bytes":
                return array.cast(pa.binary())
            case "json" | "chat":
                return array if self.metadata.get(TYPE) == b"json" else to_json(array)
            case "label" if params.multiple:
                return to_label_lists(array, params, self._labels)
            case "label":
                return self._labels(array)
            case "image":
                return encoded.check_images(encoded.as_bytes(array))
            case "audio" if params.log_mel:
                return encoded.to_log_mel(encoded.as_bytes(array), params.log_mel)
        return encoded.check_audio(encoded.as_bytes(array))

    def _tokens(self, text: pa.Array) -> pa.Array:
        params = self.recipe.params
        if params.pair or not params.tokenizer:  # a pair is encoded once both texts are converted
            return text
        if self.recipe.tokenizer:
            return open_tokenizer(self.recipe.tokenizer).encode(text, params.eos)
        if params.eos:
            text = pc.binary_join_element_wise(text, params.eos, "")
        return bytes_as_lists(text)

    def _labels(self, array: pa.Array) -> pa.Array:
        params = self.recipe.params
        if self.numbering.names:
            return self.numbering.to_labels(array, params)
        if params.missing is not None:
            array = filled(array, params, ".")
        return to_labels(array, params, self._has_cells)


def _as_words(items: pa.Array) -> pa.Array:
    reject_where(items.is_null(), lambda _: "one of its words is null")
    return items.cast(pa.string())
