"""What `build` wrote in a project, so that a later call replaces that and nothing of the user's.

params.yaml keeps a digest of each such section and file under one key of its own.
"""

import hashlib
import json
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from shardmill.base.disk import replacing, write_bytes
from shardmill.base.errors import Error
from shardmill.params.parser import parse_params, read_sections
from shardmill.params.sections import Params
from shardmill.pipeline.user_yaml import UserYaml
from shardmill.project import (
    CACHED_OUTS,
    DVC_YAML,
    PARAMS,
    RAW,
    WORKING_STORE,
    Project,
    make_working_store,
)

log = logging.getLogger(__name__)

_KEY = "written_by_build"
_NOTE = f"# Digests of what shardmill.build() wrote, so that it overwrites no edit.\n{_KEY}: {{}}\n"
# The digests of tables that are being replaced, as they and params.yaml cannot change together.
_UNDER_WAY = f"{WORKING_STORE}/tables-under-way"


def require_own(project: Project) -> None:
    """Stop unless the folder is no project yet, or one that `build` made."""
    theirs = [name for name in (PARAMS, DVC_YAML, *CACHED_OUTS) if (project / name).exists()]
    if theirs and not isinstance(_sections(project).get(_KEY), dict):
        raise Error(
            f"{project.root} has a {theirs[0]} that shardmill.build did not write. Name another "
            "folder, or run `shardmill refresh` in that project and open it with Dataset."
        )


def planned_params(project: Project, given: Mapping[str, Any], files: Mapping[str, Path]) -> str:
    """params.yaml with the `given` sections, if they and the new `files` overwrite no edit."""
    document = UserYaml.read(project / PARAMS)
    present = read_sections(document.text.encode())
    written = present.get(_KEY, {})
    if not present:
        document = document.followed_by([_NOTE])
    for name in Params.model_fields:
        now = present.get(name)
        is_edited = _is_edited(name, now, written)
        if is_edited and name not in given:
            log.info("Keeping the %s section that you wrote in %s.", name, PARAMS)
        elif is_edited and now != given[name]:
            remedy = "source" if name == "sources" else f"{name}=, or leave it out"
            raise Error(
                f"{project / PARAMS}: {name} has been edited, and this call would overwrite it. "
                f"Give the same as {remedy}; or delete that section to have it written again."
            )
        elif name in given or name in written or now is None:
            _assign(document.fields, name, given.get(name, {}))
    digests = {name: _digest(path) for name, path in files.items()}
    for name, digest in digests.items():
        _refuse_overwriting(project, name, digest)
    _assign(document.fields, _KEY, {name: _digest(given[name]) for name in given} | digests)
    text = document.dumped()
    parse_params(text.encode())
    return document.text if read_sections(text.encode()) == present else text


def _is_edited(name: str, section: Any, written: Mapping[str, Any]) -> bool:
    """Whether a section is the user's own. `written` has the digests of those that a call wrote."""
    if section is None:
        return False
    if name in written:
        return _digest(section) != written[name]
    return not _is_default(name, section)


def _refuse_overwriting(project: Project, name: str, new_digest: str) -> None:
    """Refuse to replace a file that neither has the new content nor was written by a call."""
    path = project / name
    if path.exists() and _digest(path) not in (new_digest, *_own(project, name)):
        raise Error(
            f"{path} is not as shardmill.build wrote it, and this call would "
            "overwrite it. Move it away, or give its path as the source."
        )


def write_own(project: Project, params_text: str, files: Mapping[str, Path]) -> None:
    """Put the plan in place, and remove the tables of earlier calls that nothing names now."""
    digests = {name: _digest(path) for name, path in files.items()}
    make_working_store(project)
    with (project / _UNDER_WAY).open("a") as note:
        earlier = _sections(project).get(_KEY, {})
        note.writelines(
            f"\n{digest} {name}" for name, digest in (*earlier.items(), *digests.items())
        )
    for name, path in files.items():
        if not (project / name).exists() or _digest(project / name) != digests[name]:
            with replacing(project / name) as temporary:
                shutil.move(path, temporary)
    write_bytes(project / PARAMS, params_text.encode())
    for path in (project / RAW).glob("*.parquet"):
        name = f"{RAW}/{path.name}"
        if name not in params_text and (own := _own(project, name)) and _digest(path) in own:
            path.unlink()
    (project / _UNDER_WAY).unlink()


def _own(project: Project, name: str) -> set[str]:
    """The digests with which `build` wrote a table, in its last call or in one that was killed."""
    note = project / _UNDER_WAY
    lines = note.read_text().splitlines() if note.exists() else []
    found = {line.partition(" ")[0] for line in lines if line.partition(" ")[2] == name}
    written = _sections(project).get(_KEY, {})
    return found | {written[name]} if name in written else found


def _sections(project: Project) -> dict[str, Any]:
    return read_sections((project / PARAMS).read_bytes()) if (project / PARAMS).is_file() else {}


def _is_default(section: str, keys: object) -> bool:
    """Whether the section has only defaults. `init` spells those out, so its text cannot tell."""
    field: Any = Params.model_fields[section]
    try:
        found = TypeAdapter(field.annotation).validate_python(keys)
    except ValidationError:
        return False
    return found == field.get_default(call_default_factory=True)


def _assign(fields: dict[str, Any], key: str, value: Any) -> None:
    """Set the values key by key, so that the keys that stay keep their comments."""
    old = fields.get(key)
    if old and value and isinstance(old, dict) and isinstance(value, dict):
        for gone in old.keys() - value.keys():
            del old[gone]
        for name, item in value.items():
            _assign(old, name, item)
    elif key not in fields or old != value:
        fields[key] = value


def _digest(content: object) -> str:
    if isinstance(content, Path):
        with content.open("rb") as file:
            return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"
    text = json.dumps(content, sort_keys=True, default=str)
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()[:16]}"
