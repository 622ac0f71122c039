"""Reading what DVC writes: dvc.lock, .dvc files and the listings of folders."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from shardmill.base.errors import Error
from shardmill.base.yaml_reader import AllText, BadYaml, read_yaml

LISTING_SUFFIX = ".dir"
OBJECTS_FOLDER = "files/md5/"

_MAX_BYTES = 64_000_000
_ADDRESS = re.compile(r"[0-9a-f]{32}(\.dir)?")


def object_key(address: str) -> str:
    """Where a DVC cache or remote keeps an object."""
    return f"{OBJECTS_FOLDER}{address[:2]}/{address[2:]}"


def md5_of(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def md5_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def md5_of_chunks(chunks: Iterable[bytes], copy: IO[bytes] | None = None) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    for chunk in chunks:
        digest.update(chunk)
        if copy:
            copy.write(chunk)
    return digest.hexdigest()


def read_stages(content: bytes, name: str) -> dict[str, dict[str, Any]]:
    """Each stage's entry in dvc.lock, with every scalar as text. A .dvc file is the stage ""."""
    document = _load(content, name)
    stages = document.get("stages") or {"": document}
    if not isinstance(stages, dict) or not all(isinstance(s, dict) for s in stages.values()):
        raise _damaged(name, "stages is not a mapping of stages")
    if b"files:" in content.replace(b"nfiles:", b""):
        for entry in _entries(stages, ("deps", "outs"), name):
            if "files" in entry and "md5" not in entry:
                entry |= _as_listed(entry["files"], name)
    return stages


def _as_listed(files: Any, name: str) -> dict[str, str]:
    """The usual keys of a folder whose files DVC spells out, as for a `version_aware` remote."""
    try:
        listing = encode_listing({file["relpath"]: file["md5"] for file in files})
        size = sum(int(file.get("size", 0)) for file in files)
    except (TypeError, KeyError, ValueError, AttributeError):
        raise _damaged(name, "an out's files have no valid relpath and md5") from None
    return {"md5": md5_of(listing) + LISTING_SUFFIX, "size": str(size), "nfiles": str(len(files))}


def read_addresses(content: bytes, name: str, kinds: tuple[str, ...] = ("outs",)) -> dict[str, str]:
    """The address of each out by its path, in dvc.lock, a .dvc file or a run-cache entry."""
    addresses = {}
    for entry in _entries(read_stages(content, name), kinds, name):
        path, address = entry.get("path"), entry.get("md5")
        if address is None:
            continue  # an out that DVC does not store by MD5, so none of ours
        if not (isinstance(path, str) and isinstance(address, str) and _ADDRESS.fullmatch(address)):
            raise _damaged(name, "an out has no valid path and md5")
        addresses[path] = address
    return addresses


def drops_a_column(dvc_lock: bytes) -> bool:
    """Whether the params that dvc.lock records for the shards have a column with `drop: true`."""
    if b"drop: true" not in dvc_lock:  # which spares most projects the parsing
        return False
    found: Any = read_stages(dvc_lock, "dvc.lock")
    for key in ("reshuffle", "params", "params.yaml", "columns"):
        found = found.get(key) if isinstance(found, dict) else None
    columns = found.values() if isinstance(found, dict) else ()
    return any(isinstance(keys, dict) and keys.get("drop") == "true" for keys in columns)


def read_listing(content: bytes, name: str) -> dict[str, str]:
    """The address of each file of a folder, by its path below the folder."""
    try:
        listing = {entry["relpath"]: entry["md5"] for entry in json.loads(content)}
        if all(_is_below(path) and _ADDRESS.fullmatch(md5) for path, md5 in listing.items()):
            return listing
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        pass
    raise Error(f"{name} is not a folder listing that DVC wrote. Build and push it again.")


def list_folder(folder: Path) -> bytes:
    """The listing that DVC would write for `folder`, byte for byte."""
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return encode_listing({name: md5_of_file(p) for name, p in files.items() if p.is_file()})


def encode_listing(md5s: dict[str, str]) -> bytes:
    return json.dumps([{"md5": md5s[name], "relpath": name} for name in sorted(md5s)]).encode()


def _is_below(path: str) -> bool:
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/"))


def _entries(stages: dict[str, Any], kinds: tuple[str, ...], name: str) -> Iterator[dict[str, Any]]:
    seen = set()
    for stage in stages.values():
        for kind in kinds:
            entries = stage.get(kind)
            if not entries or id(entries) in seen:  # YAML aliases can repeat one list without end
                continue
            if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
                raise _damaged(name, f"a stage's {kind} is not a list of files")
            seen.add(id(entries))
            yield from entries


def _load(content: bytes, name: str) -> dict[str, Any]:
    if len(content) > _MAX_BYTES:
        raise _damaged(name, "it is over the limit of 64 MB")
    if re.search(rb"^<<<<<<< ", content, re.MULTILINE):
        raise _damaged(name, "it has a merge conflict")
    try:
        document = read_yaml(content, AllText) or {}
    except BadYaml as error:
        raise _damaged(name, str(error)) from None
    if not isinstance(document, dict):
        raise _damaged(name, "it is not a mapping")
    if document.get("schema", "2.0") != "2.0":
        raise _damaged(name, "its schema is not 2.0, the one that this shardmill reads")
    return document


def _damaged(name: str, cause: str) -> Error:
    return Error(f"{name} cannot be read ({cause}). Restore it from Git, or name a tagged rev.")
