from benchmarks import tally


def deliver(job):
    return {"seconds": 1, "rows": tally.of_batches([job.batch])}


def say_whose_code(job):
    import shardmill

    return {"first": {"is_checkout": int(shardmill.__file__.startswith(job.checkout))}}
