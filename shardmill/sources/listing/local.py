"""Finding the local files that a path, a folder or a glob names."""

import glob
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from shardmill.base.errors import Error, suggest
from shardmill.base.file_state import state_of
from shardmill.params.addresses import is_hidden, local_path, plain_path, split_glob
from shardmill.project import BUILD_RECORDS, CACHED_OUTS, DVC_YAML, PARAMS, Project
from shardmill.readers.layouts.kinds import TABLE_LOG, split_partitions, table_logs_above

# A source such as `data` or `.` must not take in what the stages themselves write.
_OWN = (*CACHED_OUTS, *BUILD_RECORDS, PARAMS, DVC_YAML)


class LocalFile(NamedTuple):
    """A file on this machine, as it was when its folder was listed."""

    name: str
    address: str
    path: str
    size: int
    state: str  # changes whenever the file does
    is_link: bool


def _base_and_pattern(project: Project, address: str) -> tuple[str, str]:
    """Divide an address into a path and a glob, which for a Delta partition starts at the top."""
    address = plain_path(address)
    # Brackets in the name of a file that exists are not a pattern.
    exists = local_path(project.root, address).exists()
    base, pattern = (address, "") if exists else split_glob(address)
    table, partition = split_partitions(base)
    is_partition = partition and local_path(project.root, base).is_dir()
    if is_partition and local_path(project.root, table + TABLE_LOG).is_dir():
        return table, f"{glob.escape(partition)}/{pattern or '**'}"
    return base, pattern


def is_glob(project: Project, address: str) -> bool:
    return bool(_base_and_pattern(project, address)[1])


def list_files(project: Project, address: str, behind: Collection[str] = ()) -> list[LocalFile]:
    """The files that a path, a folder or a glob names, in order.

    `behind` has the absolute paths of files that are left out, and need not be here.
    """
    base, pattern = _base_and_pattern(project, address)
    top = os.path.abspath(local_path(project.root, base))
    if not os.path.exists(top):
        if any(Path(path).is_relative_to(top) for path in behind):
            return []
        raise Error(f"{base} does not exist. {_nearest(top)}")
    own = _own_paths(project)
    if not os.path.isdir(top):
        return [] if top in behind else list(_walk(top, os.path.basename(top), base, own, ()))
    found: dict[str, LocalFile] = {}
    matches = glob.glob(pattern, root_dir=top, recursive=True) if pattern else os.listdir(top)
    matches += table_logs_above(matches) if pattern else ()
    inside_own = tuple(f"{path}/" for path in own)
    for match in map(os.path.normpath, matches):
        path = os.path.join(top, match)
        if not (any(map(is_hidden, match.split("/"))) or path.startswith(inside_own)):
            files = _walk(path, match, os.path.join(base, match), own, (os.path.realpath(top),))
            found.update((file.name, file) for file in files)
    return sorted(file for file in found.values() if file.path not in behind)


def _own_paths(project: Project) -> set[str]:
    return {os.path.abspath(project / name) for name in _OWN}


def _walk(
    path: str, name: str, address: str, own: set[str], above: tuple[str, ...]
) -> Iterator[LocalFile]:
    """The file at `path`, or all those below it, but for hidden ones and the `own` paths."""
    if path in own:
        return
    try:
        status = os.lstat(path)
        if is_link := stat.S_ISLNK(status.st_mode):
            status = os.stat(path)
        children = os.listdir(path) if stat.S_ISDIR(status.st_mode) else None
    except OSError as error:
        if not os.path.lexists(path):
            return  # it was removed after its folder was listed
        raise Error(
            f"{address} cannot be read ({error.strerror}). Fix its permissions or, if it is a "
            "link, its target."
        ) from None
    if stat.S_ISREG(status.st_mode):
        yield LocalFile(name, address, path, status.st_size, state_of(status), is_link)
    elif children is None:
        raise Error(f"{address} is not a regular file. Save its content to one, or move it away.")
    elif (real := os.path.realpath(path)) not in above:  # a link to a folder above is a loop
        for child in children:
            if not is_hidden(child):
                below = (f"{path}/{child}", f"{name}/{child}", f"{address}/{child}")
                yield from _walk(*below, own, (*above, real))


def _nearest(path: str) -> str:
    folder, name = os.path.split(path)
    if os.path.isdir(folder) and (names := sorted(filter(None, os.listdir(folder)))):
        hint = suggest(name, names)
        if hint.startswith("Did"):
            return hint
    return "Correct the path; a relative one starts at the project's folder."


def paths_to_watch(project: Project, address: str) -> list[str]:
    """The fewest paths that hold an address's files and none of the stages' outs."""
    base, _ = _base_and_pattern(project, address)
    root = Path(os.path.abspath(project.root))
    top = Path(os.path.abspath(local_path(root, base)))
    holding_outs = {above for path in _own_paths(project) for above in Path(path).parents}
    watched = {top}
    if top in holding_outs:
        watched = {
            next(p for p in (*reversed(path.parents), path) if p not in holding_outs)
            for path in (Path(file.path) for file in list_files(project, address))
        }
    is_relative = not os.path.isabs(os.path.expanduser(base))
    return [
        os.path.relpath(path, root) if is_relative or path.is_relative_to(root) else str(path)
        for path in watched
    ]
