"""Blocks that are cut to a context length at load time."""

from collections.abc import Iterator

from benchmarks import projects, workloads
from benchmarks.contenders import loading, peer_loaders
from benchmarks.contenders.padding import lengths_of
from benchmarks.harness import Bench, CannotRun, Contender, Outcome, Outcomes
from benchmarks.measures.loading import BLOCKS, converted
from benchmarks.tables import figures


def cut(bench: Bench) -> Iterator[str]:
    workload = workloads.tokens(bench)
    tokens = int(lengths_of(workload.raw).sum())
    job = {"project": projects.built(bench, workload), "settings": BLOCKS}

    def peers() -> Iterator[Contender]:
        job = {"folder": converted(bench, workload, "litdata-tokens"), "tokens": tokens, **BLOCKS}
        yield Contender("litdata", peer_loaders.load_token_blocks, job, is_peer=True)

    ours = Contender("shardmill", loading.load_cut, job, tokens)
    outcomes = _race(bench, [ours], "litdata", peers())
    yield (
        f"{tokens:,} tokens as shuffled int64 batches of 8 × 2,048. LitData gives the same blocks "
        "each epoch, with no positions, segment ids or mask, and drops the end of each chunk."
    )
    rates = {"tokens_s": "Tokens/s", "tokens_s_cpu": "Tokens a CPU-second"}
    yield figures(outcomes, {**rates, "dropped": "Tokens dropped, %"})


def _race(bench: Bench, ours: list[Contender], peer: str, peers: Iterator[Contender]) -> Outcomes:
    """A peer whose data cannot be prepared does not cost us our figures."""
    try:
        theirs = list(peers) if bench.wants(peer) else []
    except CannotRun as reason:
        return bench.race(ours) | {peer: Outcome(problem=str(reason))}
    return bench.race([*ours, *theirs])
