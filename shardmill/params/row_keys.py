"""The keys under `rows` in params.yaml."""

from typing import Annotated

from pydantic import Field, StrictBool

from shardmill.base.values import Count, SplitName, Value


class Holdout(Value):
    fraction: Annotated[float, Field(gt=0, lt=1)]
    by: str | None = None
    split: SplitName = "validation"


class Rows(Value):
    max_bad: Count = 0
    dedup: StrictBool = False
    holdout: Holdout | None = None
