"""The splits that a source holds, and the entries of params.yaml that read each."""

import glob
import re
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from shardmill.base.errors import Error
from shardmill.base.remarks import collecting
from shardmill.params.addresses import is_remote, scheme_of
from shardmill.params.options import Options
from shardmill.project import Project
from shardmill.readers.archives.archives import open_archive
from shardmill.readers.dispatch import stored_file
from shardmill.readers.layouts.file_set import matching
from shardmill.readers.layouts.grouping import may_be_data
from shardmill.readers.layouts.kinds import kind_by_name
from shardmill.readers.layouts.split_names import SplitPath, split_paths
from shardmill.sources.listing import local

Splits = dict[str, list[dict[str, Any]]]  # the entries of `sources`, by split

# Listing a tar takes unpacking it, which every call of `build` would do again.
_LARGEST_TAR = 500_000_000


def sources_by_split(project: Project, addresses: Sequence[str]) -> Splits:
    """Entries by split. A source that names no splits is train."""
    splits: Splits = {}
    for address in addresses:
        found = _named_splits(project, address) or {"train": [{"url": address}]}
        for split, entries in found.items():
            splits.setdefault(split, []).extend(entries)
    return splits


def _named_splits(project: Project, address: str) -> Splits:
    if scheme_of(address) == "hf":
        from shardmill.sources.hub.chosen_files import entries_by_split

        return {split: [entry] for split, entry in entries_by_split(address).items()}
    if is_remote(address):
        return {}
    try:
        files = [file for file in local.list_files(project, address) if may_be_data(file.name)]
        if len(files) == 1:
            return _in_archive(files[0])
        return _in_folder(project, files) if files else {}
    except Error:
        return {}  # the build says what is wrong with the source


def _in_folder(project: Project, files: Sequence[local.LocalFile]) -> Splits:
    folder = files[0].address.removesuffix(files[0].name)
    names = [file.name for file in files]

    def chosen_by(pattern: str) -> set[str]:
        found = local.list_files(project, folder + pattern)
        return {file.address.removeprefix(folder) for file in found if may_be_data(file.name)}

    splits: Splits = {}
    for split, (paths, own) in _by_split(split_paths(names)).items():
        if chosen_by(pattern := _one_pattern(paths)) != own:
            return {}
        splits[split] = [{"url": folder + pattern}]
    return splits


def _in_archive(file: local.LocalFile) -> Splits:
    kind = kind_by_name(file.name)
    if not (kind == "zip" or (kind == "tar" and file.size <= _LARGEST_TAR)):
        return {}
    archive = stored_file(file.name, Path(file.path), Options())
    with (
        tempfile.TemporaryDirectory() as scratch,
        collecting(),
        open_archive(archive, Path(scratch)) as found,
    ):
        names = sorted(filter(may_be_data, found.files))
    splits: Splits = {}
    for split, (paths, own) in _by_split(split_paths(names)).items():
        members = [glob.escape(path) + ("" if path in own else "/*") for path in paths]
        if set(matching(names, members)) != own:
            return {}
        splits[split] = [{"url": file.address, "options": {"members": members}}]
    return splits


def _by_split(found: Mapping[str, SplitPath]) -> dict[str, tuple[list[str], set[str]]]:
    """For each split, train first, the paths that name it and the files at or below those."""
    names = defaultdict(set)
    for name, place in found.items():
        names[place.split].add(name)
    return {
        split: (sorted({found[name].path for name in names[split]}), names[split])
        for split in sorted(names, key=lambda split: (split != "train", split))
    }


def _one_pattern(paths: list[str]) -> str:
    """A path or a glob for all these paths, since files pair only within one entry.

    The numbers of a series become wildcards, so that its later files are read too.
    """
    if len(paths) == 1 and not re.search(r"\d-of-\d", paths[0]):
        return paths[0]
    series = {re.sub(r"\d+(?![^/]*/)", "*", glob.escape(path)) for path in paths}
    if len(series) == 1:
        return series.pop()
    words = [re.findall(r"[^\W_]+|.", path) for path in series]
    start = _shared_start(words)
    end = _shared_start([own[len(start) :][::-1] for own in words])[::-1]
    return re.sub(r"\*+", "*", "".join([*start, "*", *end]))


def _shared_start(lists: list[list[str]]) -> list[str]:
    places = zip(*lists, strict=False)
    return [words[0] for words in takewhile(lambda words: len(set(words)) == 1, places)]
