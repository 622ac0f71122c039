"""Writing to disk so that nothing half-written is ever visible."""

import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shardmill.base.errors import Error
from shardmill.base.sizes import format_size

TEMPORARY_SUFFIX = ".shardmill-tmp"


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def temporary_beside(path: Path) -> Iterator[Path]:
    """Yields an unused name in the folder of `path`, and removes what it names afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}{TEMPORARY_SUFFIX}")
    try:
        yield temporary
    finally:
        remove(temporary)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary name for a file or folder, which becomes `path` if the block succeeds."""
    with temporary_beside(path) as temporary:
        yield temporary
        if temporary.is_dir():
            remove(path)
        temporary.replace(path)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def temporaries(folder: Path, deep: bool = False) -> list[Path]:
    """The temporary files directly in `folder`, or at any depth."""
    pattern = f"{'**/' if deep else ''}.*{TEMPORARY_SUFFIX}"
    return [folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True)]


def sweep(folder: Path, deep: bool = False) -> None:
    """Remove the temporary files that a killed process left."""
    for path in temporaries(folder, deep):
        remove(path)


def link_or_copy(source: Path, target: Path) -> None:
    """Links a file, or else copies it. Use it only for our own write-once files."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        with replacing(target) as temporary:
            shutil.copyfile(source, temporary)


def require_space(folder: Path, size: int, purpose: str) -> None:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if free < size:
        raise Error(
            f"{folder}: {purpose} needs about {format_size(size)}, but only {format_size(free)} "
            "is free. Free some space (`shardmill gc` shows what it can remove) and run again."
        )
