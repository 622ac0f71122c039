"""A Dataset, or the `dataset` of an entry, as `build` writes it into params.yaml."""

import os
from pathlib import Path
from typing import Any

from shardmill.base.errors import Error
from shardmill.params.addresses import is_git_address
from shardmill.project import Project
from shardmill.revisions.dataset import Dataset


def entry_of_dataset(data: Dataset, where: str | None = None) -> dict[str, Any]:
    """The entry that gives exactly the rows of a Dataset, or of a view, that meet `where`."""
    conditions = data.view.conditions()
    if conditions is None:
        raise Error(
            f"build takes a Dataset or a `where` view, but not the view {data.view.name}. Give "
            "the `to_arrow()` of a selection, and balance the new Dataset when you load it."
        )
    entry = {"dataset": data.repository.name, "rev": data.revision, "split": data.split}
    conditions += [where] if where else []
    if len(conditions) > 1:
        conditions = [f"({condition})" for condition in conditions]
    optional = {"where": " AND ".join(conditions), "remote": data.repository.remote_choice}
    return entry | {key: value for key, value in optional.items() if value}


def parent_address(project: Project, given: str) -> str:
    """A Git URL as it is, and a folder as its path from the project, so that both may move."""
    if is_git_address(given):
        return given
    path = Path(given).expanduser()
    if not path.exists() and (project.root / path).exists():
        return given
    return os.path.relpath(path.resolve(), project.root)
