"""Finding the files that a table or annotations name."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from shardmill.base.remarks import warn
from shardmill.params.options import Options
from shardmill.readers.input_file import InputFile
from shardmill.readers.layouts.file_set import nfc
from shardmill.readers.layouts.kinds import MEDIA, kind_by_name


class FileFinder:
    """Finds the file that each name in a table stands for.

    A name is a path from `table`'s folder, or else the end of one file's path.

    Names may start with folders of the machine that wrote them. The same number of those is dropped
    from every name, so that a missing file never gets a namesake from another folder.
    """

    def __init__(
        self, files: Sequence[InputFile], names: Iterable[str], table: str, options: Options
    ) -> None:
        self._table, self._is_plain = table, options.layout == "plain"
        self._folder = nfc(posixpath.dirname(table))
        self._by_path = {nfc(file.place): file for file in files}
        paths = set(map(_as_path, names))
        self._found_folders = {posixpath.dirname(path) for path in paths if self._beside(path)}
        for self._dropped_folders in range(max((path.count("/") for path in paths), default=0) + 1):
            endings = set(map(self._ending, paths))
            self._by_ending = self._files_by_ending(endings)
            if self._found_folders or not endings.isdisjoint(self._by_ending):
                break
        self._names_by_ending: dict[str, list[str]] = defaultdict(list)
        if self._dropped_folders:
            for path in sorted(paths):
                self._names_by_ending[self._ending(path)].append(path)
        self._has_warned = False

    def find(self, name: str) -> InputFile:
        """Returns the file of this name, or raises ValueError unless exactly one is meant."""
        path = _as_path(name)
        if file := self._beside(path):
            return file
        ending = self._ending(path)
        found = (
            []
            if posixpath.dirname(path) in self._found_folders
            else self._by_ending.get(ending, [])
        )
        if found and len(self._names_by_ending.get(ending, [])) > 1:
            raise ValueError(
                f"{found[0].place} could be this row's file or another's. Put the files in the "
                "folders that their names give"
            )
        if not found:
            other = self._namesakes.get(posixpath.basename(path))
            hint = f". If {other} is meant, move it or correct the name" if other else ""
            raise ValueError(f"the file that it names is not among the source's files{hint}")
        if len(found) > 1:
            raise ValueError(
                f"its file could be {found[0].place} or {found[1].place}. Narrow the source to "
                "one folder of them"
            )
        self._check_folder(path, found[0])
        return found[0]

    @cached_property
    def _namesakes(self) -> dict[str, str]:
        return {posixpath.basename(path): path for path in self._by_path}

    def _beside(self, path: str) -> InputFile | None:
        return self._by_path.get(posixpath.normpath(posixpath.join(self._folder, path)))

    def _ending(self, path: str) -> str:
        """Returns a path without the leading folders that are dropped from every name."""
        return path.split("/", self._dropped_folders)[-1]

    def _files_by_ending(self, endings: set[str]) -> dict[str, list[InputFile]]:
        depths = {ending.count("/") + 1 for ending in endings}
        lack_suffixes = any(kind_by_name(ending) not in MEDIA for ending in endings)
        found = defaultdict(list)
        for path, file in self._by_path.items():
            own = {"/".join(path.split("/")[-depth:]) for depth in depths}
            own |= {posixpath.splitext(ending)[0] for ending in own if lack_suffixes}
            for ending in own & endings:
                found[ending].append(file)
        return found

    def _check_folder(self, path: str, file: InputFile) -> None:
        is_renamed = "/" in path and "/" not in self._ending(path) and "/" in file.name
        if is_renamed and not (self._is_plain or self._has_warned):
            self._has_warned = True
            warn(
                "files by base name",
                f"{self._table} names folders that the source lacks, so files are found by their "
                f"base names, as {file.place} is. If those are the files meant, rename "
                "their folder or set `layout: plain` in options.",
            )


def _as_path(name: str) -> str:
    return posixpath.normpath(nfc(name.strip()).replace("\\", "/"))
