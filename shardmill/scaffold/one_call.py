"""`shardmill.build`: from data to a Dataset in one call, leaving an ordinary project."""

import json
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from shardmill.base.errors import Error, suggest
from shardmill.params.entry import ENTRY_KINDS
from shardmill.params.parser import load_params
from shardmill.params.sections import Params
from shardmill.pipeline.reproduce import is_frozen, reproduce
from shardmill.pipeline.steps import local_runner
from shardmill.project import RAW, SOURCES_LOCK, STAGES, Project
from shardmill.publishing.durability import distrust_unsynced
from shardmill.publishing.refresh import Request
from shardmill.publishing.turns import turn
from shardmill.revisions.dataset import Dataset
from shardmill.scaffold.authorship import planned_params, require_own, write_own
from shardmill.scaffold.new_project import (
    init,
    make_repositories,
    require_room_for_project,
    source_address,
)
from shardmill.scaffold.parents import entry_of_dataset, parent_address
from shardmill.scaffold.splits import sources_by_split
from shardmill.scaffold.tables import is_table, write_table
from shardmill.sources.fetch import update_sources
from shardmill.sources.pins.changes import changes_of
from shardmill.sources.plan import Update


def build(
    source: Any, project: str | os.PathLike[str], *, publish: bool = False, **sections: Any
) -> Dataset:
    """Build `source` in the folder `project`, and open its train split.

    `source` is a path or URL, a DataFrame, an Arrow table, a `datasets.Dataset`, a Dataset or a
    `where` view of one, an entry of params.yaml as a dict, a list of those, or a dict of them by
    split. The keywords are the other sections of params.yaml, such as `columns`.

    Called again, it does only what changed. It waits for any other writer, so every rank of a job
    may call it. With `publish`, the build goes through the gates and is pushed, committed and
    tagged, as by `shardmill refresh`.
    """
    home = Project(Path(project).expanduser().resolve())
    given = {name: _section(name, keys) for name, keys in sections.items() if keys is not None}
    require_room_for_project(home)
    require_own(home)
    with _progress_shown(), ExitStack() as stack:
        with tempfile.TemporaryDirectory(prefix="shardmill-tables-") as folder:
            sources, files = _sources(source, home, Path(folder))
            given = {"sources": sources, **given}
            planned_params(home, given, {})  # so that a mistake is named before anything is written
            make_repositories(home)
            stack.enter_context(turn(home, "build", wait=True))
            require_own(home)
            write_own(home, planned_params(home, given, files), files)
        init(home.root)
        params = load_params(home)
        split = "train" if "train" in params.sources else next(iter(params.sources))
        if publish:
            return Dataset(home.root, split, rev=_publish(home))
        _run_stages(home, params)
        return Dataset(home.root, split)


def _run_stages(project: Project, params: Params) -> None:
    distrust_unsynced(project)
    pinning, runner = None, local_runner(project)
    if (project / SOURCES_LOCK).exists() and not is_frozen("download", project):
        pinning = update_sources(project, params, Update(), runner)
    moved = pinning is not None and changes_of(pinning).moved
    done = reproduce("download", project, params, runner, force=moved, given=pinning)
    for stage in STAGES[1:]:
        done = reproduce(stage, project, params, runner, given=done.result)


def _publish(project: Project) -> str:
    """The refresh's own steps as plain calls, without Prefect. Returns the tag."""
    from shardmill.tasks.chain import chain

    outcome = chain(project, Request(wait=True))
    logging.getLogger(__name__).info("%s", outcome.describe())
    return outcome.tag


def _section(name: str, keys: object) -> Any:
    if name == "sources":
        raise Error("build takes the sources as its first argument, such as {'train': PATH}.")
    if name not in Params.model_fields:
        others = [section for section in Params.model_fields if section != "sources"]
        raise Error(f"build has no keyword {name!r}. {suggest(name, others)}")
    return _plain(name, keys)


def _plain(name: str, value: object) -> Any:
    """The value as YAML can hold it."""

    def convert(item: Any) -> Any:
        return item.tolist() if hasattr(item, "tolist") else os.fspath(item)

    try:
        return json.loads(json.dumps(value, default=convert))
    except (TypeError, ValueError):
        raise Error(
            f"build: {name} holds something that params.yaml cannot. Use dicts, lists, text and "
            "numbers; name a tokenizer or a function, as in 'tokenizer.json' or 'prep:clean'."
        ) from None


def _sources(source: Any, project: Project, folder: Path) -> tuple[dict[str, Any], dict[str, Path]]:
    """The `sources` section, and by its name in the project each table, written in `folder`."""
    if isinstance(source, str | os.PathLike):
        return sources_by_split(project, [source_address(project, os.fspath(source))]), {}
    is_by_split = isinstance(source, Mapping) and ENTRY_KINDS.isdisjoint(source)
    splits = (
        {str(name): items for name, items in source.items()} if is_by_split else {"train": source}
    )
    sources: dict[str, Any] = {}
    files: dict[str, Path] = {}
    for split, items in splits.items():
        sources[split] = []
        for number, item in enumerate(items if isinstance(items, list | tuple) else [items]):
            if is_table(item):
                name = f"{RAW}/{split}{f'.{number + 1}' if number else ''}.parquet"
                write_table(item, files.setdefault(name, folder / f"{len(files)}.parquet"))
                sources[split].append({"url": name})
            else:
                sources[split].append(_entry(item, project))
    return sources, files


def _entry(item: object, project: Project) -> dict[str, Any]:
    if isinstance(item, str | os.PathLike):
        item = {"url": item}
    if isinstance(item, Dataset):
        item = entry_of_dataset(item)
    elif isinstance(item, Mapping) and isinstance(item.get("dataset"), Dataset):
        others = {key: value for key, value in item.items() if key not in ("dataset", "where")}
        item = entry_of_dataset(item["dataset"], item.get("where")) | others
    if not isinstance(item, Mapping) or ENTRY_KINDS.isdisjoint(item):
        raise Error(
            f"build cannot take a {type(item).__name__} as a source. Give a path, a URL, a "
            "DataFrame, an Arrow table or a Dataset. `pyarrow.table(columns)` and "
            "`pyarrow.Table.from_pylist(rows)` make a table of Python values."
        )
    entry = _plain("the source", dict(item))
    if isinstance(entry.get("url"), str):
        entry["url"] = source_address(project, entry["url"])
    if isinstance(entry.get("dataset"), str):
        entry["dataset"] = parent_address(project, entry["dataset"])
    if isinstance(entry.get("files"), dict):
        entry["files"] = {k: source_address(project, str(v)) for k, v in entry["files"].items()}
    return entry


@contextmanager
def _progress_shown() -> Iterator[None]:
    """Send the summaries to standard error, unless the program has set up logging itself."""
    log = logging.getLogger("shardmill")
    if log.hasHandlers() or log.level:
        yield
        return
    log.addHandler(handler := logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
