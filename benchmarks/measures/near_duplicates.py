"""A whole build with `dedup.near`, beside datatrove's MinHash stages."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from unittest import SkipTest

from benchmarks import projects
from benchmarks.contenders import near_duplicates
from benchmarks.harness import Bench, CannotRun, Contender
from benchmarks.tables import TIMES, figures, median, number, ratio
from benchmarks.workloads import FILES, Workload
from tests.real_text import dictionary

COLUMNS = TIMES | {"peak_mb": "Peak MB"}
_BYTES = 200_000_000
_COPIES = 0.1


def build(bench: Bench) -> Iterator[str]:
    whole, tenth = _pages(bench, "pages", _BYTES), _pages(bench, "pages-tenth", _BYTES // 10)

    def ours(name: str, pages: Workload) -> Contender:
        params = projects.params(pages.raw, rows={"dedup": {"by": "text", "near": 0.8}})
        return Contender(name, near_duplicates.ours, {"params": params}, pages.rows)

    peer = Contender("datatrove", near_duplicates.datatrove, {"raw": whole.raw}, whole.rows, True)
    outcomes = bench.race([ours("shardmill", whole), peer, ours("shardmill-a-tenth", tenth)])
    yield (
        f"{whole.size / 1e6:,.0f} MB of JSON Lines, in which {_COPIES:.0%} of the rows are edited "
        f"copies, to {whole.rows[0]:,} rows."
    )
    yield figures(outcomes, COLUMNS, relative="seconds")
    large, small = (median(outcomes, n, "seconds") for n in ("shardmill", "shardmill-a-tenth"))
    if growth := ratio(large, small):
        yield f"Ten times the text takes {number(growth)} times as long."


def _pages(bench: Bench, name: str, size: int) -> Workload:
    return Workload(bench.kept(name, lambda folder: _write_pages(folder, bench.scaled(size))))


def _write_pages(folder: Path, size: int) -> None:
    """Pages of lines drawn from a dictionary. A copy is so close that any tool finds it."""
    try:
        lines = [line.strip() for text in dictionary() for line in text.splitlines()]
    except SkipTest as reason:
        raise CannotRun(f"it {reason}") from None
    lines = [line for line in lines if line.count(" ") >= 7]
    chance, pages = random.Random(0), []
    (folder / "raw").mkdir()
    for part in range(FILES):
        with (folder / "raw" / f"part-{part:03}.jsonl").open("w") as file:
            while file.tell() < size / FILES:
                if pages and chance.random() < _COPIES:
                    page = chance.randrange(len(pages))
                    text = f"{pages[page]}\nSee {chance.choice(lines).split()[0]}."
                else:
                    length = 10 + int(chance.lognormvariate(3, 1))
                    page, text = len(pages), "\n".join(chance.choices(lines, k=length))
                    pages.append(text)
                print(json.dumps({"page": page, "text": text}), file=file)
    (folder / "tally.json").write_text(json.dumps([len(pages), sum(range(len(pages)))]))
