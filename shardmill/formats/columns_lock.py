"""columns.lock: what was learned from rows, and must stay the same as the data grows."""

import hashlib
import json
from typing import Annotated, ClassVar, Self

from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt, model_validator

from shardmill.base.values import Value
from shardmill.formats.document import Added, Lock

_Deviation = Annotated[FiniteFloat, Field(gt=0)]


def digest(*parts: object) -> str:
    """A short name for plain values and params. Defaults are left out, so new keys change none."""

    dumped: dict[int, object] = {}  # a million sources may share one value

    def plain(value: object) -> object:
        assert isinstance(value, Value)
        if id(value) not in dumped:
            dumped[id(value)] = value.model_dump(mode="json", exclude_defaults=True)
        return dumped[id(value)]

    text = json.dumps(parts, default=plain, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Moments(Value):
    """A column's mean and standard deviation in train: numbers, or a list with one a feature."""

    mean: FiniteFloat | tuple[FiniteFloat, ...]
    std: _Deviation | tuple[_Deviation, ...]

    @model_validator(mode="after")
    def _have_one_length(self) -> Self:
        if not self.features or self.features != _count(self.std):
            raise ValueError("mean and std must each have a number for every feature")
        return self

    @property
    def features(self) -> int:
        return _count(self.mean)


def _count(numbers: float | tuple[float, ...]) -> int:
    return len(numbers) if isinstance(numbers, tuple) else 1


class ColumnsLock(Lock):
    """The types, classes, moments, length limits and tokenizers that earlier builds settled.

    Each entry is keyed by the params that made it, so other params leave it alone.
    """

    REMEDY: ClassVar[str] = "Restore it from Git; deleting it would renumber the classes."

    schemas: dict[str, dict[str, str]] = Field(default_factory=dict)
    classes: dict[str, tuple[str | int, ...]] = Field(default_factory=dict)
    max_lengths: dict[str, PositiveInt] = Field(default_factory=dict)
    tokenizers: dict[str, str] = Field(default_factory=dict)
    templates: Annotated[dict[str, str], Added()] = Field(default_factory=dict)
    pad_ids: Annotated[dict[str, NonNegativeInt], Added()] = Field(default_factory=dict)
    moments: Annotated[dict[str, Moments], Added()] = Field(default_factory=dict)
    fitted_classes: Annotated[dict[str, tuple[str, ...]], Added()] = Field(default_factory=dict)
