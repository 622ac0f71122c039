"""The tags that name published revisions: data-v1, data-v2, ..."""

import re
from pathlib import Path

from shardmill.base.git import git

TAG_PREFIX = "data-v"


def tag_number(name: str) -> int | None:
    """The N of data-vN, or None for any other name."""
    match = re.fullmatch(rf"{TAG_PREFIX}([1-9][0-9]{{0,17}})", name)
    return int(match[1]) if match else None


def tagged_commits(repository: Path) -> dict[str, str]:
    """The commit of each tag, oldest first, whichever project in the repository made it."""
    fields = "--format=%(refname:strip=2) %(*objectname) %(objectname)"
    lines = map(str.split, git(repository, "for-each-ref", fields, "refs/tags").splitlines())
    commits = {name: commit for name, commit, *_ in lines if tag_number(name)}
    return {name: commits[name] for name in sorted(commits, key=lambda n: tag_number(n) or 0)}
