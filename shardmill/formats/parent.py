"""A revision that another one takes rows from, as the manifest and sources.lock name it."""

from typing import Annotated

from pydantic import Field

from shardmill.base.values import Value


class Parent(Value):
    """Rows of another revision's split. `project` and `where` are as params.yaml has them."""

    project: str
    revision: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    tag: str | None = None
    split: str
    where: str | None = None

    def __str__(self) -> str:
        chosen = f", where {self.where}" if self.where else ""
        return f"{self.split} of {self.project} at {self.tag or self.revision[:12]}{chosen}"


class PinnedParent(Parent):
    """A parent in sources.lock, with the `rev` that was asked for.

    The rest is from its manifest. It lies here, so that a new class or key changes no pinned file.
    """

    rev: str | None = None
    classes: dict[str, tuple[str | int, ...]] = Field(default_factory=dict)
    key: str | None = None
    length: str | None = None

    def in_manifest(self) -> Parent:
        return Parent(**self.model_dump(include=set(Parent.model_fields)))
