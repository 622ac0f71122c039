"""JSON Lines to the same without near-duplicates. A job has `raw`, a folder.

A page and its copies share a number, `page`. The tally is the count of rows and the sum of those.
"""

import json
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace as Job

from benchmarks.clocks import CORES, measured


def ours(job: Job) -> dict:
    """All four stages, so the rows are also checked, shuffled and indexed."""
    import pyarrow.compute as pc
    import yaml

    import shardmill
    from shardmill.params.parser import load_params
    from shardmill.pipeline.steps import run_stage
    from shardmill.project import STAGES, Project

    for module in ("sources.download", "sources.checksum", "shards.reshuffle"):
        import_module(f"shardmill.{module}")
    project = Project(Path(job.scratch))
    (project / "params.yaml").write_text(yaml.safe_dump(job.params))
    with measured(with_children=True) as figures:
        for stage in STAGES:
            run_stage(stage, project, load_params(project))
    pages = shardmill.Dataset(project.root).to_arrow()["page"]
    return {**figures, "rows": [len(pages), pc.sum(pages).as_py()]}


def datatrove(job: Job) -> dict:
    """Its four MinHash stages at their defaults, with words split at spaces and no compression."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter
    from datatrove.utils.word_tokenizers import WordTokenizer

    class AtSpaces(WordTokenizer):
        """Quicker than any of its own, which all call a library such as spaCy."""

        word_tokenize = staticmethod(str.split)
        sent_tokenize = span_tokenize = None

    signatures, pairs, removed, kept = (f"{job.scratch}/{n}" for n in ("1", "2", "3", "kept"))
    signing = minhash.MinhashDedupSignature(signatures, language=AtSpaces())
    writer = JsonlWriter(kept, compression=None)
    stages = [
        ([JsonlReader(job.raw), signing], CORES),
        ([minhash.MinhashDedupBuckets(signatures, pairs)], signing.config.num_buckets),
        ([minhash.MinhashDedupCluster(pairs, removed)], 1),
        ([JsonlReader(job.raw), minhash.MinhashDedupFilter(removed), writer], CORES),
    ]
    with measured(with_children=True) as figures:
        for number, (steps, tasks) in enumerate(stages):
            logs, workers = f"{job.scratch}/logs-{number}", min(tasks, CORES)
            # Forked workers need not import it again for each stage.
            LocalPipelineExecutor(steps, tasks, workers, logs, start_method="fork").run()
    lines = (line for path in Path(kept).iterdir() for line in path.read_bytes().splitlines())
    pages = [json.loads(line)["metadata"]["page"] for line in lines]
    return {**figures, "rows": [len(pages), sum(pages)]}
