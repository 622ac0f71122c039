"""Index files that a remote-only build takes over from the last one by address, unread."""

import posixpath
from collections.abc import Mapping

from shardmill.formats.dvc_files import read_stages
from shardmill.formats.index_files import measured_columns, sequence_columns
from shardmill.formats.manifest import File, Generation, Manifest
from shardmill.params.sections import Params
from shardmill.project import DVC_LOCK, INDEX, MANIFEST, PARAMS, Project
from shardmill.revisions.previous import previous_build
from shardmill.storage.remote_objects import remote_objects


def carried_index(
    project: Project, catalog: Manifest, params: Params
) -> dict[str, Mapping[str, File]]:
    """A generation's index files, by the MD5 of its block table, which stands for its rows."""
    remote = remote_objects(project)
    if not (remote and (previous := previous_build(project, MANIFEST, offline=False))):
        return {}
    before, now = ((sequence_columns(m), measured_columns(m)) for m in (previous.manifest, catalog))
    if before != now or _buckets_last_time(project, params) != str(params.index.buckets):
        return {}
    return {
        generation.blocks.md5: generation.index
        for generation in previous.manifest.generations()
        if remote.holds([file.md5 for file in generation.index.values()])
    }


def _buckets_last_time(project: Project, params: Params) -> str | None:
    lock = (project / DVC_LOCK).read_bytes() if (project / DVC_LOCK).is_file() else b""
    tracked = read_stages(lock, DVC_LOCK).get("index", {}).get("params", {}).get(PARAMS, {})
    if "index" not in tracked:
        return None
    section = tracked["index"] if isinstance(tracked["index"], dict) else {}
    return section.get("buckets", str(type(params.index)().buckets))


def with_index(generation: Generation, split: str, files: Mapping[str, File]) -> Generation:
    folder = f"{INDEX}/{split}/{generation.number}"
    placed = {
        key: file.model_copy(update={"path": f"{folder}/{posixpath.basename(file.path)}"})
        for key, file in files.items()
    }
    return generation.model_copy(update={"index": placed})
