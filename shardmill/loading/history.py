"""What a run has read before this loader, worked out again from its saved states."""

import logging
from collections.abc import Sequence
from itertools import groupby

from shardmill.base.errors import Error
from shardmill.loading.planning.given import Given
from shardmill.loading.planning.mix import Mix
from shardmill.loading.planning.rank_steps import Position
from shardmill.loading.planning.schedule import Schedule
from shardmill.loading.planning.selection import Selection
from shardmill.loading.planning.stages import Supply
from shardmill.loading.state import DatasetShare, Place, State
from shardmill.revisions.dataset import Dataset
from shardmill.revisions.reopening import Reopener

log = logging.getLogger(__name__)


class History:
    """The places at which a run has changed its loader, oldest first.

    An epoch is a pure function of its data, its settings and what came before it. So planning each
    of those loaders' epochs again, in turn, tells which rows they gave.
    """

    def __init__(
        self, places: Sequence[Place], projects: dict[str, str], datasets: Sequence[Dataset]
    ) -> None:
        self.places, self.projects = tuple(places), projects
        self._reopener = Reopener(datasets, projects)
        self._given: Given | None = None

    @classmethod
    def ending_in(cls, state: State, datasets: Sequence[Dataset]) -> "History":
        """Returns a state's history and the state itself, if it has any project of `datasets`."""
        history = cls(state.places, state.projects, datasets)
        if not any(history._reopener.is_related(share.revision) for share in state.data):
            then = " and ".join(map(state.describe, state.data)) or "no data"
            now = " or ".join(dict.fromkeys(data.repository.name for data in datasets))
            raise Error(
                f"The state given as after= is for {then}, and {now} has no such revision. A run "
                "carries on with revisions of its own projects, which must still be there. To "
                "start on other data, leave out after=."
            )
        return history

    def given(self) -> Given:
        """Returns the rows that the last place's epoch had given, under any of its loaders."""
        if self._given is None:
            given = Given()
            for place in self._epoch_places():
                given = self._replay(place, given)
            self._given = given
        return self._given

    def next_epoch(self, schedule: Schedule, is_same_data: bool) -> tuple[int, bool]:
        """Returns the epoch with which `schedule` goes on, and whether that leaves rows out."""
        last, given = self.places[-1], self.given()
        by_stage = [(stage, stage.supplies(given)) for stage in schedule.stages]
        is_left = any(any(stage.shares(supplies)) for stage, supplies in by_stage)
        drawn = {s.member.data: s for _, supplies in by_stage for s in supplies if s.member.rows}
        rows = sum(supply.size for supply in drawn.values())
        unseen = sum(supply.unseen for supply in drawn.values())
        if not unseen or (last.has_ended and is_same_data):
            log.warning("The state's epoch is complete and no row is new, so the next begins.")
            return last.following_epoch, False
        known = self._known()
        new = sum(Supply(supply.member, known).unseen for supply in drawn.values())
        epoch = last.epoch if is_left else last.following_epoch
        log.warning(
            "Epoch %d carries on from the state. Of %s rows, it leaves out %s that were given, "
            "until their dataset has no others, and %s are new.",
            epoch, f"{rows:,}", f"{rows - unseen:,}", f"{new:,}",
        )  # fmt: skip
        return epoch, True

    def selection(self, place: Place) -> Selection:
        """Opens the data of a place again, with its settings."""
        return Selection(self._mixes(place), None, place.batching())

    def _epoch_places(self) -> Sequence[Place]:
        """Returns the places of the loaders that have shared the last one's epoch."""
        first = len(self.places) - 1
        while first > 0 and self.places[first].is_continued:
            first -= 1
        return self.places[first:]

    def _known(self) -> Given:
        """Returns the rows that those loaders' datasets and views had, whether given or not."""
        return Given.every_row(
            (member.data, subset)
            for place in self._epoch_places()
            for stage in self.selection(place).schedule.stages
            for member in stage.members
            if member.rows
            for subset in member.subsets
        )

    def _replay(self, place: Place, before: Given) -> Given:
        selection = self.selection(place)
        selection.schedule.carry_on(place.continued_epoch, lambda: before)
        position = None if place.has_ended else Position(place.batch, place.offset)
        return selection.given(place.last_epoch, position)

    def _mixes(self, place: Place) -> list[Mix]:
        mixes = []
        for _, own in groupby(place.data, lambda share: share.stage):
            shares = list(own)
            datasets, first = list(map(self._dataset, shares)), shares[0]
            tokens = None if first.tokens is None else [share.tokens or 0 for share in shares]
            rows = [share.rows for share in shares]
            if any(share and not len(data) for share, data in zip(rows, datasets, strict=True)):
                raise State.damaged("it takes rows of a dataset that has none")
            mixes.append(Mix._of_shares(datasets, rows, first.by, tokens, first.sized))
        if not mixes:
            raise State.damaged("it names no data")
        return mixes

    def _dataset(self, share: DatasetShare) -> Dataset:
        return self._reopener.dataset(share.revision, share.split, share.view)
