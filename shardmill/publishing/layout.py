"""The files that Git and DVC keep for a project."""

from pathlib import Path

from shardmill.disk import write_bytes
from shardmill.project import (
    COLUMNS_LOCK,
    DOWNLOADS,
    DVC_LOCK,
    DVC_YAML,
    INDEX,
    METRICS,
    PARAMS,
    PLOTS_FOLDER,
    SHARDS,
    SOURCES_LOCK,
    VERIFIED,
    WORKING_STORE,
    Project,
)

RAW = "raw"
RAW_KEEPER = "raw/.gitkeep"  # DVC refuses a missing dependency, also in a clone

CACHED_OUTS = (DOWNLOADS, VERIFIED, SHARDS, INDEX, PLOTS_FOLDER)
IGNORED_OUTS = tuple(out.removeprefix("data") for out in CACHED_OUTS)

# What a build changes among the files that Git holds.
BUILD_RECORDS = (SOURCES_LOCK, COLUMNS_LOCK, METRICS, DVC_LOCK)


def dvc_root(project: Project) -> Path | None:
    """The DVC repository that holds the project, within the project's own Git repository."""
    for folder in (project.root, *project.root.parents):
        if (folder / ".dvc").is_dir():
            return folder
        if (folder / ".git").exists():
            break
    return None


def can_keep_raw(project: Project) -> bool:
    """Git cannot hold a file behind a link, and must not hold one in a folder that DVC tracks."""
    return not ((project / RAW).is_symlink() or (project / f"{RAW}.dvc").exists())


def own_files(project: Project) -> list[Path]:
    """All that a refresh commits."""
    names: tuple[str, ...] = (PARAMS, DVC_YAML, *BUILD_RECORDS, ".dvcignore", "data/.gitignore")
    names += (RAW_KEEPER,) if can_keep_raw(project) else ()
    dvc = (dvc_root(project) or project.root) / ".dvc"
    paths = [*(project / name for name in names), dvc / "config", dvc / ".gitignore"]
    return [path for path in paths if path.is_file()]


def make_working_store(project: Project) -> None:
    """The store ignores itself, so the user's .gitignore need not be edited or committed."""
    if not (ignore := project / WORKING_STORE / ".gitignore").exists():
        write_bytes(ignore, b"*\n")
