"""Making a data project, in a new folder or in a repository that the user already has."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shardmill.base.disk import remove, replacing, write_bytes
from shardmill.base.errors import Error
from shardmill.base.git import attempt, git
from shardmill.params.parser import load_params
from shardmill.pipeline.graph import completed_stages
from shardmill.pipeline.withholding import withhold_sources
from shardmill.project import (
    DVC_YAML,
    IGNORED_OUTS,
    PARAMS,
    RAW,
    RAW_KEEPER,
    WORKING_STORE,
    Project,
    can_keep_raw,
    dvc_root,
)
from shardmill.publishing.commit import align_index, commit_own_files, head
from shardmill.publishing.turns import turn
from shardmill.revisions.claimant import REPOSITORY_TRAILER, new_id
from shardmill.scaffold.new_params import completed_params
from shardmill.scaffold.splits import Splits, sources_by_split

log = logging.getLogger(__name__)

# Outs are links into write-once stores, so a linking cache keeps one copy of the data on disk.
# By default DVC hashes on half the cores, and on at most four.
_DVC_CONFIG = '[core]\n    checksum_jobs = 8\n[cache]\n    type = "hardlink,copy"\n'
_DVC_FILES = {"config": _DVC_CONFIG, ".gitignore": "/config.local\n/tmp\n/cache\n"}
# Where a new Git repository is made. The folder stays until the first commit is.
_NEW_REPOSITORY = f"{WORKING_STORE}/new-repository"


@dataclass(frozen=True)
class Scaffold:
    """What `init` made."""

    project: Project
    is_new_repository: bool
    written: tuple[str, ...]


def init(folder: Path, sources: Sequence[str] = ()) -> Scaffold:
    """Add what `folder` lacks to be a project. Nothing is written if its files are in the way."""
    project = Project(folder.resolve())
    require_room_for_project(project)
    addresses = [source_address(project, source) for source in sources]
    if not (addresses or (project / PARAMS).exists()):
        addresses = [RAW]
    splits = sources_by_split(project, addresses)
    _planned_files(project, splits)
    written = make_repositories(project)
    with turn(project, "init", wait=True):
        files = _planned_files(project, splits)  # again, as another writer may have come first
        written += [name for name, text in files.items() if _write(project / name, text)]
        withhold_sources(project, load_params(project))
        is_new_repository = (project / _NEW_REPOSITORY).exists()
        if is_new_repository and head(project):
            align_index(project)
        elif is_new_repository:  # `dvc exp run` needs a commit
            message = f"Start a shardmill project\n\n{REPOSITORY_TRAILER}: {new_id()}"
            commit_own_files(project, message, {})
        remove(project / _NEW_REPOSITORY)
    return Scaffold(project, is_new_repository, tuple(written))


def make_repositories(project: Project) -> list[str]:
    """Put the folder in a Git and a DVC repository. Returns the files written for DVC.

    Each is made under another name, so that a kill leaves it whole or absent.
    """
    if _is_tracked_place(project.root) and dvc_root(project):
        return []
    with turn(project, "init", wait=True):
        if not _is_tracked_place(project.root):
            remove(new := project / _NEW_REPOSITORY)
            if (project / ".git").exists():  # Git completes one that it was killed in making
                git(project.root, "init", "--quiet")
                new.mkdir()
            else:
                git(project.root, "init", "--quiet", _NEW_REPOSITORY)
                (new / ".git").rename(project / ".git")
        if dvc_root(project):
            return []
        with replacing(project / ".dvc") as folder:
            for name, text in _DVC_FILES.items():
                _write(folder / name, text)
    return [f".dvc/{name}" for name in _DVC_FILES]


def _planned_files(project: Project, splits: Splits) -> dict[str, str]:
    params_text, params = completed_params(project, splits)
    return {
        PARAMS: params_text,
        DVC_YAML: completed_stages(project, params),
        ".dvcignore": _with_lines(project / ".dvcignore", [f"/{WORKING_STORE}/"]),
        "data/.gitignore": _with_lines(project / "data/.gitignore", IGNORED_OUTS),
        **({RAW_KEEPER: ""} if can_keep_raw(project) else {}),
    }


def require_room_for_project(project: Project) -> None:
    if project.root.exists() and not project.root.is_dir():
        raise Error(f"{project.root} is a file. Name a folder for the project.")
    data = project / "data"
    if data.is_symlink() or data.is_file() or (project / "data.dvc").exists():
        raise Error(
            f"{data} is a link, a file or tracked by DVC, and the stages write their outs there. "
            "Make the project in a subfolder, as in `shardmill init datasets`."
        )


def source_address(project: Project, source: str) -> str:
    """`source` as params.yaml needs it: a URL, a path from the project, or an absolute one."""
    if re.match(r"\w[\w+.-]*://", source):
        return source
    given = Path(source).expanduser()
    places = [given.absolute(), project.root / given]
    path = next((place for place in places if _names_something(place)), None)
    if path is None:
        path = next((p for p in places if p.is_relative_to(project / RAW)), None)
        if path is None:
            raise Error(f"The source {source!r} is no file or folder. Check the path.")
        log.warning("%s does not exist yet. Put it there before you build.", path)
    # The last name is kept, because a link's own suffix says what the format is.
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    inside = path.is_relative_to(project.root)
    return (path.relative_to(project.root) if inside else path).as_posix()


def _names_something(path: Path) -> bool:
    pattern = str(path.relative_to(path.anchor))
    try:
        return path.exists() or any(Path(path.anchor).glob(pattern))
    except ValueError:
        return False


def _is_tracked_place(folder: Path) -> bool:
    """Whether `folder` is in a Git repository that does not ignore it."""
    top = attempt(folder, "rev-parse", "--show-toplevel")
    if top is None:
        return False
    return Path(top) == folder or attempt(folder, "check-ignore", "--quiet", DVC_YAML) is None


def _with_lines(path: Path, wanted: Sequence[str]) -> str:
    text = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
    missing = [line for line in wanted if line not in text.splitlines()]
    separator = "\n" if missing and text and not text.endswith("\n") else ""
    return text + separator + "".join(f"{line}\n" for line in missing)


def _write(path: Path, text: str) -> bool:
    content = text.encode(errors="surrogateescape")
    if path.exists() and path.read_bytes() == content:
        return False
    write_bytes(path, content)
    return True
