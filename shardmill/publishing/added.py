"""Keeping true the .dvc files that `dvc add` wrote for local sources."""

from shardmill.params.sections import Params
from shardmill.pipeline.dvc_repo.added_files import record_added
from shardmill.project import Project
from shardmill.revisions.resolve import open_repository
from shardmill.sources.keeping.stale import LocalSources
from shardmill.sources.keeping.tracked import added_to_dvc
from shardmill.sources.keeping.versions import named_among
from shardmill.storage.interface import MissingObject


def update_added(project: Project, params: Params) -> list[str]:
    """Record the sources that `dvc add` tracks. Returns the .dvc files to push."""
    if not (names := added_to_dvc(project, params)):
        return []
    # A refresh that keeps no data takes these as pinned, whatever lies here under their names.
    behind = {file.path for file in LocalSources(project, params).stale}

    def amend(folder: str, address: str, here: dict[str, str]) -> dict[str, str]:
        """A file that is no source, such as a note, has no pin to tell that it was deleted."""
        try:
            old = open_repository(project.root).objects().listing(address, folder)
        except MissingObject:
            return here
        absent = {f"{folder}/{name}" for name in old.keys() - here.keys()}
        kept = behind | (absent - named_among(project, params, absent))
        return {
            **{name: md5 for name, md5 in here.items() if f"{folder}/{name}" not in kept},
            **{name: md5 for name, md5 in old.items() if f"{folder}/{name}" in kept},
        }

    paths = {name: name.removesuffix(".dvc") for name in names}
    present = (n for n, path in paths.items() if path not in behind and (project / path).exists())
    return [name for name in present if record_added(project, name, amend)]
