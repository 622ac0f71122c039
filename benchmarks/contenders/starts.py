"""Starting shardmill's loader. A job names a built `project` and the Loader's `settings`."""

from collections import deque
from itertools import islice
from types import SimpleNamespace as Job

from benchmarks import tally
from benchmarks.clocks import Stopwatch, measured
from shardmill import Dataset, Loader

# More than a round holds, so that the rate includes the reading of windows.
TIMED_ROWS = 30_000_000


def state_near_end(job: Job) -> dict:
    """The state after 90% of an epoch, and the batch that follows it."""
    loader = Loader(Dataset(job.project), **job.settings)
    batches = iter(loader)
    deque(islice(batches, len(loader) * 9 // 10), maxlen=0)
    return {"state": loader.state_dict(), "next": tally.of_batches([next(batches)])}


def first_batch(job: Job) -> dict:
    """From opening the data to its length and first batch, from `job.state` or `job.after`."""
    with measured() as figures:
        loader = Loader(Dataset(job.project), after=job.after, **job.settings)
        if job.state:
            loader.load_state_dict(job.state)
        len(loader)
        batch = next(iter(loader))
    return {**figures, "rows": tally.of_batches([batch]) if job.state else None}


def state_halfway(job: Job) -> dict:
    """A state in the middle of an epoch's middle round, where the most blocks are half given."""
    loader = Loader(Dataset(job.project), **job.settings)
    rounds = loader._progress.steps(1).plan.rounds.tolist()
    middle = (len(rounds) - 1) // 2
    return {"state": {**loader.state_dict(), "batch": (rounds[middle] + rounds[middle + 1]) // 2}}


def rate(job: Job) -> dict:
    """Rates of rows from the first batch on."""
    batches = iter(Loader(Dataset(job.project), after=job.after, **job.settings))
    next(batches)
    rows, watch = 0, Stopwatch()
    for batch in batches:
        rows += len(batch["label"])
        if rows >= TIMED_ROWS:
            break
    return watch.rates(rows, "rows_s")
