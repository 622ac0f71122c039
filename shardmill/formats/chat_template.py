"""A chat template as it is pinned and stored, with all else that decides what it renders."""

from typing import Annotated, ClassVar

from pydantic import Field

from shardmill.formats.document import Document
from shardmill.formats.manifest import Manifest


class ChatTemplate(Document):
    """A chat column's Jinja template, with the values that it is rendered with.

    `day` stands in for the clock. `tool_template` is for chats with tools, where they differ.
    """

    REMEDY: ClassVar[str] = Manifest.REMEDY

    template: str
    tool_template: str | None
    special_tokens: dict[str, str]
    day: Annotated[str, Field(pattern=r"^\d{4}-\d\d-\d\d$")] | None
