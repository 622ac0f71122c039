"""What is chosen at load time: a view of the rows, and blocks cut to a context length."""

from collections.abc import Iterator

import pyarrow.parquet as pq

from benchmarks import projects, tally, workloads
from benchmarks.clocks import CORES
from benchmarks.contenders import loading, peer_loaders
from benchmarks.contenders.padding import lengths_of
from benchmarks.harness import Bench, CannotRun, Contender, Outcome, Outcomes
from benchmarks.measures.loading import BLOCKS, BUCKETED, converted
from benchmarks.tables import Target, figures, median, ratio, targets


def view(bench: Bench) -> Iterator[str]:
    workload, half = workloads.tokens(bench), workloads.FILES // 2
    files = sorted(workload.raw.iterdir())[:half]  # a file holds one label
    rows = tally.combine(tally.of_table(pq.read_table(path)) for path in files)
    job = {"project": projects.built(bench, workload), "settings": BUCKETED}
    contenders = [
        Contender("shardmill", loading.load_view, {**job, "where": f"label < {half}"}, rows),
        Contender("shardmill-whole", loading.load_view, {**job, "where": None}, workload.rows),
    ]

    def peers() -> Iterator[Contender]:
        job = {"folder": converted(bench, workload, "datasets"), "below": half}
        for name, processes in (("datasets", None), (f"datasets-{CORES}-processes", CORES)):
            arguments = {**job, "processes": processes}
            yield Contender(name, peer_loaders.filter_and_load, arguments, rows, is_peer=True)

    outcomes = _race(bench, contenders, "datasets", peers())
    half_rate, whole = (median(outcomes, c.name, "rows_s") for c in contenders[:2])
    yield f"Half of tokens, {rows[0]:,} rows, chosen by label with an empty cache and then loaded."
    yield figures(outcomes, {"making": "Seconds to make", "rows_s": "Rows/s"})
    yield targets(
        Target("Making the view", median(outcomes, "shardmill", "making"), " s", at_most=2),
        Target("Its rows/s against the whole's", ratio(half_rate, whole and whole / 100), "%", 60),
    )


def cut(bench: Bench) -> Iterator[str]:
    workload = workloads.tokens(bench)
    tokens = int(lengths_of(workload.raw).sum())
    job = {"project": projects.built(bench, workload), "settings": BLOCKS}

    def peers() -> Iterator[Contender]:
        job = {"folder": converted(bench, workload, "litdata-tokens"), "tokens": tokens, **BLOCKS}
        yield Contender("litdata", peer_loaders.load_token_blocks, job, is_peer=True)

    ours = Contender("shardmill", loading.load_cut, job, tokens)
    outcomes = _race(bench, [ours], "litdata", peers())
    speed = ratio(*(median(outcomes, name, "tokens_s") for name in ("shardmill", "litdata")))
    yield (
        f"{tokens:,} tokens as shuffled int64 batches of 8 × 2,048. LitData gives the same blocks "
        "each epoch, with no positions, segment ids or mask, and drops the end of each chunk."
    )
    yield figures(outcomes, {"tokens_s": "Tokens/s", "dropped": "Tokens dropped, %"})
    yield targets(Target("Tokens/s against LitData's TokensLoader", speed, "×", at_least=5))


def _race(bench: Bench, ours: list[Contender], peer: str, peers: Iterator[Contender]) -> Outcomes:
    """A peer whose data cannot be prepared does not cost us our figures."""
    try:
        theirs = list(peers) if bench.wants(peer) else []
    except CannotRun as reason:
        return bench.race(ours) | {peer: Outcome(problem=str(reason))}
    return bench.race([*ours, *theirs])
