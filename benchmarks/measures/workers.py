"""Worker processes: handing batches over, decoding JPEGs, and choosing how many."""

from collections.abc import Iterator

from benchmarks import projects, workloads
from benchmarks.clocks import CORES
from benchmarks.contenders import workers
from benchmarks.harness import Bench, CannotRun, Contender, Outcome
from benchmarks.measures.loading import converted
from benchmarks.tables import Target, figures, median, pick, ratio, targets


def hand_over(bench: Bench) -> Iterator[str]:
    table = workloads.table_sample(bench)
    project = projects.built(bench, table)

    def ours(name: str, argument: str) -> Contender:
        job = {"project": project, "argument": argument}
        return Contender(name, workers.shardmill_hand_over, job, table.rows)

    def theirs(name: str, as_numpy: bool) -> Contender:
        job = {"raw": table.raw, "as_numpy": as_numpy}
        return Contender(name, workers.pytorch_hand_over, job, table.rows)

    outcomes = bench.race(
        [
            ours("shardmill", "batch_transform"),
            ours("shardmill-by-row", "transform"),
            theirs("pytorch", as_numpy=False),
            theirs("pytorch-numpy", as_numpy=True),
        ]
    )
    speed = ratio(*(median(outcomes, name, "rows_s") for name in ("shardmill", "pytorch")))
    yield "The table in batches of 64 through one worker, whose transform changes nothing."
    yield figures(outcomes, {"rows_s": "Rows/s"}, relative="rows_s")
    yield targets(Target("Against PyTorch's hand-over of tensors", speed, "×", at_least=5))


def jpeg(bench: Bench) -> Iterator[str]:
    photos = workloads.photos(bench)
    project = projects.built(bench, photos, columns={"image": {"type": "image"}})
    contenders = [Contender("shardmill", workers.shardmill_jpeg, {"project": project}, photos.rows)]
    peers, unprepared = {"image-files": workers.files_jpeg, "litdata": workers.litdata_jpeg}, {}
    for peer in filter(bench.wants, peers):
        try:
            job = {"folder": converted(bench, photos, peer)}
            contenders.append(Contender(peer, peers[peer], job, photos.rows, is_peer=True))
        except CannotRun as reason:
            unprepared[peer] = Outcome(problem=str(reason))
    outcomes = bench.race(contenders) | unprepared
    speed = ratio(median(outcomes, "shardmill", "rows_s"), pick(max, outcomes, peers, "rows_s"))
    yield "JPEGs of 500 × 375 to float32 batches of 224 × 224, each at its best worker count."
    yield figures(outcomes, {"rows_s": "Images/s", "workers": "Workers"}, relative="rows_s")
    yield targets(Target("Against the faster peer", speed, "×", at_least=1.2))


def tuner(bench: Bench) -> Iterator[str]:
    project = projects.built(bench, workloads.images(bench))
    outcomes = bench.race(
        [
            Contender(name, workers.tuner, {"project": project, "rounds": rounds})
            for name, rounds in (("shardmill-light", 1), ("shardmill-heavy", 20))
        ]
    )
    counts = {str(count): f"{count} workers" for count in range(CORES + 1)}

    def worst_choice(outcome: Outcome) -> float | None:
        if outcome.problem:
            return None
        chosen = min(outcome.median(str(count)) for count in outcome.values("chosen"))
        return 100 * chosen / max(map(outcome.median, counts))

    yield "Rows/s of a row transform at each count of workers, and the count that `auto` chose."
    yield figures(outcomes, {**counts, "chosen": "Chosen"})
    yield targets(
        *(
            Target(f"Worst choice against the best, {name}", worst_choice(found), "%", at_least=90)
            for name, found in outcomes.items()
        )
    )
