"""A loader's state: where it stands, and what that place is relative to."""

import dataclasses
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Annotated, Any, ClassVar

from pydantic import Field, StrictBool, StrictInt, StrictStr

from shardmill.base.errors import Error
from shardmill.base.values import Value
from shardmill.formats.document import Added, Document
from shardmill.loading.planning.batching import Batching, whole_number
from shardmill.loading.planning.mix import Mix

_NAME = "The loader state"
_Count = Annotated[int, Field(strict=True, ge=0, lt=2**53)]

_DEFAULTS = {field.name: field.default for field in dataclasses.fields(Batching)}


class DatasetShare(Value):
    """One dataset of a stage, named by its content, and the rows that it gives each epoch.

    `sized` says that its Mix was given `rows` or `tokens`.
    """

    revision: Annotated[str, Field(strict=True, pattern="^[0-9a-f]{64}$")]
    split: StrictStr
    rows: _Count
    view: Annotated[StrictStr | None, Added()] = None
    by: Annotated[StrictStr, Added()] = "rows"
    sized: Annotated[StrictBool, Added()] = False
    tokens: Annotated[_Count | None, Added(version=2)] = None
    stage: Annotated[_Count, Added(version=2)] = 0

    def __str__(self) -> str:
        amount = f"{self.rows:,} rows" if self.tokens is None else f"{self.tokens:,} tokens"
        view = f", {self.view}" if self.view else ""
        by = "" if self.by == "rows" else f", mixed by {self.by}"
        stage = f", in stage {self.stage + 1}" if self.stage else ""
        return f"{amount} of {self.split!r} at revision {self.revision}{view}{by}{stage}"


class Place(Value):
    """A loader's place in an epoch, with the data and the settings that give it its meaning.

    `batch` and `offset` say what comes next. `finished` says that nothing does this epoch.
    `drops_surplus` says that `drop_last` also leaves out the steps that other epochs lack.
    `continued_epoch` is the epoch that carries on from the loader before this one.
    """

    data: tuple[DatasetShare, ...]
    settings: dict[str, StrictBool | StrictInt | StrictStr | None]
    epoch: _Count
    batch: _Count = 0
    offset: _Count = 0
    finished: StrictBool = False
    drops_surplus: Annotated[StrictBool, Added()] = False
    continued_epoch: Annotated[_Count | None, Added(version=2)] = None

    @property
    def all_settings(self) -> dict[str, Any]:
        """The settings, with those that are left out because they have their defaults."""
        return _DEFAULTS | self.settings

    @property
    def is_between_epochs(self) -> bool:
        """Whether it was saved after one epoch's loop had ended, and before the next had begun."""
        has_begun = self.batch or self.offset or self.finished
        return not has_begun and self.epoch not in (0, self.continued_epoch)

    @property
    def has_ended(self) -> bool:
        """Whether `last_epoch` has given all its rows."""
        return self.finished or self.is_between_epochs

    @property
    def last_epoch(self) -> int:
        return self.epoch - self.is_between_epochs

    @property
    def following_epoch(self) -> int:
        return self.last_epoch + 1

    @property
    def is_continued(self) -> bool:
        """Whether `last_epoch` was begun by an earlier loader."""
        return self.last_epoch == self.continued_epoch

    def batching(self) -> Batching:
        self.check_settings()
        try:
            for name in ("window", "multiple"):
                whole_number(name, self.all_settings[name], least=1, below=2**63)
            return Batching(**self.all_settings)
        except Error as error:
            raise State.damaged(str(error).rstrip(".")) from None

    def check_settings(self) -> None:
        if unknown := sorted(self.settings.keys() - _DEFAULTS.keys()):
            raise Error(
                f"The loader state was saved with the setting {unknown[0]!r}, which this shardmill "
                "does not know. Upgrade shardmill."
            )


class State(Document, Place):
    """A place, and the `history` of the places at which the run changed its loader.

    `projects` says where each of their revisions was opened. That is a hint, and never compared.
    """

    VERSION: ClassVar[int] = 2
    REMEDY: ClassVar[str] = "Pass what Loader.state_dict() returned, unchanged."

    history: Annotated[tuple[Place, ...], Added(version=2)] = ()
    projects: Annotated[dict[str, StrictStr], Added()] = Field(default_factory=dict)

    @classmethod
    def initial(cls, stages: Sequence[Mix], batching: Batching) -> "State":
        data = tuple(
            DatasetShare(
                revision=data.revision,
                split=data.split,
                rows=mix.rows[place],
                view=data.view.name,
                by=mix.by,
                sized=mix.is_sized,
                tokens=mix.tokens[place] if mix.tokens else None,
                stage=stage,
            )
            for stage, mix in enumerate(stages)
            for place, data in enumerate(mix.datasets)
        )
        settings = {
            name: value
            for name, value in dataclasses.asdict(batching).items()
            if value != _DEFAULTS[name]
        }
        projects = {data.revision: data.repository.name for mix in stages for data in mix.datasets}
        return cls(data=data, settings=settings, epoch=0, projects=projects)

    @classmethod
    def read(cls, fields: object) -> "State":
        if isinstance(fields, str | PathLike):
            raise Error(
                "A loader state is the dict that Loader.state_dict() returned, not a path or a "
                "text. Load it first, as with json.load or torch.load."
            )
        return cls.from_fields(dict(fields) if isinstance(fields, Mapping) else fields, _NAME)

    @property
    def places(self) -> tuple[Place, ...]:
        """Its history and itself, unless its loader has yet to begin its first, ordinary epoch."""
        is_waiting = self.is_between_epochs and self.continued_epoch is None
        if is_waiting and self.history and self.epoch == self.history[-1].following_epoch:
            return self.history
        return *self.history, Place(**{name: getattr(self, name) for name in Place.model_fields})

    def describe(self, share: DatasetShare) -> str:
        project = self.projects.get(share.revision)
        return f"{share} in {project}" if project else str(share)

    def has_data_of(self, saved: Place) -> bool:
        """Whether an epoch of this state's data is one of the saved place's."""
        if saved.continued_epoch is not None or any(share.stage for share in saved.data):
            return saved.data == self.data
        # One ordinary epoch has the same rows whether or not its size was given.
        then, now = (
            [share.model_copy(update={"sized": False}) for share in state.data]
            for state in (saved, self)
        )
        return then == now

    def difference(self, saved: "State") -> str | None:
        """Says why a saved state's position does not mean the same for this one, if it does not."""
        if not self.has_data_of(saved):
            return f"The loader state is for other data: {_difference(saved.data, self.data)}"
        saved.check_settings()
        theirs, ours = saved.all_settings, self.all_settings
        if changed := [key for key in ours if theirs[key] != ours[key]]:
            then, now = (", ".join(f"{key}={s[key]}" for key in changed) for s in (theirs, ours))
            return f"The loader state was saved with {then}, but this loader has {now}"
        return None

    def restore(self, fields: object) -> "State":
        """Reads a saved state, and refuses it unless its position means the same for this one."""
        saved = State.read(fields)
        if difference := self.difference(saved):
            same = "open the state's data with Dataset(rev=...) and the same view"
            if self.has_data_of(saved):
                same = "use the saved settings"
            raise Error(
                f"{difference}. To carry on without repeating a row, make the loader with "
                f"after=state. Otherwise {same}, or start a new epoch with set_epoch()."
            )
        return saved.model_copy(update={"settings": self.settings})

    @classmethod
    def damaged(cls, cause: str) -> Error:
        return cls._damaged(_NAME, cause)


def _difference(then: Sequence[DatasetShare], now: Sequence[DatasetShare]) -> str:
    """Says how a loader's data differs from a state's."""
    for what, old, new in [
        ("stages", len({share.stage for share in then}), len({share.stage for share in now})),
        ("datasets", len(then), len(now)),
    ]:
        if old != new:
            return f"its number of {what} is {old}, and this loader's is {new}"
    number, old_share, new_share = next(
        (number, a, b) for number, (a, b) in enumerate(zip(then, now, strict=True), 1) if a != b
    )
    facts = zip(_facts(old_share), _facts(new_share), strict=True)
    was, is_now = next((old, new) for old, new in facts if old != new)
    subject = f"dataset {number}" if len(then) > 1 else "its dataset"
    return f"{subject} had {was}, and in this loader has {is_now}"


def _facts(share: DatasetShare) -> list[str]:
    """Describes each field, the causes before their effects."""
    return [
        f"the revision {share.revision}",
        f"the split {share.split!r}",
        f"the view {share.view}" if share.view else "all its rows",
        f"a place in stage {share.stage + 1}",
        f"a weight by {share.by}",
        "a share in rows" if share.tokens is None else f"a share of {share.tokens:,} tokens",
        f"a share of {share.rows:,} rows",
        "a Mix with a size" if share.sized else "a Mix without a size",
    ]
