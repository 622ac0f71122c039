"""Claims: the records by which a project keeps its data in a place that others use too."""

from datetime import date
from typing import ClassVar, Literal

from shardmill.formats.document import Document

CLAIMS_FOLDER = "shardmill"  # in a DVC remote or cache


class Claim(Document):
    """A project's statement that it needs a build's files, so that no `gc` removes them.

    A `tag` claim keeps a published revision and its number. A `push` claim keeps files that are
    on their way to becoming one. A `record` claim keeps an unpublished build that a run used.
    """

    REMEDY: ClassVar[str] = "Remove it, and refresh the project whose revision it names."

    kind: Literal["tag", "push", "record"]
    name: str  # unique in the repository: the tag, or else the kind and a digest
    repository: str  # an id that all the clones of a Git repository share
    project: str  # the project's folder in that repository
    clone: str  # an id of the one copy of the project that made the claim
    day: date
    outs: dict[str, str]  # DVC's address of each out, by its path
    files: tuple[str, ...] = ()  # for a push, as the outs' listings arrive last
    tag: str | None = None
    given_up: bool = False  # it keeps no file any more, but its number stays taken


class Removal(Document):
    """The addresses that a `gc` is removing now."""

    REMEDY: ClassVar[str] = "Remove it."

    addresses: tuple[str, ...]
