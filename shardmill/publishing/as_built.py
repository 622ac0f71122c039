"""Making sure that the gates, the push and the commit all see one build.

A turn does not keep out `git checkout` or an editor, and they can change a lock at any moment.
"""

from collections.abc import Mapping

from shardmill.base.errors import Error
from shardmill.formats.dvc_files import md5_of, read_addresses
from shardmill.params.parser import parse_params
from shardmill.params.sections import Params
from shardmill.project import BUILD_RECORDS, DVC_LOCK, PARAMS, Project

_UNTRACKED = {"gates", "runtime"}  # the sections that never change a revision


def files_as_built(project: Project, params: Params, outs: Mapping[str, str]) -> dict[str, bytes]:
    """The content of params.yaml and of the locks, if they still say what the stages recorded.

    `outs` has the address of each out of the stages so far.
    """
    names = [
        PARAMS,
        *(name for name in BUILD_RECORDS if name in outs),
        *([DVC_LOCK] if outs else []),
    ]
    files = {}
    for name in names:
        try:
            files[name] = (project / name).read_bytes()
            is_same = _is_as_built(name, files[name], params, outs)
        except (FileNotFoundError, Error):
            is_same = False
        if not is_same:
            raise changed_meanwhile(name)
    return files


def changed_meanwhile(name: str) -> Error:
    return Error(
        f"{name} changed during the refresh, so nothing was tagged. An edit or a command such as "
        "`git checkout` does that. Refresh again."
    )


def _is_as_built(name: str, content: bytes, params: Params, outs: Mapping[str, str]) -> bool:
    if name == PARAMS:
        now = parse_params(content).model_dump(exclude=_UNTRACKED)
        return now == params.model_dump(exclude=_UNTRACKED)
    if name == DVC_LOCK:  # in which the user's own stages may record what they like
        return outs.items() <= read_addresses(content, name).items()
    return md5_of(content) == outs[name]
