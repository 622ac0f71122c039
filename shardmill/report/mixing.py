"""How well stored rows are mixed, measured on a bounded sample of the shards themselves."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from shardmill.formats.manifest import ORIGIN
from shardmill.revisions.reader import SplitReader

GROUPS = 10
_TENTHS = tuple(f"{tenth * 10}–{tenth * 10 + 10}%" for tenth in range(GROUPS))
# Each stretch may take a fetch, so a revision has about this many, however it is divided.
_STRETCHES = 20
_LEAST_STRETCHES = 4
_SMALL_SPLIT_BYTES = 1_000_000
_STRETCH_ROWS = 400
_STRETCH_BYTES = 2_000_000


@dataclass(frozen=True)
class Stretch:
    """Consecutive stored rows from `start`, counted by group."""

    generation: int
    start: int
    counts: tuple[int, ...]


@dataclass(frozen=True)
class Mixing:
    """How evenly groups of rows are spread over the stored order.

    Groups are tenths of the input's order or, given a `column`, runs of its classes. The score is 1
    when a row's place says nothing of its group, and near 0 when sorted by it.
    """

    column: str | None
    groups: tuple[str, ...]
    stretches: tuple[Stretch, ...]
    score: float


def measure_mixing(reader: SplitReader) -> tuple[Mixing, ...]:
    """Measure a split that has rows by input order, and by its first label column if it has one."""
    labels = _varied_labels(reader)[:1]
    counts = _stretches_by_generation(reader)
    total = sum(reader.generations[g].rows for g in counts)
    stretches: dict[str, list[Stretch]] = {name: [] for name in (ORIGIN, *labels)}
    scores = dict.fromkeys(stretches, 0.0)
    firsts = [0, *accumulate(generation.rows for generation in reader.generations)]
    # Generations are shuffled apart and the loader mixes them, so each is judged by itself.
    for g, count in counts.items():
        generation, sample = reader.generations[g], _sample(reader, g, count, labels)
        for name in stretches:
            values = [columns[name] for columns in sample.values()]
            classes = None if name == ORIGIN else len(reader.manifest.classes[name])
            table = _by_input_order(values) if classes is None else _by_class(values, classes)
            scores[name] += independence(table) * generation.rows / total
            stretches[name] += [
                Stretch(generation.number, firsts[g] + start, tuple(row))
                for start, row in zip(sample, table.tolist(), strict=True)
            ]
    mixings = []
    for name, found in stretches.items():
        column = None if name == ORIGIN else name
        groups = _TENTHS if column is None else _class_groups(reader.manifest.classes[column])
        mixings.append(Mixing(column, groups, tuple(found), round(scores[name], 3)))
    return tuple(mixings)


def _varied_labels(reader: SplitReader) -> list[str]:
    """Name the columns that have one label in each row, and more than one class."""
    return [
        name
        for name, column in reader.manifest.columns.items()
        if column.type == "label" and not column.multiple and len(reader.manifest.classes[name]) > 1
    ]


def independence(table: np.ndarray) -> float:
    """Compute one minus Cramér's V squared, less what chance alone gives a sample of this size."""
    table = table[table.sum(1) > 0][:, table.sum(0) > 0].astype(float)
    if min(table.shape) < 2:
        return 1.0
    rows = table.sum()
    expected = np.outer(table.sum(1), table.sum(0)) / rows
    chance = (table.shape[0] - 1) * (table.shape[1] - 1) * rows / (rows - 1)
    excess = ((table - expected) ** 2 / expected).sum() - chance
    return float(np.clip(1 - excess / (rows * (min(table.shape) - 1)), 0, 1))


def _stretches_by_generation(reader: SplitReader) -> dict[int, int]:
    """Deal the split's stretches over as many of its largest generations as can have two."""
    splits, allowed = reader.manifest.splits, _STRETCHES
    if sum(shard.size for shard in splits[reader.split].shards) > _SMALL_SPLIT_BYTES:
        share = splits[reader.split].rows / sum(split.rows for split in splits.values())
        allowed = max(_LEAST_STRETCHES, round(_STRETCHES * share))
    rows = {g: some.rows for g, some in enumerate(reader.generations) if some.rows}
    judged = sorted(sorted(rows, key=lambda g: -rows[g])[: allowed // 2])
    total = sum(rows[g] for g in judged)
    return {g: min(max(2, round(allowed * rows[g] / total)), rows[g]) for g in judged}


def _sample(
    reader: SplitReader, g: int, count: int, labels: list[str]
) -> dict[int, dict[str, np.ndarray]]:
    """Read the origins and labels that start each of `count` equal parts, by their first row."""
    blocks = reader.blocks(g)
    ends = np.cumsum(blocks["rows"], dtype=np.int64)
    rows, sample = int(ends[-1]), {}
    for part in range(count):
        start = rows * part // count
        stop = min(start + _STRETCH_ROWS, rows * (part + 1) // count)
        low, high = np.searchsorted(ends, [start, stop - 1], "right").tolist()
        if blocks["rows"][low] >= _STRETCH_ROWS // 2:  # one will do, and each may take a fetch
            start, high = int(ends[low]) - int(blocks["rows"][low]), low
            stop = start + _STRETCH_ROWS
        sizes = np.cumsum(blocks["decoded_size"][low : high + 1])
        ids = list(range(low, low + max(1, int((sizes <= _STRETCH_BYTES).sum()))))
        skipped = start - int(ends[low]) + int(blocks["rows"][low])
        table = pa.Table.from_batches(reader.read_blocks(g, ids, labels))
        table = table.slice(skipped, stop - start)
        # Copies, so that no block outlives its turn.
        sample[start] = {n: np.array(table[n].drop_null()) for n in (ORIGIN, *labels)}
    return sample


def _by_input_order(origins: list[np.ndarray]) -> np.ndarray:
    ordered = np.sort(np.concatenate(origins))
    tenths = [np.searchsorted(ordered, part) * GROUPS // len(ordered) for part in origins]
    return np.array([np.bincount(part, minlength=GROUPS) for part in tenths])


def _by_class(labels: list[np.ndarray], classes: int) -> np.ndarray:
    groups = min(GROUPS, classes)
    labelled = (part[part >= 0] for part in labels)
    return np.array([np.bincount(part * groups // classes, minlength=groups) for part in labelled])


def _class_groups(classes: tuple[str | int, ...]) -> tuple[str, ...]:
    if len(classes) <= GROUPS:
        return tuple(map(str, classes))
    starts = [-(-group * len(classes) // GROUPS) for group in range(GROUPS + 1)]
    return tuple(f"classes {low}–{high - 1}" for low, high in pairwise(starts))
