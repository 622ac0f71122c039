"""Corrections to DVC's own code, which hold only while shardmill has DVC's repository open."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from copy import deepcopy
from functools import lru_cache
from typing import IO, Any

import diskcache
from dvc import rwlock
from dvc.exceptions import UploadError
from dvc.utils import strictyaml
from dvc.utils.serialize import _common, _yaml
from dvc_data.hashfile import transfer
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


def _transact_once(self: Any, retry: bool = False, filename: str | None = None) -> Any:
    """Try a transaction once, as DVC would retry for ever on a full disk. It waits a minute."""
    return diskcache.Cache._transact(self, False, filename)


_CORRECTIONS = (
    (_yaml, "parse_yaml", _parse_yaml_once),
    (strictyaml, "parse_yaml", _parse_yaml_once),
    (strictyaml, "validate", _validate_once),
    (_common, "_dump_data", _dump_whole),
    (_yaml, "_dump_data", _dump_whole),
    (rwlock, "_edit_rwlock", _edit_whole_rwlock),
    (FsspecLocalFileSystem, "reflink", _reflink_whole),
    (FsspecLocalFileSystem, "put_file", _put_whole),
    (Cache, "_transact", _transact_once),
)


@contextmanager
def corrected_dvc() -> Iterator[None]:
    """Apply the corrections for the length of the block. Blocks may be nested."""
    with ExitStack() as stack:
        for owner, name, correction in _CORRECTIONS:
            stack.enter_context(_replaced(owner, name, correction))
        yield


@contextmanager
def stopping_at_a_failure() -> Iterator[None]:
    """End a push at the first folder of which a file fails.

    DVC would go on to send the listing of another folder that has that file, and its later pushes
    would take the listing as proof of the file.
    """
    add = transfer._add

    def add_or_stop(*args: Any, **options: Any) -> set[Any]:
        if failed := add(*args, **options):
            raise UploadError(len(failed))
        return failed

    with _replaced(transfer, "_add", add_or_stop):
        yield


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
