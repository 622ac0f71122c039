"""Corrections to DVC's own code, which hold in every process that imports this package."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import lru_cache
from typing import Any

import diskcache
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

# DVC writes dvc.lock and tries a reflink under the file's own name, where a reader or a kill
# would find it empty or cut short. And a copy that fails leaves its temporary file behind.
_dump_data = _common._dump_data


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


def _reflink_whole(self: Any, path1: str, path2: str) -> None:
    with _replacing(path2) as temporary:
        system.reflink(path1, temporary)


def _put_whole(self: Any, lpath: str, rpath: str, callback: Any = None, **_: Any) -> None:
    os.makedirs(os.path.dirname(rpath), exist_ok=True)
    with _replacing(rpath) as temporary:
        copyfile(lpath, temporary, callback)


_common._dump_data = _yaml._dump_data = _dump_whole
FsspecLocalFileSystem.reflink = _reflink_whole  # type: ignore[method-assign]
FsspecLocalFileSystem.put_file = _put_whole  # type: ignore[method-assign]


def _transact_once(self: Any, retry: bool = False, filename: str | None = None) -> Any:
    """On a full disk, DVC's database would retry for ever. One try waits a minute for a lock."""
    return diskcache.Cache._transact(self, False, filename)


Cache._transact = _transact_once
