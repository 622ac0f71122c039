"""The local sources that Git or DVC keeps up to date, so that they cannot fall behind the lock."""

import glob
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from shardmill.base.errors import Error
from shardmill.base.git import attempt, git, read_blobs
from shardmill.formats.dvc_files import object_key, read_addresses
from shardmill.params.sections import Params
from shardmill.project import DVC_LOCK, Project, dvc_root
from shardmill.sources.keeping.versions import inside
from shardmill.sources.listing.placement import is_within, local_paths
from shardmill.storage.dvc_config import DvcConfig


def tracked_among(project: Project, paths: Collection[str], since: str | None) -> set[str]:
    """Find the paths that Git or a DVC stage keeps up to date.

    `since` is the commit of the lock. For what `dvc add` tracks, see `ahead_of_lock`.
    """
    root = project.root
    in_git, changed = _names(root, "ls-files", "-z"), _changed(root, since)
    held = in_git | _outs_of_stages(project, paths)
    # A file that Git no longer has was deleted for everyone, unless it was only handed over.
    deleted = changed.intersection(paths) - in_git
    with suppress(Error):  # it fails if there is none
        request = "".join(f"{name}\0" for name in deleted)
        deleted -= {*git(root, "check-ignore", "-z", "--stdin", request=request).split("\0")}
    return deleted | {path for path in paths if is_within(path, held)}


def added_to_dvc(project: Project, params: Params) -> list[str]:
    """The .dvc files that `dvc add` wrote for local sources, or for folders around or in them."""
    found: set[str] = set()
    for path in filter(None, (inside(project, path) for path in local_paths(project, params))):
        around = (f"{p}.dvc" for p in (Path(path), *Path(path).parents[:-1]))
        found.update(name for name in around if (project / name).is_file())
        # Git passes over the folders that are ignored, as all that DVC tracks are.
        listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--")
        within = _names(project.root, *listing, f"{glob.escape(path)}/*.dvc")
        found.update(name for name in within if (project / name).is_file())
    return sorted(found)


def ahead_of_lock(project: Project, params: Params, since: str | None) -> dict[str, bool]:
    """The paths that `dvc add` has recorded anew since the lock, and whether this copy has that.

    Any other .dvc file says what the lock says, and a copy that is behind one is behind both.
    """
    names, top = added_to_dvc(project, params), dvc_root(project)
    if not (names and top):
        return {}
    unchanged = _names(project.root, "ls-files", "-z", "--", "*.dvc") - _changed(
        project.root, since
    )
    cache, built_from = DvcConfig.of_repository(top / ".dvc").cache_folder(top / ".dvc"), {}
    with suppress(OSError, Error):
        built_from = read_addresses((project / DVC_LOCK).read_bytes(), DVC_LOCK, ("deps",))
    ahead = {}
    edited = sorted(set(names) - unchanged)
    earlier = read_blobs(project.root, [f"{since or 'HEAD'}:./{name}" for name in edited])
    for name, content in zip(edited, earlier, strict=True):
        recorded = {}  # an edit of the flags alone, such as `push`, records nothing new
        with suppress(Error):
            recorded = read_addresses(content or b"", name)
        for out, address in read_addresses((project / name).read_bytes(), name).items():
            path = os.path.normpath(Path(name).parent / out)
            if address not in (built_from.get(path), recorded.get(out)):
                ahead[path] = (cache / object_key(address)).exists()
    return ahead


def _changed(root: Path, since: str | None) -> set[str]:
    """The files that differ from a commit.

    `git diff` locks and rewrites the index, so it is given a copy of the user's.
    """
    command = ("diff", "-z", "--name-only", "--no-renames", "--relative", since or "HEAD")
    index = attempt(root, "rev-parse", "--git-path", "index")
    if not (index and (root / index).exists()):
        return set()
    with TemporaryDirectory() as folder:
        return _names(root, *command, env={"GIT_INDEX_FILE": shutil.copy2(root / index, folder)})


def _names(root: Path, *command: str, env: dict[str, str] | None = None) -> set[str]:
    return set((attempt(root, *command, env=env) or "").split("\0")[:-1])


def _outs_of_stages(project: Project, paths: Collection[str]) -> set[str]:
    folders = {project / str(above) for path in paths for above in Path(path).parents}
    top = dvc_root(project) or project.root
    folders.update(folder for folder in project.root.parents if folder.is_relative_to(top))
    outs: set[str] = set()
    for folder in folders:
        with suppress(OSError, Error):
            made = read_addresses((folder / DVC_LOCK).read_bytes(), DVC_LOCK)
            outs.update(os.path.relpath(folder / out, project.root) for out in made)
    return outs
