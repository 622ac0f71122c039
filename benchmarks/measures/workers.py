"""Decoding JPEGs in worker processes."""

from collections.abc import Iterator

from benchmarks import projects, workloads
from benchmarks.contenders import workers
from benchmarks.harness import Bench, CannotRun, Contender, Outcome
from benchmarks.measures.loading import converted
from benchmarks.tables import RATES, figures, median

_REPEATS = 2


def jpeg(bench: Bench) -> Iterator[str]:
    photos = workloads.photos(bench)
    contenders = []
    for name, keys in {"shardmill": {}, "shardmill-resized": {"resize": 256}}.items():
        settings = projects.params(photos.raw, columns={"image": {"type": "image", **keys}})
        job = {"project": projects.kept(bench, f"photos-{name}", settings)}
        contenders.append(Contender(name, workers.shardmill_jpeg, job, photos.rows))
    peers, unprepared = {"image-files": workers.files_jpeg, "litdata": workers.litdata_jpeg}, {}
    for peer in filter(bench.wants, peers):
        try:
            job = {"folder": converted(bench, photos, peer)}
            contenders.append(Contender(peer, peers[peer], job, photos.rows, is_peer=True))
        except CannotRun as reason:
            unprepared[peer] = Outcome(problem=str(reason))
    outcomes = bench.race(contenders, min(bench.repeats, _REPEATS)) | unprepared
    yield (
        "JPEGs of 500 × 375 to uint8 batches of 224 × 224, with a random resized crop and a flip. "
        "image-files is the usual Pillow code in a DataLoader, and shardmill-resized was built "
        "with `resize: 256`. Each rate is the better of no workers and one a core."
    )
    usual = median(outcomes, "image-files", "rows_s_cpu")
    for run in (run for outcome in outcomes.values() for run in outcome.runs if usual):
        run["gain"] = run["rows_s_cpu"] / usual
    yield figures(outcomes, RATES | {"gain": "× image-files", "workers": "Workers"})
