"""What many small files cost a refresh, loose and in an archive."""

from collections.abc import Iterator

from benchmarks.contenders import small_files
from benchmarks.harness import Bench, Contender
from benchmarks.measures.changes import COLUMNS, refreshes

_COLUMNS = COLUMNS | {"objects": "Objects on the remote"}


def loose_files(bench: Bench) -> Iterator[str]:
    files = bench.scaled(100_000)
    yield f"`shardmill refresh` on {files:,} files of one line, with a folder as remote."
    for function in (small_files.loose, small_files.archived):
        ours = Contender("shardmill", function, {"files": files}, is_compared=True)
        yield refreshes(bench, ours, _COLUMNS)
