"""The keys under `rows` in params.yaml."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, JsonValue, StrictBool, model_validator

from shardmill.base.values import Count, SplitName, Value
from shardmill.params.entry import FunctionName


def _share_or_condition(value: object) -> object:
    is_share = isinstance(value, float) and 0 < value < 1
    if not (is_share or (isinstance(value, str) and value.strip())):
        raise ValueError(
            f"{value!r} is neither a share between 0 and 1, such as 0.1, nor a condition, such "
            "as \"day >= '2026-06-01'\"."
        )
    return value


_ShareOrCondition = Annotated[float | str, BeforeValidator(_share_or_condition)]


class Holdout(Value):
    fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    by: str | None = None
    split: SplitName = "validation"
    splits: dict[SplitName, _ShareOrCondition] = Field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The splits that it makes. DVC ignores the order of keys, so this order does too."""
        return sorted(self.splits or [self.split], key=lambda name: (name != "validation", name))

    @property
    def shares(self) -> dict[str, float]:
        found = {name: self.splits.get(name, self.fraction) for name in self.names}
        return {name: share for name, share in found.items() if isinstance(share, float)}

    @property
    def conditions(self) -> dict[str, str]:
        found = {name: self.splits.get(name) for name in self.names}
        return {name: text for name, text in found.items() if isinstance(text, str)}

    @model_validator(mode="after")
    def _says_what_to_hold_out(self) -> Self:
        if self.splits and (stray := {"fraction", "split"} & self.model_fields_set):
            raise ValueError(f"splits names each split and its share. Remove {min(stray)}.")
        if not self.splits and self.fraction is None:
            raise ValueError("give fraction, as in {fraction: 0.1}, or splits.")
        if round(total := sum(self.shares.values()), 15) >= 1:
            raise ValueError(f"the shares add up to {total:g}, which leaves train nothing.")
        return self


class MapKeys(Value):
    function: FunctionName
    args: dict[str, JsonValue] = Field(default_factory=dict)


def _as_keys(value: object) -> object:
    return {"function": value} if isinstance(value, str) else value


class Rows(Value):
    map: Annotated[MapKeys | None, BeforeValidator(_as_keys)] = None
    where: Annotated[str, Field(min_length=1)] | None = None
    max_bad: Count = 0
    dedup: StrictBool = False
    holdout: Holdout | None = None
