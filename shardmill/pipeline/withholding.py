"""Keeping the source files off the DVC remote while a column has `drop: true`.

DVC does not read params.yaml's gates, so each out that holds sources gets `push: false`. A label
beside it tells that mark from one of the user's own, which is never removed.
"""

import logging
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from shardmill.base.disk import write_bytes
from shardmill.base.errors import Error
from shardmill.base.git import attempt
from shardmill.base.wording import first_few
from shardmill.formats.dvc_files import drops_a_column
from shardmill.params.addresses import is_bucket, is_remote, local_path
from shardmill.params.sections import WITHHELD, Params
from shardmill.pipeline.outs import working_lock
from shardmill.pipeline.user_yaml import UserYaml
from shardmill.project import DOWNLOADS, DVC_YAML, PARAMS, Project, dvc_root
from shardmill.sources.listing.placement import placed_entries
from shardmill.storage.dvc_config import DvcConfig

log = logging.getLogger(__name__)

_LABEL = "has-dropped-column"


def is_withheld(params: Params, dvc_lock: bytes) -> bool:
    """Whether the sources of the build in `dvc_lock` must stay off the remote.

    They still have the column that the build dropped after params.yaml has ceased to name it.
    """
    if params.gates.allow_pushing_dropped:
        return False
    try:
        return params.withholds_sources or drops_a_column(dvc_lock)
    except Error:
        return True  # a damaged lock is for others to restore or report


def withhold_sources(project: Project, params: Params) -> None:
    """Bring the marks in DVC's files into step with params.yaml, either way."""
    if (root := dvc_root(project)) is None:
        return
    withheld = is_withheld(params, working_lock(project))
    sources = _source_patterns(project, params) if withheld else None
    changed = [
        os.path.relpath(path, project.root)
        for path in _dvc_files(project, root)
        if _update(path, project, sources)
    ]
    if changed:
        done = "Set" if withheld else "Removed"
        log.info("%s `push: false` for the sources in %s.", done, first_few(changed))
    if params.withholds_sources:
        _require_working_places_off_remote(project, params, root)


def _dvc_files(project: Project, root: Path) -> list[Path]:
    """A source may be tracked anywhere in the repository. DVC passes over what Git ignores."""
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--")
    names = (attempt(root, *listing, "*.dvc", f":(glob)**/{DVC_YAML}") or "").split("\0")[:-1]
    paths = {project / DVC_YAML, *(root / name for name in names)}
    return sorted(path for path in paths if path.is_file())


def _update(path: Path, project: Project, sources: set[Path] | None) -> bool:
    """Mark the file's outs that hold `sources`, or with None unmark all. Says if it changed."""
    if sources is None and _LABEL.encode() not in path.read_bytes():
        return False
    try:
        document = UserYaml.read(path)
    except Error:
        return False  # DVC cannot push by it either, and says what is wrong
    # Projects that share a source each keep their own label on it.
    is_own = path.is_relative_to(project.root)
    label = _LABEL if is_own else f"{_LABEL}:{os.path.relpath(project.root, path.parent)}"
    before = document.plain()
    for out, flags in _outs(document, path.parent):
        if sources is None:
            _unmark(flags, label)
        elif out == project / DOWNLOADS or any(_may_hold(out, pattern) for pattern in sources):
            _mark(flags, label)
    if document.plain() == before:
        return False
    write_bytes(path, document.dumped().encode())
    return True


def _mark(flags: dict[str, Any], label: str) -> None:
    labels = flags.get("labels") or []
    is_users_own = flags.get("push") is False and not _has_our_label(labels)
    if flags.get("cache") is False or is_users_own:
        return
    flags["push"] = False
    if label not in labels:
        flags["labels"] = [*labels, label]


def _unmark(flags: dict[str, Any], label: str) -> None:
    if label not in (labels := flags.get("labels") or []):
        return
    labels.remove(label)
    if not _has_our_label(labels):
        flags.pop("push", None)
    if not labels:
        del flags["labels"]


def _has_our_label(labels: list[str]) -> bool:
    return any(str(label).startswith(_LABEL) for label in labels)


def _outs(document: UserYaml, folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The path of each out that could hold sources, and its flags to edit in place."""
    for flags in _list_in(document.fields, "outs"):  # of a .dvc file
        if isinstance(flags, dict):
            yield _path_of(flags.get("path"), document.fields, folder), flags
    stages = document.fields.get("stages")
    if not isinstance(stages, dict):
        return
    for stage in stages.values():
        if isinstance(stage, dict):
            yield from _outs_of_stage(stage.get("do", stage), folder)


def _outs_of_stage(stage: Any, folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Give the path and flags of each out, which dvc.yaml has as a name or as a mapping."""
    outs = _list_in(stage, "outs")
    for position, out in enumerate(outs):
        name, flags = next(iter(out.items())) if out and isinstance(out, dict) else (out, {})
        is_built = name != DOWNLOADS and "shardmill stage " in str(stage.get("cmd"))
        if is_built or not isinstance(flags, dict):
            continue
        had_flags = bool(flags)
        yield _path_of(name, stage, folder), flags
        if bool(flags) != had_flags:
            outs[position] = {name: flags} if flags else name


def _list_in(stage: Any, key: str) -> list[Any]:
    found = stage.get(key) if isinstance(stage, dict) else None
    return found if isinstance(found, list) else []


def _path_of(name: object, stage: dict[str, Any], folder: Path) -> Path:
    """An out's absolute path, with `*` for each of DVC's variables."""
    path = os.path.join(folder, str(stage.get("wdir", "")), str(name))
    return Path(os.path.normpath(re.sub(r"\$\{.*?\}", "*", path)))


def _source_patterns(project: Project, params: Params) -> set[Path]:
    """The local sources' paths and globs, as they are written and behind any link."""
    addresses = (a for placed in placed_entries(params) for a in placed.entry.addresses.values())
    paths = [local_path(project.root, address) for address in addresses if not is_remote(address)]
    return {Path(form(path)) for path in paths for form in (os.path.abspath, os.path.realpath)}


def _may_hold(out: Path, pattern: Path) -> bool:
    """Whether the out is a source, lies in a folder of sources, or is a folder around some."""
    for name, part in zip(out.parts, pattern.parts, strict=False):
        if part == "**":
            return not out.is_file() or any(p.match(pattern.name) for p in (out, *out.parents))
        if not (name == part or fnmatchcase(name, part) or fnmatchcase(part, name)):
            return False
    return True


def _require_working_places_off_remote(project: Project, params: Params, root: Path) -> None:
    """A shared store and a cluster's exchange get copies of the sources."""
    if (remote := DvcConfig.of_repository(root / ".dvc").remote()) is None:
        return

    def as_folder(place: str) -> str:
        path = place if is_bucket(place) else os.path.realpath(local_path(project.root, place))
        return path.rstrip("/") + "/"

    cluster = params.runtime.cluster
    places = {"store": params.runtime.store, "cluster.exchange": cluster and cluster.exchange}
    for key, place in places.items():
        if place and as_folder(place).startswith(as_folder(remote.url)):
            raise Error(
                f"{PARAMS}: runtime.{key} gets copies of the sources, and lies on the DVC remote "
                f"{remote.url}. {WITHHELD} Name a place outside the remote."
            )
