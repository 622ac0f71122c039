"""`type: label`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from pydantic import model_validator

from shardmill.base.text import visible
from shardmill.base.values import Positive
from shardmill.kinds.kind import Classes, ColumnKind, Conversions, Name
from shardmill.kinds.preview import Preview

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from shardmill.formats.manifest import Column


class Label(ColumnKind):
    """A class in each row or, with `multiple`, a list of them. Classes are stored by number."""

    STORED_AS = "label"
    SHARED_KEYS = ("classes", "num_classes", "missing", "multiple", "separator")

    # With `unknown`, the classes are those that train has `min_count` times, and never grow.
    unknown: Name | None = None
    min_count: Positive = 1

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.separator and not self.multiple:
            raise ValueError("separator divides labels. Add `multiple: true`, or remove it.")
        if self.classes is not None and self.num_classes is not None:
            raise ValueError("give classes or num_classes, not both.")
        if self.min_count > 1 and not self.unknown:
            raise ValueError("min_count needs a class for the rarer labels. Add `unknown: other`.")
        if self.unknown and (self.classes is not None or self.num_classes):
            fixed = "num_classes" if self.num_classes else "classes"
            raise ValueError(f"unknown takes the classes from train. Remove it, or {fixed}.")
        return self

    @model_validator(mode="after")
    def _missing_is_a_class(self) -> Self:
        if (value := self.missing) is None:
            return self
        if isinstance(value, float) or value == "":
            raise ValueError(f"missing is {value!r}. Give the name or the number of a class.")
        if self.classes is not None and str(value) not in map(str, self.classes):
            raise ValueError(f"missing is {value!r}, which is not among classes. Add it there.")
        if self.num_classes and not (isinstance(value, int) and 0 <= value < self.num_classes):
            raise ValueError(f"missing is {value!r}. Give a class from 0 to num_classes - 1.")
        return self

    def convert(self, values: pa.Array, conversions: Conversions) -> pa.Array:
        return conversions.to_labels(values)

    @classmethod
    def batch_dtype(cls, column: Column) -> np.dtype:
        import numpy as np

        return np.dtype(bool if column.multiple else np.int64)

    @classmethod
    def preview(cls, value: pa.Scalar, column: Column, classes: Classes) -> Preview:
        if column.multiple:
            return Preview(visible(", ".join(str(classes[number]) for number in value.as_py())))
        if value.as_py() < 0:
            return Preview(detail="unlabelled")
        return Preview(visible(classes[value.as_py()]))
