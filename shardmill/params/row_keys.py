"""The keys under `rows` in params.yaml."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, TypeAdapter, model_validator
from pydantic_core.core_schema import CoreSchema, no_info_plain_validator_function

from shardmill.base.values import Count, SplitName, Value
from shardmill.params.entry import FunctionName
from shardmill.params.step_keys import StepParams, Steps, Text, checked_step, row_step_class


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
    """The splits to make from train's rows: one `fraction`, or several `splits`."""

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


@dataclass(frozen=True)
class StepKey:
    """The mark of a key of `Rows` that is a corpus step. `path` names its class, as module:name.

    The class checks the key's value. It lies in a higher layer and needs Arrow, so it is imported
    only when params.yaml has its key.
    """

    path: str

    def step_class(self) -> Any:
        return resolve_name(self.path)

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        return no_info_plain_validator_function(self._checked)

    def _checked(self, value: object) -> object:
        """A step is off under `null`, and under `false` if its type allows that."""
        checked = None if value is None else _adapter(self.step_class()).validate_python(value)
        return None if checked is False else checked


@cache
def _adapter(step_class: Any) -> TypeAdapter[Any]:
    return TypeAdapter(step_class.Params)


class ShortMap(Value):
    """The value of `rows.map`."""

    function: FunctionName
    args: dict[str, JsonValue] = Field(default_factory=dict)


def _spelt_out(value: object) -> object:
    return {"function": value} if isinstance(value, str) else value


class Rows(Value):
    """The section `rows`. `map` and `where` are the short way to write two `steps`."""

    key: str | None = None
    map: Annotated[ShortMap | None, BeforeValidator(_spelt_out)] = None
    where: Text | None = None
    # Not in this value's digest, since a generation depends only on the steps of its own split.
    steps: Steps | None = Field(default=None, exclude=True)
    max_bad: Count = 0
    dedup: Annotated[Any, StepKey("shardmill.rows.dedup:Dedup")] = None
    holdout: Holdout | None = None

    @classmethod
    def step_keys(cls) -> dict[str, StepKey]:
        marks = ((key, mark) for key, field in cls.model_fields.items() for mark in field.metadata)
        return {key: mark for key, mark in marks if isinstance(mark, StepKey)}

    @model_validator(mode="after")
    def _has_one_order(self) -> Self:
        if self.steps and (self.map or self.where):
            raise ValueError(
                f"{'map' if self.map else 'where'} beside steps leaves their order open. Move it "
                "into steps."
            )
        return self

    def row_steps(self) -> list[StepParams]:
        """The params of each row step, in order, whichever way they are written."""
        steps = list(self.steps or ())
        if self.map:
            item = {"name": "map", "map": self.map.function, "args": self.map.args}
            steps.append(checked_step(item))
        if self.where:
            steps.append(checked_step({"name": "where", "where": self.where}))
        return steps

    def check_splits(self, splits: Collection[str]) -> None:
        """Raise a ValueError if a step names a split that is not among the sources' `splits`."""
        for step in self.steps or ():
            try:
                step.check_splits(splits, self.holdout.names if self.holdout else ())
            except ValueError as error:
                raise ValueError(f"rows.steps.{step.name}.{error}") from None

    def in_use(self) -> list[tuple[str, Any, Any]]:
        """The key, the class and the params of each step, with the row steps first."""
        row_steps = [(step.kind, row_step_class(step.kind), step) for step in self.row_steps()]
        return row_steps + [
            (key, mark.step_class(), given)
            for key, mark in self.step_keys().items()
            if (given := getattr(self, key)) is not None
        ]

    @property
    def corrections(self) -> dict[str, int]:
        """The correction number of each kind of step that is in use."""
        return {key: step_class.correction for key, step_class, _ in self.in_use()}
