"""What the kinds that hold plain numbers share: `number`, `tensor` and `sequence`."""

from typing import Self

from pydantic import StrictBool, model_validator

from shardmill.kinds.kind import ColumnKind


class Numeric(ColumnKind):
    """A column of numbers, which `standardize` gives the mean 0 and the deviation 1 in train."""

    standardize: StrictBool = False

    @model_validator(mode="after")
    def _standardizes_measurements(self) -> Self:
        if not self.standardize:
            return self
        if self.dtype and not self.dtype.startswith("float"):
            raise ValueError(
                f"standardize gives fractions, which {self.dtype} cannot hold. Remove dtype."
            )
        if self.classes is not None:
            raise ValueError("standardize does not apply to classes. Remove one of the two keys.")
        if self.stack > 1:
            raise ValueError(
                "standardize would count the zeros that stack adds. Remove one of them."
            )
        return self


def is_standardized(params: ColumnKind) -> bool:
    return isinstance(params, Numeric) and params.standardize
