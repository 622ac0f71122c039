"""Corrections to DVC's own code, which hold in every process that imports this package."""

import os
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import diskcache
from dvc import rwlock
from dvc.utils import strictyaml
from dvc.utils.serialize import _common, _yaml
from dvc_data.hashfile.cache import Cache
from dvc_objects.fs import system
from dvc_objects.fs.local import FsspecLocalFileSystem
from dvc_objects.fs.utils import copyfile, tmp_fname

# DVC parses and validates its three files some ninety times in a refresh, which would be most of
# a small one.
_parse_yaml, _validate = _yaml.parse_yaml, strictyaml.validate
_parsed = lru_cache(maxsize=16)(_parse_yaml)
_valid = deque[tuple[object, str]](maxlen=16)


def _parse_yaml_once(text: str, path: str, typ: str = "safe") -> Any:
    return deepcopy(_parsed(text, path, typ)) if typ == "safe" else _parse_yaml(text, path, typ)


def _validate_once(data: Any, schema: Any, text: str | None = None, **place: Any) -> Any:
    if text is None:
        return _validate(data, schema, **place)
    if not any(schema is known and text == content for known, content in tuple(_valid)):
        _validate(data, schema, text, **place)
        _valid.append((schema, text))
    return data  # the one caller that gives the text ignores the result


_yaml.parse_yaml = strictyaml.parse_yaml = _parse_yaml_once
strictyaml.validate = _validate_once

# DVC writes dvc.lock and its rwlock, and tries a reflink, under the file's own name, where a reader
# or a kill would find it empty or cut short. And a failed copy leaves its temporary file behind.
_dump_data, _edit_rwlock = _common._dump_data, rwlock._edit_rwlock


@contextmanager
def _replacing(path: str) -> Iterator[str]:
    """The temporary name is of DVC's kind, as it may lie among DVC's objects."""
    temporary = os.path.join(os.path.dirname(path), tmp_fname())
    try:
        yield temporary
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def _dump_whole(path: str, *arguments: Any, **options: Any) -> None:
    with _replacing(path) as temporary:
        _dump_data(temporary, *arguments, **options)


class _WholeFiles:
    """As much of a file system as DVC needs to edit its rwlock."""

    join = staticmethod(os.path.join)

    @contextmanager
    def open(self, path: str, mode: str = "r", *, encoding: str) -> Iterator[IO[Any]]:
        naming = nullcontext(path) if mode == "r" else _replacing(path)
        with naming as name, open(name, mode, encoding=encoding) as file:
            yield file


def _edit_whole_rwlock(lock_dir: str, fs: Any, hardlink: bool) -> Any:
    return _edit_rwlock(lock_dir, _WholeFiles(), hardlink)


def _reflink_whole(self: Any, path1: str, path2: str) -> None:
    with _replacing(path2) as temporary:
        system.reflink(path1, temporary)


def _put_whole(self: Any, lpath: str, rpath: str, callback: Any = None, **_: Any) -> None:
    os.makedirs(os.path.dirname(rpath), exist_ok=True)
    with _replacing(rpath) as temporary:
        copyfile(lpath, temporary, callback)


_common._dump_data = _yaml._dump_data = _dump_whole
rwlock._edit_rwlock = _edit_whole_rwlock
FsspecLocalFileSystem.reflink = _reflink_whole  # type: ignore[method-assign]
FsspecLocalFileSystem.put_file = _put_whole  # type: ignore[method-assign]


@contextmanager
def writing_whole_runs(repo: Any) -> Iterator[None]:
    """DVC makes a run's folder before its file, and `dvc repro` fails on one that is empty."""
    runs = Path(repo.stage_cache.cache_dir)
    repo.stage_cache.cache_dir = str(staged := runs.with_name(tmp_fname()))
    try:
        yield
        for entry in list(staged.glob("*/*/*")):
            target = runs / entry.relative_to(staged)
            if target.parent.is_dir():
                entry.replace(target)
            else:
                repo.cache.legacy.makedirs(str(target.parent.parent))
                entry.parent.rename(target.parent)
    finally:
        repo.stage_cache.cache_dir = str(runs)
        shutil.rmtree(staged, ignore_errors=True)


def _transact_once(self: Any, retry: bool = False, filename: str | None = None) -> Any:
    """On a full disk, DVC's database would retry for ever. One try waits a minute for a lock."""
    return diskcache.Cache._transact(self, False, filename)


Cache._transact = _transact_once
