import subprocess
import sys

import pyarrow as pa

from benchmarks import tally
from benchmarks.clocks import Stopwatch
from benchmarks.environment import CHECKOUT
from benchmarks.harness import Bench, Contender
from benchmarks.tables import figures, steps
from tests.benchmarks.contenders import deliver, say_whose_code


def test_only_a_contender_that_delivers_every_row_whole_gets_figures(tmp_path):
    expected = tally.of_table(pa.table({"y": [10, 11, 12], "label": [0, 1, 2]}))
    delivered = {
        "reorders": {"y": [12, 10, 11], "label": [2, 0, 1]},
        "drops": {"y": [10, 11], "label": [0, 1]},
        "mixes-up": {"y": [10, 11, 12], "label": [1, 0, 2]},
    }
    bench = Bench(tmp_path, repeats=1)

    outcomes = bench.race(
        [Contender(name, deliver, {"batch": batch}, expected) for name, batch in delivered.items()]
    )

    table = figures(outcomes, {"seconds": "Seconds"})
    assert "| reorders | 1 |" in table
    for name in ("drops", "mixes-up"):
        assert f"No figures for {name}: it delivered other rows" in table
        assert outcomes[name].median("seconds") is None
    assert bench.has_failed


def test_a_compared_contender_also_runs_with_the_code_of_the_commit(tmp_path):
    job = {"checkout": CHECKOUT / "shardmill"}
    bench = Bench(tmp_path, repeats=1, against="HEAD")

    outcomes = bench.race([Contender("ours", say_whose_code, job, is_compared=True)])

    rows = steps(outcomes, "Step", {"is_checkout": "From the checkout"}).splitlines()
    assert rows[2:] == ["| first, ours | 1 |", "| first, ours-HEAD | 0 |"]


def test_cpu_time_includes_that_of_a_child():
    watch = Stopwatch()
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.2: pass"])
    assert watch.times()["cpu"] >= 0.15
