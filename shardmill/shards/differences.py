"""How a build differs from the one before in ways that nobody asked for.

This depends on the project's history, and so is said in the summary but not kept in the catalog.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from shardmill.base.errors import Error
from shardmill.base.wording import first_few
from shardmill.formats.dvc_files import md5_of_file, read_addresses, read_stages
from shardmill.formats.manifest import Generation, Manifest
from shardmill.formats.sources_lock import SourcesLock
from shardmill.params.parser import parse_params
from shardmill.params.sections import Params
from shardmill.project import DVC_LOCK, PARAMS, SOURCES_LOCK, VERIFIED, Project
from shardmill.revisions.holdouts import count_moved, digests_of, edits_under_holdout
from shardmill.revisions.revision import Revision
from shardmill.shards.built import is_current
from shardmill.shards.reuse import doubted_in, settings_of


def differences(project: Project, params: Params, before: Revision, catalog: Manifest) -> list[str]:
    """Warnings. `catalog` must be in the workspace."""
    after, found = replace(before, manifest=catalog), []
    with suppress(Error):  # the earlier build's files may be gone
        found += edits_under_holdout(before, after)
    with suppress(Error):
        found += _corrections(project, params, before, after)
    return found


def _corrections(
    project: Project, params: Params, before: Revision, after: Revision
) -> Iterator[str]:
    doubted = doubted_in(project, params, before.manifest)
    if any(is_current(generation) for generation in doubted):  # doubted for its reasons alone
        yield (
            "An earlier release wrote reasons for quarantine that may quote a dropped column, so "
            "they were written again. Earlier revisions keep theirs until `gc --keep` removes them."
        )
    if not (doubted := [generation for generation in doubted if not is_current(generation)]):
        return
    earlier, has_same_files = _last_run(project, params)
    pins = SourcesLock.load(project / SOURCES_LOCK)
    lists = {generation.sources.md5 for generation in doubted}
    for split in sorted(before.manifest.splits.keys() & params.sources.keys()):
        if not _same_settings(earlier, params, split):
            continue
        pinned, corrected = {pin.name: pin.digest for pin in pins.pins(split)}, []
        for old in before.manifest.splits[split].generations:
            if old.sources.md5 in lists:
                files = digests_of(before, [old])
                now = digests_of(after, _numbered(after.manifest, split, old.number))
                if has_same_files or now.items() <= files.items() <= pinned.items():
                    corrected.append(old)
        if corrected:
            yield from _describe(split, corrected, before, after)


def _describe(
    split: str, corrected: list[Generation], before: Revision, after: Revision
) -> Iterator[str]:
    names = [source.name for old in corrected for source in before.sources(old)]
    new = [g for old in corrected for g in _numbered(after.manifest, split, old.number)]
    then, now = _rows_from(before.manifest, corrected), _rows_from(after.manifest, new)
    rows = f"{now:,} rows in place of {then:,}" if now != then else f"{now:,} rows, as before"
    yield (
        f"This release of shardmill corrects how {split} was built from {first_few(names)}, so "
        f"the shards have changed: {rows}. Earlier revisions stay as they are."
    )
    risk = "A model that was trained on an earlier revision may have seen rows now held out."
    try:
        if split == "train" and (moved := count_moved(before, after, names)):
            yield f"{moved:,} rows have changed sides of the holdout. {risk}"
    except Error:
        yield f"The earlier shards are gone, so rows that changed sides go uncounted. {risk}"


def _numbered(manifest: Manifest, split: str, number: int) -> list[Generation]:
    generations = manifest.splits[split].generations
    return [generation for generation in generations if generation.number == number]


def _rows_from(manifest: Manifest, generations: list[Generation]) -> int:
    """With those that a holdout took from them."""
    lists = {generation.sources.md5 for generation in generations}
    return sum(g.rows for g in manifest.generations() if g.sources.md5 in lists)


def _same_settings(earlier: Params, params: Params, split: str) -> bool:
    return (
        earlier.columns == params.columns
        and settings_of(earlier, split) == settings_of(params, split)
        and all(entry in params.sources[split] for entry in earlier.sources.get(split, ()))
    )


def _last_run(project: Project, params: Params) -> tuple[Params, bool]:
    """The params of the reshuffle in dvc.lock, and whether it had the files that this one has."""
    lock = (project / DVC_LOCK).read_bytes() if (project / DVC_LOCK).is_file() else b""
    tracked = read_stages(lock, DVC_LOCK).get("reshuffle", {}).get("params", {})
    verified = read_addresses(lock, DVC_LOCK, ("deps",)).get(VERIFIED)
    return (
        parse_params(_as_yaml(tracked[PARAMS]).encode()) if PARAMS in tracked else params,
        verified is not None and verified == md5_of_file(project / VERIFIED),
    )


def _as_yaml(value: object) -> str:
    """dvc.lock is read with every scalar as text. Unquoted, each gets its type again."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{json.dumps(k)}: {_as_yaml(v)}' for k, v in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    text = str(value) or "null"
    return text if re.fullmatch(r"-?[\w.][\w.+-]*", text) else json.dumps(text, ensure_ascii=False)
