"""Bringing the source files inside a project to what sources.lock pins."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from shardmill.base.disk import remove, replacing, require_space, sweep
from shardmill.base.errors import Error
from shardmill.formats.sources_lock import SourcesLock
from shardmill.maintenance.pinned_content import PinnedContent
from shardmill.params.parser import load_params
from shardmill.project import SOURCES_LOCK, WORKING_STORE, Project
from shardmill.publishing.turns import turn
from shardmill.sources.keeping.stale import LocalSources, StaleFile, State
from shardmill.sources.keeping.versions import ABSENT, holds, size_of

CONFLICTS = f"{WORKING_STORE}/conflicts"
_TRANSFERS = 8


@dataclass(frozen=True)
class Pulled:
    """The paths that a pull dealt with. A conflict's other version, if any, is in CONFLICTS."""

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
        conflicts, behind = _conflicts_and_behind(sources)
        require_space(project.root, sum(size_of(f.version) for f in behind), "pulling the sources")
        content = PinnedContent(project, params)
        content.locate([*behind, *conflicts])
        _update(project, content, behind)
        content.restore_companions()
        sources.note_held(except_for=[file for file in conflicts if not file.is_merged])
        _set_aside(project, content, conflicts)
    return Pulled(
        added=_paths_in_state(behind, "missing"),
        updated=_paths_in_state(behind, "outdated"),
        removed=_paths_in_state(behind, "withdrawn"),
        conflicts=sorted({file.path for file in conflicts}),
    )


def _conflicts_and_behind(sources: LocalSources) -> tuple[list[StaleFile], list[StaleFile]]:
    """Divide the files that differ from their pins into those edited here and the others."""
    conflicts = []
    behind = {file.path: file for file in sources.deleted()}
    for file in sources.stale:
        if file.state == "conflict":
            conflicts.append(file)
        else:
            behind[file.path] = file
    return [*conflicts, *sources.replaced], list(behind.values())


def _paths_in_state(files: list[StaleFile], state: State) -> list[str]:
    return sorted(file.path for file in files if file.state == state)


def _update(project: Project, content: PinnedContent, behind: list[StaleFile]) -> None:
    """Give each file its pinned content, or remove it if it has no pin any more."""
    wanted = []
    # Removals come first, as a folder may have taken the place of a file.
    for file in behind:
        if file.version == ABSENT:
            _require_unchanged(project, file)
            (project / file.path).unlink()
        else:
            wanted.append(file)
    for folder in {(project / file.path).parent for file in wanted}:
        sweep(folder)
    with ThreadPoolExecutor(_TRANSFERS, "pull") as pool:
        list(pool.map(partial(_bring, project, content), content.grouped(wanted)))


def _set_aside(project: Project, content: PinnedContent, conflicts: list[StaleFile]) -> None:
    """Write the other side's version of each conflict below CONFLICTS."""
    remove(project / CONFLICTS)
    for file in conflicts:
        if file.version != ABSENT:
            with replacing(project / CONFLICTS / file.path) as temporary:
                content.write(file, temporary)


def _bring(project: Project, content: PinnedContent, files: list[StaleFile]) -> None:
    for file in files:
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
