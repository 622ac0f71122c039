"""Delta Lake: a table's folder keeps replaced files, and its log says which are current."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow.parquet as pq

from shardmill.base.remarks import warn
from shardmill.readers.input_file import damaged, reporting_damage
from shardmill.readers.layouts.file_set import FileSet, unread_table

_LOG = re.compile(
    r"((?:.*/)?)_delta_log/(?:(\d{20})\.(json|checkpoint(?:\.\d+\.(\d+))?\.parquet)$)?"
)
_LAST_READER_VERSION = 3
# These leave the files' rows as they are, or are refused where the table makes use of them.
_KNOWN_FEATURES = {
    "columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview",
    "v2Checkpoint", "vacuumProtocolCheck",
}  # fmt: skip


class _Protocol(NamedTuple):
    """What a table asks of its readers."""

    version: int
    features: set[str]


def not_in_table(files: FileSet, names: list[str]) -> set[str]:
    """Returns the names in a Delta table's folder that its last version does not list."""
    logs = defaultdict(list)
    for match in filter(None, map(_LOG.match, files.files)):
        logs[match[1]].append(match)
    stale = set()
    for top, log in logs.items():
        inside = {name for name in names if name.startswith(top)}
        steps = [match for match in log if match[2]]
        if all(files.can_open(match[0]) for match in steps):
            stale |= inside - _current(files, top, _since_checkpoint(files, log[0].string, steps))
    return stale


def _since_checkpoint(files: FileSet, example: str, steps: list[re.Match[str]]) -> list[str]:
    """Returns the log's files to apply: the last whole checkpoint, and the commits after it."""
    checkpoints = defaultdict(list)  # by version and number of parts
    for step in steps:
        if step[3] != "json":
            checkpoints[int(step[2]), int(step[4] or 1)].append(step[0])
    whole = [(key[0], names) for key, names in checkpoints.items() if len(names) >= key[1]]
    start, checkpoint = max(whole, default=(-1, []))
    commits = sorted(step[0] for step in steps if step[3] == "json" and int(step[2]) > start)
    if not steps or max(int(step[2]) for step in steps) != start + len(commits):
        raise unread_table(files.place(example), "a Delta table whose log is incomplete")
    return checkpoint + commits


def _current(files: FileSet, top: str, steps: list[str]) -> set[str]:
    """Returns the files of the table's last version, or refuses a table that they do not define."""
    current, settings, protocol = _replay(files, top, steps)
    place = files.place(steps[-1])
    if protocol.version > _LAST_READER_VERSION:
        raise unread_table(place, f"a Delta table for readers of version {protocol.version}")
    if unknown := protocol.features - _KNOWN_FEATURES:
        raise unread_table(place, f"a Delta table with the feature {min(unknown)}")
    if settings.get("delta.columnMapping.mode", "none") != "none":
        raise unread_table(place, "a Delta table with column mapping")
    for name, added in current.items():
        if added.get("deletionVector"):
            raise unread_table(place, "a Delta table with deletion vectors")
        partitions = dict(added.get("partitionValues") or {})
        if "://" in name or any(f"{key}=" not in name for key in partitions):
            raise unread_table(place, "a Delta table whose files lie outside its partitions")
    if missing := current.keys() - files.files.keys():
        warn(
            "missing files",
            f"{place}: {len(missing):,} of the Delta table's {len(current):,} files are not in "
            f"the source, such as {min(missing)}.",
        )
    return set(current)


def _replay(
    files: FileSet, top: str, steps: list[str]
) -> tuple[dict[str, Any], dict[str, str], _Protocol]:
    """Applies the log. Returns each current file's `add` action, the settings and the protocol."""
    current: dict[str, Any] = {}
    settings: dict[str, str] = {}
    protocol = _Protocol(1, set())
    for step in steps:
        try:
            actions = list(_actions(files, step))
            # A checkpoint's removals are of files that it does not add.
            for action in actions:
                if removed := action.get("remove"):
                    current.pop(top + unquote(removed["path"]), None)
            for action in actions:
                if added := action.get("add"):
                    current[top + unquote(added["path"])] = added
                if described := action.get("metaData"):
                    settings = dict(described.get("configuration") or {})
                if asked := action.get("protocol"):
                    features = set(map(str, asked.get("readerFeatures") or ()))
                    protocol = _Protocol(int(asked["minReaderVersion"]), features)
                if action.get("sidecar"):
                    raise unread_table(files.place(step), "a Delta table with V2 checkpoints")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise damaged(files.place(step), "a Delta log", error) from None
    return current, settings, protocol


def _actions(files: FileSet, name: str) -> Iterator[dict[str, Any]]:
    """Yields the actions in one commit or checkpoint."""
    file = files.files[name]
    if name.endswith(".json"):
        yield from map(json.loads, filter(bytes.strip, file.content().splitlines()))
        return
    wanted = ["add.path", "add.partitionValues", "add.deletionVector", "metaData.configuration"]
    with reporting_damage(file.place, "parquet"), file.on_disk(files.scratch) as path:
        for batch in pq.ParquetFile(path).iter_batches(
            4096, columns=[*wanted, "protocol", "sidecar"]
        ):
            yield from batch.to_pylist()
