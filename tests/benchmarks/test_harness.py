import pyarrow as pa

from benchmarks import tally
from benchmarks.harness import Bench, Contender
from benchmarks.tables import figures
from tests.benchmarks.contenders import deliver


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
