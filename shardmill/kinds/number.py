"""`type: number`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from pydantic import model_validator

from shardmill.kinds.kind import Conversions
from shardmill.kinds.numeric import Numeric

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from shardmill.formats.manifest import Column

MEAN = "mean"  # as the value of `missing`


class Number(Numeric):
    """A number or a boolean in each row."""

    STORED_AS = "number"
    SHARED_KEYS = ("dtype", "missing")

    @model_validator(mode="after")
    def _missing_is_a_number(self) -> Self:
        if self.missing == MEAN and not self.standardize:
            raise ValueError("`missing: mean` needs `standardize: true`. Add it, or give a number.")
        if isinstance(self.missing, str) and self.missing != MEAN:
            raise ValueError(
                f"missing is {self.missing!r}, but the column holds numbers. Give a number."
            )
        return self

    def convert(self, values: pa.Array, conversions: Conversions) -> pa.Array:
        return conversions.to_numbers(values)

    @classmethod
    def batch_dtype(cls, column: Column) -> np.dtype:
        return column.number_dtype
