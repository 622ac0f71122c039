"""What every step of a build returns, and how the command line and the logs show it."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class StepResult(ABC):
    """A step's files, counts and warnings. They stay values until they are shown."""

    warnings: Sequence[str] = ()

    @abstractmethod
    def describe(self) -> str:
        """What the step made, in a few lines and without the warnings."""

    def summary(self) -> str:
        """The text that `shardmill stage` prints, and that `refresh --json` holds."""
        return "\n".join([self.describe(), *(f"warning: {message}" for message in self.warnings)])

    def log(self, stage: str) -> None:
        """Log the description under the stage's name, and then each warning as a warning."""
        if lines := self.describe().splitlines():
            log.info("%s: %s", stage, "\n  ".join(lines))
        for message in self.warnings:
            log.warning("%s", message)
