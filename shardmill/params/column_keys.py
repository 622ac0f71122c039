"""The `columns` section of params.yaml. Each column's own keys are those of its kind."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, SerializeAsAny

from shardmill.kinds.kind import ColumnKind
from shardmill.kinds.table import KINDS, kind_named


def declared_kind(keys: object) -> type[ColumnKind] | None:
    """Find the kind that a column's keys, which are not checked yet, give as their `type`."""
    name = _with_type(keys).get("type") if isinstance(keys, dict) else None
    return kind_named(name) if isinstance(name, str) and name in KINDS else None


def _with_type(keys: dict[str, object]) -> dict[str, object]:
    """A dropped column needs no type. As text, its cells raise no doubt about their numbers."""
    return {"type": "text", **keys} if keys.get("drop") else keys


def _as_its_kind(keys: object) -> object:
    """Check a column's keys against its kind. Without one, ColumnKind says what is wrong."""
    if not isinstance(keys, dict):
        return keys
    if kind := declared_kind(keys):
        return kind.model_validate(_with_type(keys))
    return {"type": keys["type"]} if "type" in keys else keys


def _with_partners(columns: dict[str, ColumnKind]) -> dict[str, ColumnKind]:
    """Declare each column that another names under a key such as pair, tags or prompt."""
    declared, tagged = dict(columns), set()
    for name, column in sorted(columns.items()):
        if not column.tags and (made := column.follower(name)) in columns:
            raise ValueError(f"{name} makes the column {made}. Remove its declaration.")
    named = ((n, c, *partner) for n, c in sorted(columns.items()) for partner in c.partners.items())
    for name, column, partner, wanted in named:
        if partner == name or partner in tagged:
            whose = "the column itself" if partner == name else "another column's tags"
            raise ValueError(f"{name} names {whose}. Name a column of its own.")
        own = declared.setdefault(partner, kind_named(wanted)(type=wanted))
        if (own.type, wanted) == ("tensor", "sequence"):  # as many boxes in every row
            continue
        if own.drop and not column.tags:
            declared[partner] = kind_named(wanted)(type=wanted, drop=True)
        elif own.type != wanted or own.tokenizer or own.multiple or own.drop:
            raise ValueError(
                f"columns.{partner} goes with {name}, so it should have type {wanted}, with no "
                "tokenizer or multiple. Correct it, or remove its declaration."
            )
        if column.tags:
            tagged.add(partner)
    return declared


# Without SerializeAsAny, a dump of the params would leave out each kind's own keys.
_Column = Annotated[SerializeAsAny[ColumnKind], BeforeValidator(_as_its_kind)]
Columns = Annotated[dict[str, _Column], AfterValidator(_with_partners)]
