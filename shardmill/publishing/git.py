"""Git as an unattended machine needs it: no prompts, and no identity required."""

from pathlib import Path

from shardmill.errors import Error
from shardmill.revisions.git import git

__all__ = ["attempt", "git", "identity"]


def attempt(root: Path, *args: str) -> str | None:
    """Git's answer, or None where it answers by failing."""
    try:
        return git(root, *args)
    except Error:
        return None


def identity(root: Path) -> dict[str, str]:
    """The environment that lets Git commit and tag where no identity is configured."""
    return {
        name: value
        for role in ("AUTHOR", "COMMITTER")
        if attempt(root, "var", f"GIT_{role}_IDENT") is None
        for name, value in (
            (f"GIT_{role}_NAME", "shardmill"),
            (f"GIT_{role}_EMAIL", "shardmill@localhost"),
        )
    }
