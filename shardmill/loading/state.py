"""A loader's state: where it stands, and what that place is relative to."""

from dataclasses import asdict
from typing import Annotated, ClassVar

from pydantic import Field, StrictBool, StrictInt, StrictStr

from shardmill.base.errors import Error
from shardmill.base.values import Value
from shardmill.loading.planning.batching import Batching
from shardmill.loading.planning.mix import Mix
from shardmill.stored.document import Document

_Count = Annotated[int, Field(strict=True, ge=0, lt=2**53)]


class Share(Value):
    """One dataset, by content, and the rows that it gives each epoch."""

    revision: StrictStr
    split: StrictStr
    rows: _Count

    def __str__(self) -> str:
        return f"{self.rows:,} rows of {self.split!r} at revision {self.revision}"


class State(Document):
    """`batch` and `offset` say what comes next. `finished` says that nothing does this epoch."""

    REMEDY: ClassVar[str] = "Pass what Loader.state_dict() returned, unchanged."

    data: tuple[Share, ...]
    settings: dict[str, StrictBool | StrictInt | None]
    epoch: _Count
    batch: _Count = 0
    offset: _Count = 0
    finished: StrictBool = False

    @classmethod
    def initial(cls, mix: Mix, batching: Batching) -> "State":
        data = tuple(
            Share(revision=data.revision, split=data.split, rows=rows)
            for data, rows in zip(mix.datasets, mix.rows, strict=True)
        )
        return cls(data=data, settings=asdict(batching), epoch=0)

    def restore(self, fields: object) -> "State":
        """A saved state, provided that its position means the same here."""
        saved = State.from_fields(fields, "The loader state")
        if saved.data != self.data:
            then, now = (" and ".join(map(str, state.data)) or "no data" for state in (saved, self))
            raise Error(
                f"The loader state is for {then}, but this loader reads {now}. Open the state's "
                "data with Dataset(rev=...), or start a new epoch with set_epoch()."
            )
        if saved.settings.keys() != self.settings.keys():
            raise self.damaged("its settings are not a loader's")
        if changed := [key for key, value in self.settings.items() if saved.settings[key] != value]:
            then, now = (
                ", ".join(f"{key}={state.settings[key]}" for key in changed)
                for state in (saved, self)
            )
            raise Error(
                f"The loader state was saved with {then}, but this loader has {now}. Use the "
                "saved settings, or start a new epoch with set_epoch()."
            )
        return saved

    @classmethod
    def damaged(cls, cause: str) -> Error:
        return cls._damaged("The loader state", cause)
