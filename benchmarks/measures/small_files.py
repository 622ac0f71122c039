"""What many small files cost a refresh, loose and in an archive."""

from collections.abc import Iterator

from benchmarks import projects
from benchmarks.contenders import small_files
from benchmarks.harness import Bench
from benchmarks.measures.changes import COLUMNS, refreshes

_COLUMNS = COLUMNS | {"objects": "Objects on the remote"}


def loose_files(bench: Bench) -> Iterator[str]:
    files = bench.scaled(100_000)
    yield f"`shardmill refresh` on {files:,} files of one line, with a folder as remote."
    for function in (small_files.loose, small_files.archived):
        yield refreshes(bench, function, projects.params("raw"), _COLUMNS, files=files)
