"""Decoding JPEGs in worker processes."""

from collections.abc import Iterator

from benchmarks import projects, workloads
from benchmarks.contenders import workers
from benchmarks.harness import Bench, CannotRun, Contender, Outcome
from benchmarks.measures.loading import converted
from benchmarks.tables import RATES, figures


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
    yield "JPEGs of 500 × 375 to float32 batches of 224 × 224, each at its best worker count."
    yield figures(outcomes, RATES | {"workers": "Workers"})
