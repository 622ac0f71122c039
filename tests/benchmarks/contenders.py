from benchmarks import tally


def deliver(job):
    return {"seconds": 1, "rows": tally.of_batches([job.batch])}
