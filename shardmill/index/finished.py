"""Index files that earlier builds have made, by the recipe that they were made from."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from shardmill.base.disk import temporary_beside, write_bytes
from shardmill.base.errors import Error
from shardmill.content.store import store_of
from shardmill.formats import index_files
from shardmill.formats.columns_lock import digest
from shardmill.formats.document import Document
from shardmill.formats.dvc_files import md5_of_file, read_stages
from shardmill.formats.manifest import File, Generation, Manifest
from shardmill.formats.sources_lock import Md5
from shardmill.params.sections import Params
from shardmill.project import DVC_LOCK, INDEXED, MANIFEST, PARAMS, Project
from shardmill.revisions.previous import previous_build


def lengths_recipe(catalog: Manifest, generation: Generation) -> str:
    """The key of a generation's lengths. Its block table's MD5 stands for its rows."""
    columns, rates = index_files.indexed_columns(catalog), index_files.sample_rates(catalog)
    return digest(index_files.VERSION, generation.blocks.md5, columns, *rates.items())


def buckets_recipe(catalog: Manifest, generation: Generation, buckets: int) -> str:
    measured = index_files.measured_columns(catalog)
    return digest(lengths_recipe(catalog, generation), measured, buckets)


class IndexRecord(Document):
    """The MD5 of each file that one recipe gave, by its name."""

    files: dict[str, Md5]


def recorded_files(path: Path) -> dict[str, str]:
    """What a record says. One that is missing or damaged names no file."""
    try:
        return IndexRecord.from_bytes(path.read_bytes(), path.name).files
    except (OSError, Error):
        return {}


class FinishedIndexes:
    """The index files that the store has: those in its records, and those of the last build."""

    def __init__(self, project: Project, params: Params) -> None:
        self.project, self.store, self._params = project, store_of(project), params

    def find(self, recipe: str) -> dict[str, str]:
        """Each file's MD5 by its name, or nothing unless the store has them all."""
        recorded = recorded_files(self._record(recipe))
        if recorded and not self.store.lacking(recorded.values()):
            return recorded
        files = self._last_build.get(recipe, [])
        if files and all(self.store.has_or_adopts(f.md5, self.project / f.path) for f in files):
            return {posixpath.basename(file.path): file.md5 for file in files}
        return {}

    @contextmanager
    def writing(self, recipe: str) -> Iterator[Path]:
        """A folder for the recipe's files, which go into the store if the block succeeds."""
        with temporary_beside(self._record(recipe)) as folder:
            folder.mkdir()
            yield folder
            files = {path.name: md5_of_file(path) for path in sorted(folder.iterdir())}
            for name, md5 in files.items():
                self.store.keep(folder / name, md5)
        write_bytes(self._record(recipe), IndexRecord(files=files).to_bytes())

    def _record(self, recipe: str) -> Path:
        return self.project / INDEXED / f"{recipe}.json"

    @cached_property
    def _last_build(self) -> dict[str, list[File]]:
        """The files of the last manifest by recipe, so that a clone need not make them again."""
        previous = previous_build(self.project, MANIFEST, offline=self._params.runtime.offline)
        if previous is None:
            return {}
        found, manifest, buckets = {}, previous.manifest, self._last_buckets()
        for generation in manifest.generations():
            lengths = dict(generation.index)
            if (file := lengths.pop(index_files.BUCKETS, None)) and buckets:
                found[buckets_recipe(manifest, generation, buckets)] = [file]
            found[lengths_recipe(manifest, generation)] = list(lengths.values())
        return found

    def _last_buckets(self) -> int | None:
        """The value of `index.buckets` that dvc.lock records for the last build."""
        path = self.project / DVC_LOCK
        stages = read_stages(path.read_bytes() if path.is_file() else b"", DVC_LOCK)
        tracked = stages.get("index", {}).get("params", {}).get(PARAMS, {})
        if "index" not in tracked:
            return None
        section = tracked["index"] if isinstance(tracked["index"], dict) else {}
        buckets = str(section.get("buckets", type(self._params.index)().buckets))
        return int(buckets) if buckets.isdecimal() else None
