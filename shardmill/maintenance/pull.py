"""Bringing the source files inside a project to what sources.lock pins."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from shardmill.base.disk import remove, replacing, require_space, sweep
from shardmill.base.errors import Error
from shardmill.formats.sources_lock import SourcesLock
from shardmill.maintenance.pinned_content import PinnedContent
from shardmill.params.parser import load_params
from shardmill.project import SOURCES_LOCK, WORKING_STORE, Project
from shardmill.publishing.turns import turn
from shardmill.sources.keeping.stale import LocalSources, StaleFile
from shardmill.sources.keeping.versions import ABSENT, holds, size_of

CONFLICTS = f"{WORKING_STORE}/conflicts"
_TRANSFERS = 8


@dataclass(frozen=True)
class Pulled:
    """Paths in the project. The other version of a conflict, if it has one, is in CONFLICTS."""

    added: list[str]
    updated: list[str]
    removed: list[str]
    conflicts: list[str]


def pull(project: Project) -> Pulled:
    """Bring the local sources to their pins, and leave alone those that were edited here."""
    params = load_params(project)
    with turn(project, "pull"):
        SourcesLock.load(project / SOURCES_LOCK)  # a damaged one must not pass for an empty one
        sources = LocalSources(project, params)
        sources.require_dvc_pull()
        conflicts = [file for file in sources.stale if file.state == "conflict"]
        conflicts += sources.replaced
        behind = [file for file in sources.stale if file.state != "conflict"]
        behind = list({file.path: file for file in [*sources.deleted(), *behind]}.values())
        require_space(project.root, sum(size_of(f.version) for f in behind), "pulling the sources")
        content = PinnedContent(project, params)
        content.locate([*behind, *conflicts])

        # Removals come first, as a folder may have taken the place of a file.
        for file in (file for file in behind if file.version == ABSENT):
            _require_unchanged(project, file)
            (project / file.path).unlink()
        wanted = [file for file in behind if file.version != ABSENT]
        for folder in {(project / file.path).parent for file in wanted}:
            sweep(folder)
        with ThreadPoolExecutor(_TRANSFERS, "pull") as pool:
            list(pool.map(lambda file: _bring(project, content, file), wanted))
        content.restore_companions()
        sources.note_held(but=[file for file in conflicts if not file.is_merged])

        remove(project / CONFLICTS)
        for file in (file for file in conflicts if file.version != ABSENT):
            with replacing(project / CONFLICTS / file.path) as temporary:
                content.write(file, temporary)
    added, updated, removed = (
        sorted(file.path for file in behind if file.state == state)
        for state in ("missing", "outdated", "withdrawn")
    )
    return Pulled(added, updated, removed, sorted({file.path for file in conflicts}))


def _bring(project: Project, content: PinnedContent, file: StaleFile) -> None:
    with replacing(path := project / file.path) as temporary:
        if target := content.link_of(file):
            temporary.symlink_to(os.path.relpath(project / target, path.parent))
        else:
            content.write(file, temporary)
        _require_unchanged(project, file)
        if path.is_dir():
            path.rmdir()  # emptied by the removals; anything else in it is the user's


def _require_unchanged(project: Project, file: StaleFile) -> None:
    path = project / file.path
    if not path.is_symlink() and not holds(path, file.held):
        raise Error(f"{file.path} was changed during the pull, and is left so. Pull again.")
