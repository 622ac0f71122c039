"""A revision's figures, computed once for the page, the Prefect artifacts and DVC."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from shardmill.base.errors import Error
from shardmill.formats.index_files import measured_columns, measures_sequences
from shardmill.formats.manifest import Manifest
from shardmill.formats.quoted_records import may_quote_records
from shardmill.report.length_figures import LengthFigures, summarize_lengths
from shardmill.report.mixing import Mixing, measure_mixing
from shardmill.revisions.reader import SplitReader
from shardmill.revisions.revision import Revision
from shardmill.revisions.split_index import bucket_edges, length_histogram

_QUARANTINE_EXAMPLES = 20
_WITHHELD = "See quarantine.jsonl. An earlier release wrote the reason, which may quote the record."


@dataclass(frozen=True)
class SplitFigures:
    """The figures of one split, summed over its generations."""

    rows: int
    bytes: int
    shards: int
    generations: int
    quarantined: int
    duplicates: int
    cut_rows: dict[str, int]
    cut_tokens: dict[str, int]
    class_counts: dict[str, list[int]]
    quarantine: list[tuple[str, str]]  # the first few places and reasons
    lengths: LengthFigures | None
    mixing: tuple[Mixing, ...]


@dataclass(frozen=True)
class Figures:
    """The figures of a revision's splits, with train first."""

    manifest: Manifest
    splits: dict[str, SplitFigures]

    def ranked_classes(self, column: str, limit: int) -> list[int]:
        """List class numbers from commonest to rarest; past `limit`, the middle is left out."""
        totals = np.sum([split.class_counts[column] for split in self.splits.values()], axis=0)
        ranked = np.argsort(-totals, kind="stable").tolist()
        return ranked if len(ranked) <= limit else ranked[: limit // 2] + ranked[-limit // 2 :]


def compute_figures(revision: Revision) -> Figures:
    """Compute the figures from the index and a fixed number of blocks, whatever the size."""
    manifest = revision.manifest
    names = sorted(manifest.splits, key=lambda name: name != "train")
    return Figures(manifest, {name: _split_figures(revision.split(name)) for name in names})


def _split_figures(reader: SplitReader) -> SplitFigures:
    generations = reader.generations
    rows = sum(generation.rows for generation in generations)
    shards = [shard for generation in generations for shard in generation.shards]
    counts = {name: [0] * len(classes) for name, classes in reader.manifest.classes.items()}
    cut_rows: Counter[str] = Counter()
    cut_tokens: Counter[str] = Counter()
    for generation in generations:
        cut_rows.update(generation.cut_rows)
        cut_tokens.update(generation.cut_tokens)
        for name, totals in counts.items():
            for number, count in enumerate(generation.class_counts.get(name, ())):
                totals[number] += count
    lengths = None
    if rows and measured_columns(reader.manifest):
        lengths = summarize_lengths(
            *length_histogram(reader),
            bucket_edges(reader),
            of_sequences=measures_sequences(reader.manifest),
        )
    return SplitFigures(
        rows=rows,
        bytes=sum(shard.size for shard in shards),
        shards=len(shards),
        generations=len(generations),
        quarantined=sum(generation.quarantined for generation in generations),
        duplicates=sum(generation.duplicates for generation in generations),
        cut_rows=dict(+cut_rows),
        cut_tokens=dict(cut_tokens),
        class_counts=counts,
        quarantine=list(islice(_quarantined(reader), _QUARANTINE_EXAMPLES)),
        lengths=lengths,
        mixing=measure_mixing(reader) if rows else (),
    )


def _quarantined(reader: SplitReader) -> Iterator[tuple[str, str]]:
    """Read the place and the reason of each bad record, from the newest generation back."""
    for generation in reversed(reader.generations):  # the newest is the one not yet seen
        if generation.quarantine is None:
            continue
        with reader.path(generation.quarantine).open("rb") as lines:
            for line in lines:
                try:
                    record = json.loads(line)
                    reason = _WITHHELD if may_quote_records(generation) else record["reason"]
                    yield str(record["place"]), str(reason)
                except (ValueError, LookupError, TypeError, RecursionError):
                    raise Error(
                        f"{generation.quarantine.path} is damaged. {Manifest.REMEDY}"
                    ) from None
