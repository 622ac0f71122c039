"""A loader's state: where it stands, and what that place is relative to."""

import dataclasses
from typing import Annotated, ClassVar

from pydantic import Field, StrictBool, StrictInt, StrictStr

from shardmill.base.errors import Error
from shardmill.base.values import Value
from shardmill.formats.document import Added, Document
from shardmill.loading.planning.batching import Batching
from shardmill.loading.planning.mix import Mix

_NAME = "The loader state"
_Count = Annotated[int, Field(strict=True, ge=0, lt=2**53)]

_DEFAULTS = {field.name: field.default for field in dataclasses.fields(Batching)}


class DatasetShare(Value):
    """One dataset of a loader, named by its content, and the rows that it gives each epoch."""

    revision: StrictStr
    split: StrictStr
    rows: _Count
    view: Annotated[StrictStr | None, Added()] = None
    by: Annotated[StrictStr, Added()] = "rows"

    def __str__(self) -> str:
        view = f", {self.view}" if self.view else ""
        by = "" if self.by == "rows" else f", mixed by {self.by}"
        return f"{self.rows:,} rows of {self.split!r} at revision {self.revision}{view}{by}"


class State(Document):
    """A loader's place in an epoch, with the data and the settings that give it its meaning.

    `batch` and `offset` say what comes next. `finished` says that nothing does this epoch.
    `drops_surplus` says that `drop_last` also leaves out the steps that other epochs lack.
    """

    REMEDY: ClassVar[str] = "Pass what Loader.state_dict() returned, unchanged."

    data: tuple[DatasetShare, ...]
    settings: dict[str, StrictBool | StrictInt | StrictStr | None]
    epoch: _Count
    batch: _Count = 0
    offset: _Count = 0
    finished: StrictBool = False
    drops_surplus: Annotated[StrictBool, Added()] = False

    @classmethod
    def initial(cls, mix: Mix, batching: Batching) -> "State":
        data = tuple(
            DatasetShare(
                revision=data.revision, split=data.split, rows=rows, view=data.view.name, by=mix.by
            )
            for data, rows in zip(mix.datasets, mix.rows, strict=True)
        )
        settings = {
            name: value
            for name, value in dataclasses.asdict(batching).items()
            if value != _DEFAULTS[name]
        }
        return cls(data=data, settings=settings, epoch=0)

    @property
    def all_settings(self) -> dict[str, object]:
        """The settings, with those that are left out because they have their defaults."""
        return _DEFAULTS | self.settings

    def restore(self, fields: object) -> "State":
        """Reads a saved state, and refuses it unless its position means the same for this one."""
        saved = State.from_fields(fields, _NAME)
        if saved.data != self.data:
            then, now = (" and ".join(map(str, state.data)) or "no data" for state in (saved, self))
            raise Error(
                f"The loader state is for {then}, but this loader reads {now}. Open the state's "
                "data with Dataset(rev=...) and the same view, or start a new epoch with "
                "set_epoch()."
            )
        if unknown := sorted(saved.settings.keys() - _DEFAULTS.keys()):
            raise Error(
                f"The loader state was saved with the setting {unknown[0]!r}, which this shardmill "
                "does not know. Upgrade shardmill."
            )
        theirs, ours = saved.all_settings, self.all_settings
        if changed := [key for key in ours if theirs[key] != ours[key]]:
            then, now = (", ".join(f"{key}={s[key]}" for key in changed) for s in (theirs, ours))
            raise Error(
                f"The loader state was saved with {then}, but this loader has {now}. Use the "
                "saved settings, or start a new epoch with set_epoch()."
            )
        return saved.model_copy(update={"settings": self.settings})

    @classmethod
    def damaged(cls, cause: str) -> Error:
        return cls._damaged(_NAME, cause)
