"""Writing a revision to Git, unattended: a commit of the project's own files, and its tag.

The commit holds nothing else that the user has staged or changed.
"""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from shardmill.base.disk import remove
from shardmill.base.errors import Error
from shardmill.base.git import attempt, git
from shardmill.params.parser import load_params
from shardmill.project import WORKING_STORE, Project, own_files
from shardmill.publishing.as_built import changed_meanwhile
from shardmill.publishing.git_locks import taking_locks
from shardmill.sources.keeping.tracked import added_to_dvc

_UNFINISHED = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}
_INDEX_WAIT_SECONDS = 3


def require_committable(project: Project) -> None:
    git_folder = attempt(project.root, "rev-parse", "--git-dir")
    if git_folder is None:
        raise Error(f"{project.root} is not in a Git repository. Run `shardmill init .`")
    for name, operation in _UNFINISHED.items():
        if (project.root / git_folder / name).exists():
            raise Error(
                f"A Git {operation} is unfinished here, and a refresh commits. Finish it, or run "
                f"`git {operation} --abort`, and refresh again."
            )


def head(project: Project) -> str | None:
    return attempt(project.root, "rev-parse", "--quiet", "--verify", "HEAD")


def head_message(project: Project) -> str:
    return attempt(project.root, "cat-file", "commit", "HEAD") or ""


def has_uncommitted_dvc_files(project: Project) -> bool:
    paths = [f":(literal){name}" for name in added_to_dvc(project, load_params(project))]
    status = ("--no-optional-locks", "status", "--porcelain", "--untracked-files", "--")
    return bool(paths and git(project.root, *status, *paths))


def commit_own_files(
    project: Project, message: str, built: Mapping[str, bytes], *, allow_empty: bool = False
) -> str:
    """Commit the files as they are. Returns that commit, or HEAD if none of them changed.

    It is made only if it holds the `built` content of the files that are named there.
    """
    root, parent = project.root, head(project)
    private_index = project / WORKING_STORE / "git-index"
    env = {"GIT_INDEX_FILE": str(private_index), **_writing_environment(root)}
    remove(private_index.with_suffix(".lock"))
    try:
        git(root, "read-tree", parent or "--empty", env=env)
        git(root, "update-index", "--add", "--", *map(str, _files(project)), env=env)
        tree = git(root, "write-tree", env=env)
    finally:
        remove(private_index)
    for name, content in built.items():
        if not (project / name).is_symlink() and not _holds(root, tree, name, content):
            raise changed_meanwhile(name)
    if parent and not allow_empty and tree == git(root, "rev-parse", f"{parent}^{{tree}}"):
        return parent
    commit = git(
        root, "commit-tree", tree, *(["-p", parent] if parent else []), "-m", message, env=env
    )
    # Naming the parent makes this fail, not lose a commit, if the user has made one meanwhile.
    subject = message.splitlines()[0]
    with taking_locks(project, "HEAD", attempt(root, "symbolic-ref", "--quiet", "HEAD") or "HEAD"):
        git(root, "update-ref", "-m", subject, "HEAD", commit, parent or "", env=env)
    align_index(project)
    return commit


def create_tag(project: Project, name: str, commit: str) -> None:
    with taking_locks(project, ref := f"refs/tags/{name}"):
        git(project.root, "update-ref", ref, commit, "", env=_writing_environment(project.root))


def _writing_environment(root: Path) -> dict[str, str]:
    """Variables that have Git sync what it writes, and commit where no identity is configured."""
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    environment = {
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": "core.fsync",
        f"GIT_CONFIG_VALUE_{count}": "all",
    }
    for role in ("AUTHOR", "COMMITTER"):
        if attempt(root, "var", f"GIT_{role}_IDENT") is None:
            environment[f"GIT_{role}_NAME"] = "shardmill"
            environment[f"GIT_{role}_EMAIL"] = "shardmill@localhost"
    return environment


def _holds(root: Path, tree: str, name: str, content: bytes) -> bool:
    """Whether the tree has this content, by Git's own hash, since Git may convert line ends."""
    blob = git(root, "hash-object", "--stdin", "--path", name, request=os.fsdecode(content))
    return attempt(root, "rev-parse", "--quiet", "--verify", f"{tree}:./{name}") == blob


def _files(project: Project) -> list[Path]:
    """What to commit: the project's files, the sources' .dvc files, and the row steps' code."""
    params, code = load_params(project), []
    if params.rows.in_use():
        from shardmill.rows.pipeline import RowPipeline  # imports Arrow

        code = RowPipeline.of(project, params).code_files()
    wanted = (name for name in code if attempt(project.root, "check-ignore", "--", name) is None)
    return [
        *own_files(project),
        *(project / name for name in (*wanted, *added_to_dvc(project, params))),
    ]


def align_index(project: Project) -> None:
    """Tell the user's index of our commit, lest their next one undo it."""
    paths = [f":(literal){path}" for path in _files(project)]
    deadline = time.monotonic() + _INDEX_WAIT_SECONDS
    env = _writing_environment(project.root)
    while True:
        try:
            with taking_locks(project, "index"):
                git(project.root, "reset", "--quiet", "HEAD", "--", *paths, env=env)
            return
        except Error:  # an editor's `git status` holds the index for moments at a time
            if time.monotonic() > deadline:
                raise Error(
                    "Git's index is locked, so the revision is committed but not yet tagged. Let "
                    "the other Git command end, or remove .git/index.lock, and refresh again."
                ) from None
            time.sleep(0.2)
