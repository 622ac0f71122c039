"""A build's checks of its own result, from facts that it has anyway."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np

from shardmill.base.errors import Error
from shardmill.base.remarks import warn
from shardmill.base.sizes import format_size
from shardmill.base.text import visible
from shardmill.base.wording import first_few
from shardmill.columns.schema import Schema
from shardmill.columns.text.followed import without_end, without_replies
from shardmill.formats.columns_lock import digest
from shardmill.formats.manifest import Split
from shardmill.kinds.kind import ColumnKind
from shardmill.kinds.label import Label
from shardmill.params.row_keys import Rows
from shardmill.params.sections import Params
from shardmill.readers.column_names import fold
from shardmill.readers.layouts.kinds import FILE_A_ROW, kind_by_name
from shardmill.shards.generation import Finished
from shardmill.shards.generation_inputs import Input

_SURE_OF_THEIR_ROWS = {*FILE_A_ROW, "parquet", "arrow"}
_LARGE_BYTES = 10_000
# With this many files of one row each, a file is plainly meant to be a row.
_MANY_FILES = 10


def check_result(
    generations: Sequence[Finished], splits: Mapping[str, Split], schema: Schema, params: Params
) -> None:
    """Warn of whatever in a finished build is right but may surprise."""
    row_params = params.rows
    sources = [
        (generation.plan.inputs.split, item, rows)
        for generation in generations
        for item, rows in zip(
            generation.plan.inputs.inputs, generation.survey.findings.source_rows, strict=True
        )
        if rows
    ]
    _check_copies(generations, [(split, item) for split, item, _ in sources], row_params)
    _check_single_rows([(split, item) for split, item, rows in sources if rows == 1])
    if row_params.holdout:
        _check_held_out(row_params.holdout.names, splits)
    # Classes are kept apart on purpose where they are the groups of a holdout.
    by = fold(row_params.holdout.by) if row_params.holdout and row_params.holdout.by else None
    for column, classes in schema.classes.items():
        if "train" in splits and fold(column) != by:
            _check_classes(column, classes, splits, params.columns.get(column))


def require_something_to_learn(
    generations: Sequence[Finished], columns: Mapping[str, ColumnKind]
) -> None:
    """Refuse a split in which no chat has a reply to learn, or no reply an end token."""
    rows: Counter[str] = Counter()
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for finished in generations:
        # The counts are of a split's sources, before a holdout or dedup takes rows from it.
        split = finished.plan.inputs.split
        for generation in finished.built.generations.values():
            rows[split] += generation.rows + generation.duplicates
            counts[split].update(generation.counts)
    chats = [name for name, column in columns.items() if column.has_template and not column.drop]
    for name, split in itertools.product(chats, +rows):
        untaught = counts[split][without_replies(name)]
        if untaught >= rows[split]:
            raise Error(
                f"columns.{name}: the {split} split has no token to learn. No chat has a message "
                "of the role assistant, with a weight other than 0, within max_length. Raise "
                "max_length, or correct the roles with rows.map."
            )
        if untaught + counts[split][without_end(name)] >= rows[split]:
            raise Error(
                f"columns.{name}: no reply in the {split} split is followed by an end token, so "
                "the model would never learn to stop. If max_length cuts that token off, raise it "
                "or set `truncate_side: left`. Otherwise write the token after the last reply too, "
                "in a copy of the chat template, and name the copy with `template`."
            )


def _check_held_out(names: Sequence[str], splits: Mapping[str, Split]) -> None:
    for name in names:
        if name not in splits or not splits[name].rows:
            warn("empty split", f"rows.holdout gives {name} no rows. Check its share or condition.")


def _check_copies(
    generations: Sequence[Finished], sources: Sequence[tuple[str, Input]], row_params: Rows
) -> None:
    """Warn of files that have the same content."""
    groups = _same_content(generations, sources)
    said: set[str] = set()
    # Largest first, and an archive before its members, so that no file is reported twice.
    for names in sorted(map(sorted, groups), key=lambda names: (-len(names), names)):
        if len(names) < 2 or said.issuperset(names):
            continue
        if all(said.intersection(map(str, PurePosixPath(name).parents)) for name in names):
            continue
        said.update(names)
        same = f"The same content is in {first_few(names)}"
        sharing = {name.partition("/")[0] for name in names}
        if len(sharing - {"train"} if row_params.dedup else sharing) > 1:
            warn("shared content", f"{same}, so these splits share rows. Leave it in one.")
        elif not row_params.dedup:
            warn("repeated content", f"{same}, so its rows repeat. Keep one of the copies.")


def _same_content(
    generations: Sequence[Finished], sources: Sequence[tuple[str, Input]]
) -> list[set[str]]:
    """The names of files and archives' members, grouped by their content."""
    noted, by_digests = defaultdict(set), defaultdict(list)
    for generation in generations:
        for place, content in generation.survey.remarks.contents.items():
            noted[content].add(f"{generation.plan.inputs.split}/{place}")
    for split, item in sources:
        by_digests[tuple(sorted(item.digests.values()))].append((split, item))
    groups = list(noted.values())
    for alike in by_digests.values():
        if len(alike) == 1:
            continue
        # One archive or JSON file can hold several splits, which its options then tell apart.
        by_reading = defaultdict(set)
        for split, item in alike:
            reading = digest(item.source.format, item.source.options)
            by_reading[reading].add(f"{split}/{item.source.name}")
        groups += by_reading.values()
    return groups


def _check_single_rows(sources: Sequence[tuple[str, Input]]) -> None:
    """Warn of a large file that gave one row, as one does that is read in the wrong format."""
    tables = [
        (split, item)
        for split, item in sources
        if item.source.options.unit != "file"
        and not {item.source.format, *map(kind_by_name, item.source.files)} & _SURE_OF_THEIR_ROWS
    ]
    if len(tables) >= _MANY_FILES:
        return
    for split, item in tables:
        if item.size >= _LARGE_BYTES:
            warn(
                "one row",
                f"{split}/{visible(item.source.name)} has {format_size(item.size)}, but gave one "
                "row. If it holds more, set its `format`, or options.field for a list within JSON.",
            )


def _check_classes(
    column: str,
    classes: Sequence[str | int],
    splits: Mapping[str, Split],
    declared: ColumnKind | None,
) -> None:
    """Warn of the classes that another split has and train lacks."""

    def is_used(split: Split) -> np.ndarray:
        used = np.zeros(len(classes), bool)
        for generation in split.generations:
            used[np.flatnonzero(generation.class_counts.get(column, ()))] = True
        return used

    remedy = "Correct them if they are misspelt; a model cannot learn them from train."
    if isinstance(declared, Label) and declared.unknown:
        remedy = f"Raise min_count, so that train has rows of {declared.unknown!r} to learn from."
    in_train = is_used(splits["train"])
    for name, split in splits.items():
        numbers = np.flatnonzero(is_used(split) & ~in_train).tolist()
        if lacking := [repr(classes[number]) for number in numbers]:
            found = f"{name} has classes of {column!r} that train lacks: {first_few(lacking)}."
            warn("classes that train lacks", f"{found} {remedy}")
