"""The items of `rows.steps` in params.yaml, and the table of the kinds of step."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, StrictBool

from shardmill.base.errors import suggest
from shardmill.base.values import SplitName, Value

# Each kind's class, by the key that marks its steps. The classes lie in a higher layer and need
# Arrow, so one is imported only when params.yaml uses it.
ROW_STEPS = {
    "map": "shardmill.rows.map:Map",
    "where": "shardmill.rows.where:Where",
    "join": "shardmill.rows.join:Join",
    "decontaminate": "shardmill.rows.decontaminate:Decontaminate",
}
_OTHER_STEPS = ("dedup", "holdout")


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1)]
ColumnNames = Annotated[tuple[Text, ...], BeforeValidator(_as_list), Field(min_length=1)]
_SplitNames = Annotated[tuple[SplitName, ...], BeforeValidator(_as_list), Field(min_length=1)]
_StepName = Annotated[str, Field(pattern=r"^\w[\w .-]{0,63}$")]


class StepParams(Value):
    """The keys that every row step has. A kind adds its own, of which one is its name.

    A key with `exclude=True` changes no row that the step gives, so no digest holds it.
    """

    name: _StepName = Field("", exclude=True)
    splits: _SplitNames | None = Field(None, exclude=True)
    cache: StrictBool = Field(False, exclude=True)

    @property
    def kind(self) -> str:
        return next(key for key in type(self).model_fields if key in ROW_STEPS)

    def applies_to(self, split: str) -> bool:
        return self.splits is None or split in self.splits

    def check_splits(self, splits: Collection[str], held_out: Collection[str]) -> None:
        """Raise a ValueError if it names a split that is not among the sources' `splits`."""
        for name in self.splits or ():
            require_split("splits", name, splits, held_out)


def require_split(key: str, name: str, splits: Collection[str], held_out: Collection[str]) -> None:
    if name in held_out:
        raise ValueError(
            f"{key}: rows.holdout makes {name!r} only after the steps, from train. Name a split "
            "of `sources`."
        )
    if name not in splits:
        raise ValueError(f"{key}: `sources` has no split {name!r}. {suggest(name, splits)}")


def row_step_class(kind: str) -> Any:
    return resolve_name(ROW_STEPS[kind])


def checked_step(item: object) -> StepParams:
    """An item of `rows.steps`, as the params of its kind."""
    if not isinstance(item, dict):
        raise ValueError('expected keys and values, as in {where: "score > 0.5"}.')
    model = row_step_class(_kind_of(item)).Params
    for key in item:
        if key not in model.model_fields:
            raise ValueError(f"unknown key {key!r}. {suggest(key, model.model_fields)}")
    return model.model_validate(item)


def _kind_of(item: dict[Any, Any]) -> str:
    kinds = [key for key in item if key in ROW_STEPS]
    if len(kinds) == 1:
        return kinds[0]
    if kinds:
        raise ValueError(f"it has both {kinds[0]} and {kinds[1]}. Write a step for each.")
    for key in item:
        if key in _OTHER_STEPS:
            raise ValueError(f"{key} always comes after the steps. Write it as rows.{key}.")
        if key not in StepParams.model_fields and get_close_matches(str(key).lower(), ROW_STEPS):
            raise ValueError(f"unknown step {key!r}. {suggest(key, ROW_STEPS)}")
    raise ValueError(f"say what the step does, with one of the keys {', '.join(ROW_STEPS)}.")


def _named(steps: Sequence[StepParams]) -> tuple[StepParams, ...]:
    """Give each step a name of its own. Those that lack one become `where`, `where-2` and so on."""
    given = Counter(step.name for step in steps if step.name)
    for name, times in given.items():
        if times > 1 or name in (*_OTHER_STEPS, "overflow", "quarantine"):
            raise ValueError(f"the name {name!r} is taken by another step. Choose another.")
    free = {step.kind: _free_names(step.kind, given) for step in steps}
    return tuple(
        step.model_copy(update={"name": step.name or next(free[step.kind])}) for step in steps
    )


def _free_names(kind: str, taken: Collection[str]) -> Iterator[str]:
    name, number = kind, 1
    while True:
        if name not in taken:
            yield name
        number += 1
        name = f"{kind}-{number}"


Steps = Annotated[tuple[Annotated[Any, PlainValidator(checked_step)], ...], AfterValidator(_named)]
