"""Variable lengths: the padding that batches carry, and what it costs a model."""

from collections.abc import Iterator

from benchmarks import projects, workloads
from benchmarks.contenders import padding as padders
from benchmarks.contenders import training as trainers
from benchmarks.harness import Bench, Contender
from benchmarks.tables import RATES, figures

DEFAULT_BUCKETS = 64
VOCABULARY = 2000


def padding(bench: Bench) -> Iterator[str]:
    sample, whole = workloads.tokens_sample(bench), workloads.tokens(bench)
    tokens, whole_tokens = (int(padders.lengths_of(w.raw).sum()) for w in (sample, whole))
    ours = {"project": projects.built(bench, sample), "settings": {}}
    theirs = {"raw": sample.raw, "buckets": DEFAULT_BUCKETS}
    contenders = [
        Contender("shardmill", padders.shardmill, ours, tokens),
        Contender("lhotse", padders.lhotse, theirs, tokens, is_peer=True),
        Contender("random", padders.random_batches, {"raw": sample.raw}, tokens),
    ]
    for name, settings in ("shardmill-1gb", {}), ("shardmill-packed", {"pack": 2048}):
        job = {"project": projects.built(bench, whole), "settings": settings}
        contenders.append(Contender(name, padders.shardmill, job, whole_tokens))
    outcomes = bench.race(contenders, repeats=1)  # nothing here depends on the clock

    yield (
        f"An epoch of the tokens sample at 16,384 a batch, in {DEFAULT_BUCKETS} buckets. "
        "The last two rows are of all of tokens."
    )
    yield figures(outcomes, {"padding": "Padding, %", "full": "Budget filled, %"})


def training(bench: Bench) -> Iterator[str]:
    params = projects.banking77_params("bpe")
    params["columns"]["text"]["bpe"] = {"vocab_size": VOCABULARY}
    epochs = bench.scaled(3)
    project = projects.kept(bench, "banking77", params)
    job = {"project": project, "epochs": epochs, "vocabulary": VOCABULARY}
    rows = epochs * len(workloads.banking77_rows("train"))
    outcomes = bench.race(
        [
            Contender("shardmill", trainers.bucketed, job, rows),
            Contender("random", trainers.random_batches, job, rows),
        ]
    )
    yield f"A two-layer Transformer on banking77 as BPE tokens, {epochs} epochs on one thread."
    yield figures(outcomes, {**RATES, "accuracy": "Accuracy, %", "steps": "Steps"})
