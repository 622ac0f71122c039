"""What other tools leave among their data: working files, caches, logs and older versions."""

import json
import posixpath
import re
from collections import defaultdict

from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.readers.layouts import delta
from shardmill.readers.layouts.file_set import KEEP_EVERY_FILE, FileSet, unread_table
from shardmill.readers.layouts.kinds import kind_by_name

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_WORKING = re.compile(
    # Spark, Hadoop, Hive, Databricks and Flink; img2dataset; `datasets`; downloads and editors.
    r"(^|/)(_temporary|_tmp|__magic[^/]*|_impala_insert_staging|[^/]+\.incomplete)/"
    r"|(^|/)(_(started|committed)_[^/]*|cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow)$"
    r"|\.(_COPYING_|inprogress|incomplete|crdownload|lock|tmp)$"
    r"|\.\w+\.(part|partial|bak|orig)$"
)
# Files that describe the others, if the set holds one of that kind.
_DESCRIBING = {
    "arrow": r"dataset_(infos?|dict)\.json|tmp\w{8}",
    "parquet": r"dataset_infos?\.json|\d+_stats\.json",
    "tar": r"\d+_stats\.json|(_info|sizes|shardindex)\.json|__len__|nshards\.txt|.+\.tar\.idx",
}
_ICEBERG_LOG = re.compile(r"(^|/)metadata/[^/]+\.metadata\.json(\.gz)?$")
_ICEBERG_FILE = re.compile(rf"(^|/)\d{{5}}-\d+-{_UUID}[-\w]*\.parquet$")
_HUDI_FILE = re.compile(rf"{_UUID}-\d+_\d+-\d+-\d+_\d{{14,17}}\.parquet$")
_HIVE_WRITE = re.compile(r"((?:.*/)?)(base|delta|delete_delta)_(?:\d{7}_)?(\d{7})(_\w+)?/")
_HUB_CACHE = re.compile(r"((?:.*/)?)snapshots/([0-9a-f]{40})/")
_NUMBERED_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})[-\w]*\.(parquet|arrow)$")


def current_data(files: FileSet, names: list[str]) -> list[str]:
    """Leaves out other tools' working files, logs and replaced versions.

    `names` is what options.members left.
    """
    _check_versioned_tables(files, names)
    stale = delta.not_in_table(files, names) | _not_in_saved_dataset(files, names)
    stale |= _hub_cache_files(files, names) | _describing(names)
    if working := {name for name in names if _WORKING.search(name)}:
        warn(
            "working files",
            f"Passed over as another tool's unfinished or temporary files: "
            f"{files.listed(working)}. {KEEP_EVERY_FILE}",
        )
    if stream_log := {name for name in names if "/_spark_metadata/" in f"/{name}"}:
        warn(
            "table logs",
            f"{files.listed(stream_log)}: the log of a Spark stream is not read, so files left by "
            "a batch that failed are read with the rest. If one failed, write a copy with Spark.",
        )
    stale |= working | stream_log
    kept = [name for name in names if name not in stale]
    _check_shard_counts(files, kept)
    return kept


def _check_versioned_tables(files: FileSet, names: list[str]) -> None:
    """Refuses Iceberg, Hudi and Hive tables, whose logs are not read."""
    for pattern, table in (
        (_ICEBERG_LOG, "an Iceberg table"),
        (_ICEBERG_FILE, "an Iceberg table"),
        (_HUDI_FILE, "a Hudi table"),
    ):
        if name := next(filter(pattern.search, names), None):
            raise unread_table(files.place(name), table)
    if replaced := _replaced_in_hive(names):
        raise unread_table(files.place(replaced), "a Hive table with replaced or deleted rows")


def _replaced_in_hive(names: list[str]) -> str | None:
    """Returns a file of a Hive table that deletes rows, or whose rows a base holds again."""
    writes = {match[0]: match for match in map(_HIVE_WRITE.match, names) if match}
    bases = {w[1]: w for _, w in sorted(writes.items()) if w[2] == "base"}  # the latest of each
    for folder, write in sorted(writes.items()):
        base = bases.get(write[1])
        if write[2] == "delete_delta" or (base and base is not write and write[3] <= base[3]):
            return next(name for name in names if name.startswith(folder))
    return None


def _not_in_saved_dataset(files: FileSet, names: list[str]) -> set[str]:
    """Returns the state.json of `save_to_disk`, and the Arrow files that it does not list."""
    arrows = defaultdict(set)
    for name in files.files:
        if name.endswith(".arrow"):
            arrows[posixpath.dirname(name)].add(name)
    stale = set()
    for folder, found in arrows.items():
        state = posixpath.join(folder, "state.json")
        if state not in files.files or not files.can_open(state):
            continue
        try:
            listed = json.loads(files.files[state].content())["_data_files"]
            saved = {posixpath.join(folder, item["filename"]) for item in listed}
        except (ValueError, LookupError, TypeError, RecursionError):
            continue  # another program's file of that name
        if missing := saved - found:
            warn(
                "missing files",
                f"{files.place(state)} lists {min(missing)}, which is not in the source.",
            )
        stale |= {state} | found - saved
    return stale


def _hub_cache_files(files: FileSet, names: list[str]) -> set[str]:
    """Returns the blobs and refs of a Hugging Face cache, whose snapshot links to them."""
    commits = defaultdict(set)
    for match in filter(None, map(_HUB_CACHE.match, names)):
        commits[match[1]].add(match[2])
    for top, found in commits.items():
        if len(found) > 1:
            raise Error(
                f"{top}snapshots is the Hugging Face cache of {len(found)} versions of a data "
                f"set. Point `url` at one, such as snapshots/{min(found)}. {KEEP_EVERY_FILE}"
            )
    own = tuple(f"{top}{folder}/" for top in commits for folder in ("blobs", "refs"))
    return {name for name in names if name.startswith(own)}


def _describing(names: list[str]) -> set[str]:
    """Returns the files that describe the data, such as statistics and indexes."""
    kinds = set(map(kind_by_name, names))
    pattern = "|".join(pattern for kind, pattern in _DESCRIBING.items() if kind in kinds)
    if not pattern:
        return set()
    found = {name for name in names if re.fullmatch(pattern, posixpath.basename(name))}
    # img2dataset lists the samples of 00000.tar, or of the folder 00000, again in 00000.parquet.
    shards = {name.removesuffix(".tar") for name in names}
    shards |= {
        folder for folder in map(posixpath.dirname, names) if f"{folder}_stats.json" in found
    }
    twins = filter(None, (re.fullmatch(r"((?:.*/)?\d{5,})\.parquet", name) for name in names))
    return found | {match[0] for match in twins if match[1] in shards}


def _check_shard_counts(files: FileSet, names: list[str]) -> None:
    """Warns of shards of two saves, such as 00000-of-00002 beside 00000-of-00003."""
    first: dict[str, re.Match[str]] = {}
    for match in filter(None, map(_NUMBERED_SHARD.match, names)):
        if (other := first.setdefault(match[1], match))[2] != match[2]:
            warn(
                "two saves",
                f"{files.place(other[0])} and {files.place(match[0])} are parts of two different "
                "saves, and both are read. If one replaced the other, remove the older files.",
            )
            return
