"""A few dropped rows as their sources have them, and near-duplicates beside the kept rows."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice, zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.base.errors import Error
from shardmill.base.sizes import format_size
from shardmill.base.text import visible
from shardmill.base.wording import counted
from shardmill.formats.dropped_rows import DEDUP
from shardmill.formats.manifest import Generation
from shardmill.kinds.preview import MAX_CHARACTERS, Preview, plain_preview, thumbnail
from shardmill.report.commands import rows_command
from shardmill.report.listing.listing import Role
from shardmill.report.section import Examples, Section, Subject
from shardmill.revisions.dropped_places import DroppedPlaces
from shardmill.revisions.shown_rows import Sample

_SHOWN, _PAIRS_SHOWN, _MAX_COLUMNS = 3, 5, 12
# A source is read from its start, and a report takes about as long for any size of data.
_FURTHEST_POSITION = 200_000
_CHARACTERS_BEFORE = 80
_TOO_FAR = "They lie too far into their sources for the report to read them."


class _Place(NamedTuple):
    split: str
    generation: int
    source: int
    position: int


def dropped_examples(subject: Subject, places: DroppedPlaces, step: str, count: int) -> Examples:
    """Show the first rows that a step dropped, in the columns that the revision has too."""
    title = f"{places.split}, {visible(step)}: {counted(count, 'row')}"
    commands = rows_command("All of them", subject.revision, places.split, "--dropped", step)
    try:
        found = list(islice(_nearest(places, step), min(subject.samples, _SHOWN)))
        wanted = [_own_place(places, *pair) for pair in found]
        rows = _read(subject, places, wanted)
    except Error as error:
        return Examples(Sample([], []), commands, title, visible(error, 600))
    names, table = _shown_columns(subject, rows.values()), []
    for (generation, record), place in zip(found, wanted, strict=True):
        reason = places.notes(generation, record)["reason"][0].as_py()
        cells = [_preview(rows[place], name) for name in names]
        table.append([*cells, Preview(visible(reason, 300)), Preview(_spelt(places, place))])
    sample = Sample([*map(visible, names), "Why", "From"], table)
    return Examples(sample, commands, title, "" if table else _TOO_FAR)


def show_near_duplicates(subject: Subject) -> Iterator[Section]:
    """Show the least alike of the first near-duplicates, by which a threshold can be judged."""
    for split in subject.figures.splits if subject.samples else ():
        places = DroppedPlaces(subject.revision, split)
        if not (pairs := _least_alike(places, min(subject.samples, _PAIRS_SHOWN))):
            continue
        commands = rows_command("All of them", subject.revision, split, "--dropped", DEDUP)
        try:
            examples = Examples(_side_by_side(subject, places, pairs), commands)
        except Error as error:
            examples = Examples(Sample([], []), commands, note=visible(error, 600))
        note = f"Some of the least alike rows that dedup took from {split}, as they were read."
        yield Section("near", "Near-duplicates", note, examples=[examples])
        return


def _nearest(places: DroppedPlaces, step: str) -> Iterator[tuple[Generation, pa.RecordBatch]]:
    """Single records that are quick to reach, from the newest generation back."""
    for generation in reversed(places.generations):
        for records in islice(places.batches(generation, step), 1):
            for row in np.flatnonzero(records["position"].to_numpy() <= _FURTHEST_POSITION):
                yield generation, records.slice(row, 1)


def _least_alike(places: DroppedPlaces, count: int) -> list[tuple[Generation, pa.RecordBatch]]:
    found = []
    for generation in [g for g in places.generations if g.repeats][-_PAIRS_SHOWN:]:
        records = next(places.batches(generation, DEDUP))
        own, kept, similarity = (
            records[name].to_numpy(zero_copy_only=False)  # a null is NaN, and so never chosen
            for name in ("position", "kept_position", "similarity")
        )
        rows = np.flatnonzero((np.maximum(own, kept) <= _FURTHEST_POSITION) & (similarity <= 1))
        for row in rows[similarity[rows].argsort(kind="stable")[:count]]:
            found.append((generation, records.slice(row, 1)))
    return sorted(found, key=lambda pair: pair[1]["similarity"][0].as_py())[:count]


def _side_by_side(
    subject: Subject, places: DroppedPlaces, found: list[tuple[Generation, pa.RecordBatch]]
) -> Sample:
    pairs = [
        (
            _own_place(places, g, record),
            _Place(*(record[f"kept_{n}"][0].as_py() for n in _Place._fields)),
        )
        for g, record in found
    ]
    rows, table = _read(subject, places, (place for pair in pairs for place in pair)), []
    for (_, record), pair in zip(found, pairs, strict=True):
        texts = [_main_text(subject, rows[place]) for place in pair]
        # Both start shortly before their first difference, if that would be out of sight.
        alike = _first_difference(*texts)
        start = alike - _CHARACTERS_BEFORE if alike > MAX_CHARACTERS // 2 else 0
        cells = [
            Preview(
                "…" * bool(start) + visible(text[start:], MAX_CHARACTERS), _spelt(places, place)
            )
            for text, place in zip(texts, pair, strict=True)
        ]
        table.append([Preview(f"{record['similarity'][0].as_py():.2f}"), *cells])
    return Sample(["Similarity", "Dropped", "Kept"], table)


def _first_difference(first: str, second: str) -> int:
    """Where two texts part, or 0 if they are equal."""
    return next((n for n, (a, b) in enumerate(zip_longest(first, second)) if a != b), 0)


def _own_place(places: DroppedPlaces, generation: Generation, record: pa.RecordBatch) -> _Place:
    source, position = record["source"][0].as_py(), record["position"][0].as_py()
    return _Place(places.split, generation.number, source, position)


def _spelt(places: DroppedPlaces, place: _Place) -> str:
    return visible(f"{place.split}/{places.source(*place[:3]).name}, position {place.position}")


def _read(
    subject: Subject, places: DroppedPlaces, wanted: Iterable[_Place]
) -> dict[_Place, pa.RecordBatch | None]:
    """Read each source once, for all the rows that are wanted of it."""
    rows: dict[_Place, pa.RecordBatch | None] = {}
    for (split, number, source), group in groupby(sorted(set(wanted)), lambda place: place[:3]):
        own, record = list(group), places.source(split, number, source)
        positions = [place.position for place in own]
        read = subject.read_rows(split, places.generation(split, number), record, positions)
        rows.update(zip(own, read, strict=True))
    return rows


def _shown_columns(subject: Subject, rows: Iterable[pa.RecordBatch | None]) -> list[str]:
    """A page is passed around, so it leaves out the columns that steps remove, unless all are."""
    names = list(dict.fromkeys(name for row in rows if row for name in row.schema.names))
    stored = [name for name in names if name in subject.revision.manifest.columns]
    return (stored or names)[:_MAX_COLUMNS]


def _main_text(subject: Subject, row: pa.RecordBatch | None) -> str:
    """The row's longest value that is no file."""
    if row is None:
        return ""
    names = (name for name in _shown_columns(subject, [row]) if row[name].type != pa.binary())
    return max((str(row[name][0]) for name in names), key=len, default="")


def _preview(row: pa.RecordBatch | None, name: str) -> Preview:
    if row is None:
        return Preview(detail="not readable")
    if name not in row.schema.names or not (value := row[name][0]).is_valid:
        return Preview(detail="null")
    if value.type != pa.binary():
        return plain_preview(value)
    content, is_image = value.as_py(), Role.of(row.schema.field(name)).type == "image"
    return Preview(detail=format_size(len(content)), image=thumbnail(content) if is_image else "")
