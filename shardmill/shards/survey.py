"""What reading a generation's sources showed. It is stored, so that they are not read again."""

import json
from collections import Counter
from dataclasses import dataclass, field, replace
from operator import not_
from typing import Annotated, Self

import pyarrow as pa
from pydantic import Field

from shardmill.base.remarks import Remarks
from shardmill.columns.findings import Findings
from shardmill.formats.document import Document
from shardmill.rows.tally import StepTally, add_tallies


@dataclass
class Survey:
    """What reading some sources showed: types, bad records, warnings and sizes.

    `rows` and `weights`, the bytes of their values, are by the split that the rows go to.
    """

    findings: Findings = field(default_factory=Findings)
    remarks: Remarks = field(default_factory=Remarks)
    rows: Counter[str] = field(default_factory=Counter)
    weights: Counter[str] = field(default_factory=Counter)
    steps: Annotated[list[StepTally], Field(exclude_if=not_)] = field(default_factory=list)

    def add(self, other: "Survey") -> None:
        self.findings.add(other.findings)
        self.remarks.add(other.remarks)
        self.rows.update(other.rows)
        self.weights.update(other.weights)
        add_tallies(self.steps, other.steps)

    def to_bytes(self) -> bytes:
        """Give the stored form, which is the same for any division into chunks and jobs."""
        pa.default_memory_pool().release_unused()  # room for a million classes as text
        columns = {name: seen.essence() for name, seen in self.findings.columns.items()}
        survey = replace(self, findings=replace(self.findings, columns=columns))
        fields = _SurveyFile(survey=survey, column_order=list(columns)).model_dump()
        del fields["survey"]["remarks"]["tokenized"]
        text = json.dumps({"format_version": 1, **fields}, sort_keys=True, default=sorted)
        return f"{text}\n".encode()

    @classmethod
    def from_bytes(cls, content: bytes, name: str) -> "Survey":
        return _SurveyFile.from_bytes(content, name).in_order().survey


class _SurveyFile(Document):
    survey: Survey
    column_order: list[str]

    def in_order(self) -> Self:
        findings = self.survey.findings
        findings.columns = {name: findings.columns[name] for name in self.column_order}
        return self
