"""The row pipeline of a build, with a way for its steps to read another split's sources."""

from collections.abc import Sequence
from functools import partial

from shardmill.jobs.exchange import Exchange
from shardmill.params.row_keys import Rows
from shardmill.params.sections import Params
from shardmill.project import Project
from shardmill.rows.pipeline import SCRATCH, RowPipeline, StepSource
from shardmill.shards.generation_inputs import GenerationInputs, Input


def row_params_of(params: Params, split: str) -> Rows:
    """The keys of `rows` that apply to a split's sources."""
    if split == "train":
        return params.rows
    return params.rows.model_copy(update={"holdout": None, "key": None})


def pipeline_over(
    project: Project, params: Params, generations: Sequence[GenerationInputs], workers: int = 1
) -> RowPipeline:
    """The pipeline for a build of these generations."""

    def sources_of(split: str) -> list[StepSource]:
        items = [item for g in generations if g.split == split for item in g.inputs]
        return [_step_source(project, i) for i in sorted(items, key=lambda item: item.source.name)]

    return RowPipeline.of(project, params, workers, sources_of)


def first_sources(
    project: Project, generations: Sequence[GenerationInputs]
) -> dict[str, StepSource]:
    """The first source of each split that these generations have."""
    first: dict[str, Input] = {}
    for generation in generations:
        if generation.inputs:
            first.setdefault(generation.split, generation.inputs[0])
    return {split: _step_source(project, item) for split, item in first.items()}


def _step_source(project: Project, item: Input) -> StepSource:
    read = partial(item.read, Exchange.of_project(project), scratch=project / SCRATCH / "unpacked")
    return StepSource(item.source.name, item.digests, item.identity, read)
