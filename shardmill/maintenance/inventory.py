"""The files that a project keeps on this machine."""

import os
from collections.abc import Iterator
from pathlib import Path

# Where `verify --repair` puts what it cannot mend, as most of such a file is usually sound.
DAMAGED = ".shardmill/damaged"


def files_below(path: Path) -> Iterator[Path]:
    """A file, or the files in a folder, without following links."""
    if path.is_symlink() or path.is_file():
        yield path
    else:
        yield from (Path(folder, name) for folder, _, names in os.walk(path) for name in names)


def inode_of(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_dev, status.st_ino
