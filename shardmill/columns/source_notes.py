"""What can be judged only once all of a source has been read, by one job or by several."""

import re
from dataclasses import dataclass, field, replace

from shardmill.base.errors import Error
from shardmill.columns.cells import TEXT, OddCell
from shardmill.columns.evidence import ALL_NAMES, ALL_NUMBERS, Seen
from shardmill.columns.findings import Findings
from shardmill.columns.holdout import require_columns
from shardmill.columns.labels import MAX_CLASSES, is_integer_name
from shardmill.params.row_keys import Holdout
from shardmill.readers.reading import BadRecord


@dataclass
class SourceNotes:
    """What has been noted of a source so far.

    `names` are the kept rows' folded ones by archive member, and `dealt` those a holdout met.
    """

    kept: int = 0
    names: dict[str, set[str]] = field(default_factory=dict)
    dealt: dict[str, None] = field(default_factory=dict)
    labels: dict[str, set[str]] = field(default_factory=dict)
    odd_cells: dict[str, OddCell] = field(default_factory=dict)

    def add(self, later: "SourceNotes", source: str) -> None:
        self.kept += later.kept
        for member, names in later.names.items():
            self.names.setdefault(member, set()).update(names)
        self.dealt |= later.dealt
        for name, labels in later.labels.items():
            self.add_labels(name, labels, source)
        for name, odd in later.odd_cells.items():
            self.odd_cells[name] = replace(odd, cell=self.odd_cells.get(name, odd).cell or odd.cell)

    def add_labels(self, name: str, labels: set[str], source: str) -> None:
        self.labels.setdefault(name, set()).update(labels)
        if len(self.labels[name]) > MAX_CLASSES:
            raise Error(
                f"{source}: column {name!r} has over {MAX_CLASSES:,} classes. Declare it as text."
            )

    def conclude(
        self, findings: Findings, source: str, holdout: Holdout | None, bad_before: int = 0
    ) -> None:
        """Add the notes of a whole source to `findings`.

        `bad_before` of the bad records in `findings` are those of earlier sources.
        """
        # Readers and conversions find bad records in an order that depends on the chunks' size.
        findings.bad[bad_before:] = sorted(findings.bad[bad_before:], key=_in_file_order)
        findings.source_rows.append(self.kept)
        for member, names in self.names.items():
            findings.headers.setdefault(" ".join(sorted(names)), f"{source}/{member}".rstrip("/"))
        for name, labels in self.labels.items():
            _note_labels(findings.columns[name], labels, source)
        for name, odd in self.odd_cells.items():
            findings.columns[name].odd_cell = odd.found()
        if holdout and self.dealt:
            require_columns(holdout, source, self.dealt)


def _note_labels(seen: Seen, labels: set[str], source: str) -> None:
    """Add a source's labels to what was seen, and note whether all are numbers or all names."""
    numeric = set(map(is_integer_name, labels))
    labels, fewer = sorted((labels, seen.labels), key=len, reverse=True)
    labels.update(fewer)
    seen.labels = labels
    if numeric == {True} and TEXT not in seen.traits:
        seen.traits.setdefault(ALL_NUMBERS, source)
    elif numeric == {False}:
        seen.traits.setdefault(ALL_NAMES, source)


def _in_file_order(record: BadRecord) -> tuple[list[str], str]:
    return [part.zfill(20) for part in re.split(r"(\d+)", record.place)], record.reason
