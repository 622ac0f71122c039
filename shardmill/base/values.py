"""Frozen values, and the checked types that params and stored formats share."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from shardmill.base.sizes import parse_size

_PLAIN_NAME = re.compile(r"(?a)\w[\w .-]*+(?:/\w[\w .-]*+)*+")


class Value(BaseModel):
    """A frozen value that refuses unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def is_plain_name(name: str) -> bool:
    """Whether this is a relative path with nothing odd in it, as most of millions are."""
    return len(name) < 256 and _PLAIN_NAME.fullmatch(name) is not None


def check_name(name: str) -> str:
    """A name becomes a path below data/downloads, so it must stay there."""
    if is_plain_name(name):
        return name
    for part in name.split("/"):
        if part in ("", ".", ".."):
            raise ValueError("the name has an empty part, '.' or '..'")
        if re.search(r"[\x00-\x1f\ud800-\udfff]", part):
            raise ValueError("the name has a control character or is not UTF-8")
        if len(part.encode()) > 255:
            raise ValueError("a part of the name is over the limit of 255 bytes")
    return name


def _split_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise ValueError(f"{name!r} cannot name a split. Use letters, digits, '_', '-' and '.'.")
    return name


Size = Annotated[int, BeforeValidator(parse_size)]
Count = Annotated[int, Field(strict=True, ge=0, lt=2**63)]
Positive = Annotated[int, Field(strict=True, ge=1, lt=2**31)]
Fraction = Annotated[float, Field(ge=0, le=1)]
SplitName = Annotated[str, AfterValidator(_split_name)]
