"""A build's checks of its own result, from facts that it has anyway."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np

from shardmill.base.remarks import warn
from shardmill.base.sizes import format_size
from shardmill.base.text import visible
from shardmill.base.wording import first_few
from shardmill.columns.schema import Schema
from shardmill.formats.columns_lock import digest
from shardmill.formats.manifest import Split
from shardmill.params.row_keys import Rows
from shardmill.readers.column_names import fold
from shardmill.readers.layouts.kinds import MEDIA, kind_by_name
from shardmill.shards.generation import Finished
from shardmill.shards.generation_inputs import Input

_SURE_OF_THEIR_ROWS = {*MEDIA, "parquet", "arrow"}
_LARGE_BYTES = 10_000
# With this many files of one row each, a file is plainly meant to be a row.
_MANY_FILES = 10


def check_result(
    parts: Sequence[Finished], splits: Mapping[str, Split], schema: Schema, policy: Rows
) -> None:
    sources = [
        (part.plan.inputs.split, item, rows)
        for part in parts
        for item, rows in zip(
            part.plan.inputs.inputs, part.survey.findings.source_rows, strict=True
        )
        if rows
    ]
    _check_copies(parts, [(split, item) for split, item, _ in sources], policy)
    _check_single_rows([(split, item) for split, item, rows in sources if rows == 1])
    for name in policy.holdout.names if policy.holdout else ():
        if name not in splits or not splits[name].rows:
            warn("empty split", f"rows.holdout gives {name} no rows. Check its share or condition.")
    # Classes are kept apart on purpose where they are the groups of a holdout.
    by = fold(policy.holdout.by) if policy.holdout and policy.holdout.by else None
    for column, classes in schema.classes.items():
        if "train" in splits and fold(column) != by:
            _check_classes(column, classes, splits)


def _check_copies(
    parts: Sequence[Finished], sources: Sequence[tuple[str, Input]], policy: Rows
) -> None:
    alike, noted = defaultdict(list), defaultdict(set)
    for split, item in sources:
        alike[tuple(sorted(item.digests.values()))].append((split, item))
    for part in parts:
        for place, content in part.survey.remarks.contents.items():
            noted[content].add(f"{part.plan.inputs.split}/{place}")
    groups = list(noted.values())
    for found in (found for found in alike.values() if len(found) > 1):
        # One archive or JSON file can hold several splits, which its options then tell apart.
        by_reading = defaultdict(set)
        for split, item in found:
            reading = digest(item.source.format, item.source.options)
            by_reading[reading].add(f"{split}/{item.source.name}")
        groups += by_reading.values()
    said: set[str] = set()
    # Largest first, and an archive before its members, so that no file is reported twice.
    for names in sorted(map(sorted, groups), key=lambda names: (-len(names), names)):
        if len(names) < 2 or said.issuperset(names):
            continue
        if all(said.intersection(map(str, PurePosixPath(name).parents)) for name in names):
            continue
        said.update(names)
        same = f"The same content is in {first_few(names)}"
        if len({name.partition("/")[0] for name in names}) > 1:
            warn("shared content", f"{same}, so these splits share rows. Leave it in one.")
        elif not policy.dedup:
            warn("repeated content", f"{same}, so its rows repeat. Keep one of the copies.")


def _check_single_rows(sources: Sequence[tuple[str, Input]]) -> None:
    tables = [
        (split, item)
        for split, item in sources
        if item.source.options.unit != "file"
        and not {item.source.format, *map(kind_by_name, item.source.files)} & _SURE_OF_THEIR_ROWS
    ]
    for split, item in tables if len(tables) < _MANY_FILES else ():
        if item.size >= _LARGE_BYTES:
            warn(
                "one row",
                f"{split}/{visible(item.source.name)} has {format_size(item.size)}, but gave one "
                "row. If it holds more, set its `format`, or options.field for a list within JSON.",
            )


def _check_classes(column: str, classes: Sequence[str | int], splits: Mapping[str, Split]) -> None:
    def is_used(split: Split) -> np.ndarray:
        used = np.zeros(len(classes), bool)
        for generation in split.generations:
            used[np.flatnonzero(generation.class_counts.get(column, ()))] = True
        return used

    in_train = is_used(splits["train"])
    for name, split in splits.items():
        numbers = np.flatnonzero(is_used(split) & ~in_train).tolist()
        if lacking := [repr(classes[number]) for number in numbers]:
            warn(
                "classes that train lacks",
                f"{name} has classes of {column!r} that train lacks: {first_few(lacking)}. Correct "
                "them if they are misspelt; a model cannot learn them from train.",
            )
