"""The index stage's result, and its summary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardmill.base.step_result import StepResult
from shardmill.base.wording import duration
from shardmill.formats.index_files import measured_columns
from shardmill.formats.manifest import Manifest


@dataclass(frozen=True)
class Indexed(StepResult):
    """The manifest of the finished build."""

    manifest: Manifest
    most_buckets: int
    seconds: Mapping[str, float]  # by split, where recordings are measured
    suggestions: Sequence[str] = ()  # lines for a params.yaml that declares no columns

    def describe(self) -> str:
        rows = ", ".join(map(self._size_of, self.manifest.splits))
        if measured := measured_columns(self.manifest):
            rows += f"; up to {self.most_buckets} buckets by the length of {' and '.join(measured)}"
        return "\n".join([f"indexed rows: {rows}", *self.suggestions])

    def _size_of(self, split: str) -> str:
        audio = f" ({duration(self.seconds[split])})" if split in self.seconds else ""
        return f"{split} {self.manifest.splits[split].rows:,}{audio}"
