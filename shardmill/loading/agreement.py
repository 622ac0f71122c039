"""Warning of ranks whose loaders disagree, and so repeat some rows and miss others."""

import json
import os
import warnings
from contextlib import suppress
from types import FrameType
from typing import Any

import torch.distributed as dist

from shardmill.loading.ranks import is_in_group
from shardmill.loading.state import State


class Agreement:
    """A check that the ranks' loaders have the same data and settings.

    Each rank leaves a note in the process group's store, and reads its neighbours' notes.

    Nobody waits for anybody, so a loader that only one rank makes cannot hang. Loaders are taken
    for each other's peers if they are made at the same place in the code and read the same splits.
    """

    def __init__(self, state: State, constructor: FrameType | None) -> None:
        caller = constructor and constructor.f_back
        place = caller and f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}"
        self._name = f"shardmill/{place}/{','.join(share.split for share in state.data)}"
        facts = {"data": " and ".join(map(str, state.data)), **state.all_settings}
        if state.history:
            facts["after"] = f"epoch {state.history[-1].epoch}, batch {state.history[-1].batch}"
        self._note = json.dumps(facts)
        self._is_posted = self._is_settled = False

    def check(self, rank: int, world_size: int) -> None:
        if self._is_settled or world_size == 1 or not is_in_group():
            return
        with suppress(dist.DistError):  # the store ends with the process that holds it
            store: Any = dist.group.WORLD.get_group_store()  # type: ignore[union-attr]
            if not self._is_posted:
                store.append(f"{self._name}/{rank}", f"{self._note}\n")
                self._is_posted = True
            neighbours = {(rank + step) % world_size for step in (-1, 1)}
            notes = {
                other: store.get(key).decode().splitlines()
                for other in (rank, *neighbours)
                if store.check([key := f"{self._name}/{other}"])
            }
            self._is_settled = all(self._note in notes.get(other, ()) for other in neighbours)
            for other, theirs in notes.items():
                # One place may make several loaders, and either rank may be the first to the next.
                if self._note not in theirs and theirs[-1] not in notes[rank]:
                    self._is_settled = True
                    self._warn(rank, other, json.loads(theirs[-1]))
                    return

    def _warn(self, rank: int, other: int, theirs: dict[str, Any]) -> None:
        ours = json.loads(self._note)
        keys = [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
        here, there = (", ".join(f"{k}={facts.get(k)}" for k in keys) for facts in (ours, theirs))
        warnings.warn(
            f"This Loader has {here} on rank {rank}, but {there} on rank {other}, so some rows are "
            "read twice and others never. Give every rank the same data, seed and settings: the "
            "Loader divides the rows itself. For data of a rank's own, pass world_size=1.",
            stacklevel=4,
        )
