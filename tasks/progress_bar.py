"""A bar on the run's page for work that takes a while."""

import threading
import time
from typing import cast
from uuid import UUID

import httpx
from prefect.artifacts import create_progress_artifact, update_progress_artifact

_INTERVAL_SECONDS = 3


class ProgressArtifact:
    """A progress bar on a flow run's page, for any thread. Quick work makes no request."""

    def __init__(self, title: str, total: int) -> None:
        self._title, self._total, self._done = title, total, 0
        self._id: UUID | None = None
        self._due = time.monotonic() + _INTERVAL_SECONDS
        self._lock = threading.Lock()

    def advance(self) -> None:
        with self._lock:
            self._done += 1
            if time.monotonic() < self._due and not (self._id and self._done == self._total):
                return
            try:
                self._show(100 * self._done / self._total)
                self._due = time.monotonic() + _INTERVAL_SECONDS
            except httpx.HTTPError:  # the server has gone, and the work goes on without it
                self._id, self._due = None, float("inf")

    def _show(self, percent: float) -> None:
        if self._id:
            update_progress_artifact(self._id, percent)
        else:
            self._id = cast(UUID, create_progress_artifact(percent, description=self._title))
