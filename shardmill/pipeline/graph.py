"""The four stages in dvc.yaml, and the local files that they watch."""

import logging
from pathlib import Path
from typing import Any

from shardmill.base.disk import write_bytes
from shardmill.base.errors import Error
from shardmill.columns.text.pretrained import Pretrained
from shardmill.params.sections import Params
from shardmill.pipeline.user_yaml import UserYaml
from shardmill.project import (
    COLUMNS_LOCK,
    DOWNLOADS,
    DVC_YAML,
    INDEX,
    METRICS,
    PLOTS_FOLDER,
    RAW,
    SHARDS,
    SOURCES_LOCK,
    STAGES,
    VERIFIED,
    Project,
)
from shardmill.sources.generators.code_changes import generator_files
from shardmill.sources.listing.placement import local_paths

log = logging.getLogger(__name__)


def _stages() -> dict[str, dict[str, Any]]:
    def lock(name: str) -> dict[str, Any]:
        return {name: {"persist": True, "cache": False}}

    stages: dict[str, dict[str, Any]] = {
        "download": {"deps": [RAW], "params": ["sources"], "outs": [DOWNLOADS, lock(SOURCES_LOCK)]},
        "checksum": {"deps": [DOWNLOADS, SOURCES_LOCK], "params": ["sources"], "outs": [VERIFIED]},
        "reshuffle": {
            "deps": [VERIFIED],
            "params": ["sources", "columns", "rows", "shuffle"],
            "outs": [SHARDS, lock(COLUMNS_LOCK)],
        },
        "index": {
            "deps": [SHARDS],
            "params": ["index"],
            "outs": [INDEX, PLOTS_FOLDER],
            "metrics": [{METRICS: {"cache": False}}],
        },
    }
    return {name: {"cmd": f"shardmill stage {name}", **keys} for name, keys in stages.items()}


def is_as_written(name: str, command: object, outs: list[str]) -> bool:
    """Whether a stage of dvc.yaml has the command and the outs that `init` gave it."""
    stage = _stages()[name]
    written = (*stage["outs"], *stage.get("metrics", ()))
    paths = {out if isinstance(out, str) else next(iter(out)) for out in written}
    return command == stage["cmd"] and set(outs) == paths


def completed_stages(project: Project, params: Params) -> str:
    """The user's dvc.yaml with the stages that it lacks."""
    from shardmill.report.metrics import PLOTS

    document = UserYaml.read(project / DVC_YAML)
    before = document.plain()
    stages = document.section("stages", {})
    for name, stage in _stages().items():
        if not _runs_stage(stages.setdefault(name, stage), name):
            raise Error(
                f"{DVC_YAML} has a stage of its own named {name!r}, which shardmill needs. "
                "Rename that stage, or make the project in a subfolder: `shardmill init datasets`."
            )
    if "index" not in (before.get("stages") or {}):
        plots = document.section("plots", [])
        plots.extend([plot for plot in PLOTS if plot not in plots])
    _watch(stages, project, params)
    return document.text if document.plain() == before else document.dumped()


def watch_local_files(project: Project, params: Params) -> None:
    """Make the stages depend on the local sources and tokenizers that params.yaml names."""
    document = UserYaml.read(project / DVC_YAML)
    before = document.plain()
    stages = document.section("stages", {})
    for name in STAGES:
        if not _runs_stage(stages.get(name), name):
            raise Error(f"{DVC_YAML} lacks shardmill's {name} stage. Run `shardmill init .`")
    (project / RAW).mkdir(exist_ok=True)
    _watch(stages, project, params)
    if document.plain() != before:
        write_bytes(project / DVC_YAML, document.dumped().encode())


def watched_paths(project: Project, params: Params, stage: str) -> list[str]:
    """The user's own files and folders that `stage` reads."""
    code = _code_run_by(stage, project, params)
    if stage == "download":
        return [*local_paths(project, params), *code]
    columns = params.columns if stage == "reshuffle" else {}
    tokenizers = (Pretrained(c, name, project.root) for name, c in columns.items() if c.tokenizer)
    paths = {str(p).removeprefix(f"{project.root}/") for t in tokenizers for p in t.files()}
    return [*sorted(paths), *code]


def watch_code(project: Project, params: Params, stage: str) -> None:
    """Make a stage that `dvc repro` runs depend on the user's code, so that an edit reruns it."""
    document = UserYaml.read(project / DVC_YAML)
    entry = document.section("stages", {}).get(stage)
    if not _runs_stage(entry, stage):
        return
    if new := _uncovered(_code_run_by(stage, project, params), entry.setdefault("deps", [])):
        entry["deps"].extend(new)
        write_bytes(project / DVC_YAML, document.dumped().encode())
        log.info("Added %s to the deps of %s in %s.", ", ".join(new), stage, DVC_YAML)


def _code_run_by(stage: str, project: Project, params: Params) -> list[str]:
    if stage == "reshuffle" and params.rows.in_use():
        from shardmill.rows.pipeline import RowPipeline  # imports Arrow

        return RowPipeline.of(project, params).dependencies()
    return generator_files(project, params) if stage == "download" else []


def _runs_stage(stage: object, name: str) -> bool:
    return isinstance(stage, dict) and f"shardmill stage {name}" in str(stage.get("cmd"))


def _watch(stages: dict[str, Any], project: Project, params: Params) -> None:
    for name in ("download", "reshuffle"):
        deps = stages[name].setdefault("deps", [])
        wanted = watched_paths(project, params, name)
        # DVC refuses a missing dependency, so a source that is gone must leave the list. Others
        # may be the user's own additions.
        for dep in list(deps):
            if dep not in (VERIFIED, *wanted) and _is_missing_file(project, dep):
                deps.remove(dep)
        deps.extend(_uncovered(wanted, deps))


def _is_missing_file(project: Project, dep: str) -> bool:
    return "://" not in dep and "${" not in dep and not (project / dep).exists()


def _uncovered(paths: list[str], deps: list[str]) -> list[str]:
    covered = {Path(dep.replace("\\${", "${")) for dep in deps}
    new = (path for path in paths if covered.isdisjoint([Path(path), *Path(path).parents]))
    return [path.replace("${", "\\${") for path in dict.fromkeys(new)]
