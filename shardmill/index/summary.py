"""The index stage's result, and its summary."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardmill.base.step_result import StepResult
from shardmill.formats.index_files import measured_columns
from shardmill.formats.manifest import Manifest


@dataclass(frozen=True)
class Indexed(StepResult):
    """The manifest of the finished build."""

    manifest: Manifest
    most_buckets: int
    suggestions: Sequence[str] = ()  # lines for a params.yaml that declares no columns

    def describe(self) -> str:
        rows = ", ".join(f"{name} {split.rows:,}" for name, split in self.manifest.splits.items())
        if measured := measured_columns(self.manifest):
            rows += f"; up to {self.most_buckets} buckets by the length of {' and '.join(measured)}"
        return "\n".join([f"indexed rows: {rows}", *self.suggestions])
