"""The tags that name published revisions: data-v1, data-v2, ..."""

import re
from pathlib import Path

from shardmill.base.git import git
from shardmill.project import Project

TAG_PREFIX = "data-v"


def tag_number(name: str) -> int | None:
    """The N of data-vN, or None for any other name."""
    match = re.fullmatch(rf"{TAG_PREFIX}([1-9][0-9]{{0,17}})", name)
    return int(match[1]) if match else None


def list_tags(project: Project) -> list[str]:
    """Oldest first. A project outside Git has none."""
    root = project.root.resolve()
    in_git = any((folder / ".git").exists() for folder in (root, *root.parents))
    return tags_in(root) if in_git else []


def tags_in(repository: Path) -> list[str]:
    listed = git(repository, "for-each-ref", "--format=%(refname:strip=2)", "refs/tags")
    numbered = [(number, name) for name in listed.split() if (number := tag_number(name))]
    return [name for _, name in sorted(numbered)]
