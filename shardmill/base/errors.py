"""The errors that shardmill raises."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class Error(Exception):
    """Something the user can fix. The message gives the place, the cause and the remedy."""


class TransientError(Error):
    """A failure that may pass, so the step that raised it is tried again."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class BusyError(Error):
    """Another command is at work. `cause` says which, and where."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.cause} Let it finish and run again."


class GateError(Error):
    """A gate objected, so nothing was published."""


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence naming the choice nearest to `word`, or all of them when none is near."""
    names = list(choices)
    by_lower_case = {name.lower(): name for name in reversed(names)}
    if nearest := get_close_matches(str(word).lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There is none to choose from."


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional library, or name the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise Error(
            f"{purpose} needs {module}, which is not installed. Install shardmill with its "
            f'{extra!r} extra: pip install ".[{extra}]" in its checkout.'
        ) from error
