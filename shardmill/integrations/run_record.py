"""What a trainer's checkpoint keeps about its data, and resuming a Loader from that."""

from typing import Annotated, Any, ClassVar

from pydantic import NonNegativeInt

from shardmill.base.errors import Error
from shardmill.formats.document import Added, Document
from shardmill.loading.loader import Loader
from shardmill.loading.state import State

KEY = "shardmill"


class RunRecord(Document):
    """Every dataset that a run has read, and its loader's state at the last optimiser step.

    `batches` is the trainer's own count in that epoch, which goes on when the data changes.
    `ended_epochs` have had their last batch once, though new rows can open the latest again.
    `trainer_epoch` is kept for a loader that trains beside others, whose own epoch may be later.
    """

    REMEDY: ClassVar[str] = "Resume from another checkpoint."

    data: tuple[dict[str, Any], ...] = ()
    loader: dict[str, Any]
    batches: NonNegativeInt = 0
    ended_epochs: Annotated[NonNegativeInt, Added()] = 0
    trainer_epoch: Annotated[NonNegativeInt | None, Added()] = None

    @classmethod
    def read(cls, fields: object) -> "RunRecord":
        return cls.from_fields(fields, "The checkpoint's record of its data")

    @classmethod
    def of(cls, loader: Loader, earlier: "RunRecord | None", batches: int = 0) -> "RunRecord":
        """Records a loader, after all that `earlier` and the loader's own history have read."""
        state = loader._progress.state()
        records = {_name(data): data for data in (earlier.data if earlier else ())}
        for share in (share for place in state.history for share in place.data):
            known = share.model_dump(include={"split", "revision", "view"}, exclude_none=True)
            known["project"] = state.projects.get(share.revision)
            records.setdefault(_name(known), known)
        for record in (data.record() for data in loader.mix.datasets):
            records[_name(record)] = record
        return cls(
            data=tuple(records.values()),
            loader=state.to_fields(),
            batches=batches,
            ended_epochs=earlier.ended_epochs if earlier else 0,
        )

    def at(self, loader: Loader, batches: int) -> "RunRecord":
        """Returns this record at the loader's present place."""
        return self.model_copy(update={"loader": loader.state_dict(), "batches": batches})

    def resume(self, loader: Loader, carry_on: bool, remedy: str) -> "RunRecord":
        """Puts a loader at its next batch, and returns the record from there on.

        Other data or settings are refused with `remedy`, unless the run may `carry_on` with them.
        """
        saved, progress = State.read(self.loader), loader._progress
        # `epochs` divides some batches, so a run that once had it keeps it.
        if epochs := saved.all_settings["epochs"]:
            progress.even_out(epochs)
        difference = progress.initial().difference(saved)
        if difference is None:
            progress.load(self.loader)
        elif carry_on:
            progress.carry_on(self.loader)
        else:
            raise Error(f"The checkpoint does not fit the Loader. {difference}. {remedy}")
        if not loader.remaining:
            loader.set_epoch(loader.epoch + 1)
        return RunRecord.of(loader, self, self.batches if loader.epoch == saved.epoch else 0)


def _name(record: dict[str, Any]) -> object:
    return record.get("revision"), record.get("split"), record.get("view")
