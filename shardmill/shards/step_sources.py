"""The row pipeline of a build, with a way for its steps to read another split's sources."""

from collections.abc import Sequence
from functools import partial

from shardmill.jobs.exchange import Exchange
from shardmill.params.sections import Params
from shardmill.project import Project
from shardmill.rows.pipeline import SCRATCH, RowPipeline, StepSource
from shardmill.shards.generation_inputs import GenerationInputs


def pipeline_over(
    project: Project, params: Params, generations: Sequence[GenerationInputs], workers: int = 1
) -> RowPipeline:
    """The pipeline for a build of these generations."""
    work, scratch = Exchange.of_project(project), project / SCRATCH / "unpacked"

    def sources_of(split: str) -> list[StepSource]:
        items = [item for g in generations if g.split == split for item in g.inputs]
        return [
            StepSource(i.source.name, i.digests, i.identity, partial(i.read, work, scratch=scratch))
            for i in sorted(items, key=lambda item: item.source.name)
        ]

    return RowPipeline.of(project, params, workers, sources_of)
