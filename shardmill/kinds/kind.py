"""The base of every column kind.

Reading params.yaml imports the kinds that it declares, also in stages that touch no row. So the
files of this package import NumPy and Arrow inside the methods that use them.
"""

from __future__ import annotations

import builtins
import numbers
import re
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Protocol, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    model_validator,
)

from shardmill.base.errors import Error, suggest
from shardmill.base.values import Positive, Value
from shardmill.kinds.preview import Preview, plain_preview
from shardmill.kinds.table import KINDS, kind_named

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from shardmill.formats.manifest import Column

Dtype = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64",
]  # fmt: skip
Name = Annotated[str, Field(min_length=1)]
Classes = tuple[str | int, ...]
LENGTH_KEYS = ("max_length", "overflow", "stride", "truncate_side")


def _known_kind(name: object) -> object:
    if not (isinstance(name, str) and name in KINDS):
        raise ValueError(f"{name!r} is not allowed. {suggest(name, KINDS)}")
    return name


def _length_limit(limit: object) -> object:
    percentile = isinstance(limit, str) and re.fullmatch(r"p(100|[1-9]\d?(\.\d+)?)", limit)
    if not (limit is None or percentile or (type(limit) is int and 0 < limit < 2**31)):
        raise ValueError(f"{limit!r} is neither a length, such as 512, nor a percentile, as p99.")
    return limit


def _distinct(classes: Classes) -> Classes:
    if len(set(map(str, classes))) < len(classes):
        raise ValueError("classes names a class twice. Remove one.")
    return classes


class Bpe(Value):
    """The keys of a tokenizer that is trained on its column."""

    vocab_size: Annotated[int, Field(strict=True, ge=256, le=2**22)] = 8000
    special_tokens: tuple[str, ...] = ()


class Conversions(Protocol):
    """The build's conversions into the stored types, which it lends to `ColumnKind.convert`.

    They apply the column's shared keys, and what its source knows, such as the decimal mark or a
    tokenizer. A kind is handed them so that reading a revision never imports the build.
    """

    def to_numbers(self, values: pa.Array) -> pa.Array: ...
    def to_tensors(self, values: pa.Array) -> pa.Array: ...
    def to_sequences(self, values: pa.Array) -> pa.Array: ...
    def to_text(self, values: pa.Array) -> pa.Array: ...
    def to_labels(self, values: pa.Array) -> pa.Array: ...
    def to_json(self, values: pa.Array) -> pa.Array: ...


class ColumnKind(Value):
    """A subclass is a kind of column, and an instance is one column as params.yaml declares it.

    The build uses the instance. A stored column has no params, so what reads a revision uses the
    class methods. A new kind extends the kind that it is stored as, adds its own keys as fields,
    overrides `convert`, and has a line in `table.KINDS`.
    """

    # A kind that was only unpickled, as on a cluster, must still be able to dump its keys.
    model_config = ConfigDict(defer_build=False)

    # The manifest's type for it, unless a key such as `tokenizer` makes it a sequence.
    STORED_AS: ClassVar[str | None] = None
    # Which of the shared keys below it takes, beside `type` and `drop`.
    SHARED_KEYS: ClassVar[tuple[str, ...]] = ()
    # Whether each value is a file, which stays encoded until a decoder is asked for.
    HOLDS_FILES: ClassVar[bool] = False
    # How its files start, as a pattern, so that the kind can be suggested for plain bytes.
    MAGIC: ClassVar[bytes | None] = None
    # Beside arrays, the values from a transform that are stacked. Any others are listed.
    STACKED_TYPES: ClassVar[tuple[builtins.type, ...]] = (numbers.Number, list, tuple)

    type: Annotated[str, BeforeValidator(_known_kind)]
    drop: StrictBool = False

    # The shared keys, which the build itself applies.
    dtype: Dtype | None = None
    shape: tuple[Positive, ...] | None = None
    missing: StrictStr | StrictInt | StrictFloat | None = None
    classes: Annotated[Classes, AfterValidator(_distinct)] | None = None
    num_classes: Positive | None = None
    multiple: StrictBool = False
    separator: Name | None = None
    tokenizer: str | None = None
    bpe: Bpe | None = None
    eos: Name | None = None
    control_tokens: StrictBool = False
    pair: Name | None = None
    tags: Name | None = None
    stack: Positive = 1
    max_length: Annotated[int | str | None, BeforeValidator(_length_limit)] = None
    overflow: Literal["truncate", "split", "drop"] = "truncate"
    stride: Positive | None = None
    truncate_side: Literal["right", "left"] = "right"

    # Checking params.yaml. A kind adds checks as pydantic validators of its own.

    @classmethod
    def allowed_keys(cls) -> list[str]:
        own = [key for key in cls.model_fields if key not in ColumnKind.model_fields]
        return ["type", *own, *cls.SHARED_KEYS, "drop"]

    def given_keys(self) -> set[str]:
        """List the keys that are not at their defaults, beside `type` and `drop`."""
        return set(self.model_dump(exclude_defaults=True)) - {"type", "drop"}

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        given = self.given_keys()
        if self.drop and given:
            raise ValueError(f"{min(given)} has no effect on a column that is dropped. Remove it.")
        if stray := given.difference(self.allowed_keys()):
            raise ValueError(
                f"{min(stray)} does not apply to type {self.type}. Remove it. The keys of that "
                f"type are {', '.join(self.allowed_keys()[1:])}."
            )
        if self.overflow == "split" and self.max_length is None:
            raise ValueError("`overflow: split` needs max_length, the length of a segment.")
        if self.stride and self.overflow != "split":
            raise ValueError("stride needs `overflow: split`, whose segments it sets apart.")
        if self.overflow == "drop" and self.max_length is None:
            raise ValueError("`overflow: drop` needs max_length, the length of the longest row.")
        return self

    def refuse_length_keys(self, needed: str) -> None:
        """Refuse the keys of a sequence, for a column that is none without the key `needed`."""
        if stray := self.given_keys() & {"stack", *LENGTH_KEYS}:
            raise ValueError(f"{min(stray)} counts tokens or frames. Add {needed}, or remove it.")

    # Writing a revision.

    def convert(self, values: pa.Array, conversions: Conversions) -> pa.Array:
        """Convert a chunk of a source's values to their stored form, a row for each row.

        The values have the source's type: a CSV's cells are text, and a JSON number is a number.
        For bad values, raise `compute.rejected.Rejected` with a reason that quotes none of them;
        the build finds the rows and names their places.
        """
        raise NotImplementedError

    def lengths(self, converted: pa.Array) -> np.ndarray:
        """Measure converted values in the unit of `max_length`. A null has the length 0."""
        from shardmill.compute.lists import lengths_of

        return lengths_of(converted)

    @property
    def has_own_conversion(self) -> bool:
        """Whether it overrides the `convert` of the kind that it is stored as.

        Its source's values then say nothing of the stored ones, so the build takes shapes and
        signatures from what it converts them to.
        """
        if self.STORED_AS is None:
            return False
        return type(self).convert is not kind_named(self.STORED_AS).convert

    @property
    def converted_shape(self) -> tuple[int, ...] | None:
        """The shape of a tensor, or of one item of a sequence, if the keys alone decide it."""
        return None

    @property
    def libraries(self) -> tuple[str, ...]:
        """The libraries that `convert` uses whose versions could change the stored bytes."""
        return ()

    @property
    def read_as(self) -> str:
        """The type that readers are asked to give, such as a file's content for its path."""
        if self.has_own_conversion and not self.HOLDS_FILES:
            return self.type  # no reader knows it, so the values come as they are
        return self.STORED_AS or self.type

    @property
    def has_template(self) -> bool:
        """Whether its tokenizer's chat template writes its text, special tokens included."""
        return False

    @property
    def template_file(self) -> str | None:
        """The path of a chat template that takes the place of its tokenizer's."""
        return None

    @property
    def language(self) -> tuple[str, str] | None:
        """The key and the code of the language with which its tokenizer marks each text."""
        return None

    @property
    def has_prompt(self) -> bool:
        """Whether each of its rows is the completion of another column's."""
        return False

    @property
    def partners(self) -> dict[str, str]:
        """The source's columns that go with this one, such as its `pair`, each with its type."""
        return {}

    def follower(self, name: str) -> str | None:
        """Name the stored column that has an item for each token of this one, which is `name`.

        That is a chat's loss mask, a pair's type ids, or the words' tags.
        """
        return None

    # Reading a revision.

    @classmethod
    def batch_dtype(cls, column: Column) -> np.dtype | None:
        """Choose the type of the column's tensor in a batch. None makes the column a list."""
        return None

    @classmethod
    def to_python(cls, name: str, values: pa.Array) -> list[Any]:
        """Turn stored values into Python's own, for a Dataset's rows and a batch's lists."""
        try:
            return values.to_pylist()
        except (ValueError, OverflowError, LookupError) as error:  # such as a date after 9999
            raise Error(
                f"Column {name!r} has a value that Python cannot hold ({error}). Leave it out with "
                "Loader's columns=[...], or read it with Dataset.to_arrow()."
            ) from None

    @classmethod
    def is_padded(cls, dimensions: int) -> bool:
        """Whether the arrays that a decoder or a transform makes of it are always sequences."""
        return False

    @classmethod
    def preview(cls, value: pa.Scalar, column: Column, classes: Classes) -> Preview:
        """Show a stored value, which is not null, in the report and in a notebook."""
        return plain_preview(value)
