"""The files that a project keeps on this machine."""

import os
from collections.abc import Iterator
from pathlib import Path

from shardmill.project import BUILT, Project
from shardmill.shards.built import Built

# Where `verify --repair` puts what it cannot mend, as most of such a file is usually sound.
DAMAGED = ".shardmill/damaged"


def built_files(folder: Path) -> dict[Path, str]:
    """The address that each file of a built generation should have."""
    built = Built.open(folder)
    return {folder / file.path: file.md5 for file in built.files()} if built else {}


def built_folders(project: Project) -> list[Path]:
    return [folder for folder in sorted((project / BUILT).glob("[!.]*")) if folder.is_dir()]


def files_below(path: Path) -> Iterator[Path]:
    """A file, or the files in a folder, without following links."""
    if path.is_symlink() or path.is_file():
        yield path
    else:
        yield from (Path(folder, name) for folder, _, names in os.walk(path) for name in names)


def inode_of(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_dev, status.st_ino
