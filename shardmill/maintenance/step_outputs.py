"""Finding the entries of the row steps' cache that the next build could not use."""

from pathlib import Path

from shardmill.content.migration import load_pins
from shardmill.params.parser import load_params
from shardmill.project import STEP_CACHE, Project
from shardmill.rows.pipeline import RowPipeline
from shardmill.rows.step_cache import unused_entries


def unused_step_outputs(project: Project) -> list[Path]:
    """All but the entries of the steps in params.yaml, for the files in sources.lock."""
    if not (project / STEP_CACHE).is_dir():
        return []
    folders = RowPipeline.of(project, load_params(project)).cache_folders.values()
    digests = [pin.digest for pin in load_pins(project).pins()]
    return unused_entries(project / STEP_CACHE, set(folders), digests)
