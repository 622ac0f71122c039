"""How runtime.memory is shared out. Nothing here reaches the shards' bytes."""

from dataclasses import dataclass

from shardmill.params.sections import Runtime

_MIN_WORKER_BYTES = 32_000_000
_MAX_RUN_BYTES = 128_000_000  # larger runs are no faster, and must stay within 32-bit offsets
_MAX_CHUNK_BYTES = 8_000_000


@dataclass(frozen=True)
class Budget:
    """`run_bytes` is what a step holds at a time; joining it into one batch doubles that."""

    workers: int
    run_bytes: int

    @classmethod
    def of(cls, runtime: Runtime) -> "Budget":
        workers = max(min(runtime.workers, runtime.memory // _MIN_WORKER_BYTES), 1)
        return cls(workers, max(min(runtime.memory // workers // 3, _MAX_RUN_BYTES), 1024))

    @property
    def chunk_bytes(self) -> int:
        return min(self.run_bytes // 8, _MAX_CHUNK_BYTES)

    def piece_bytes(self, total: int) -> int:
        """Small enough that one piece from every run of `total` bytes is a part of a run."""
        pieces = min(max(8 * total // self.run_bytes, 64), 512)
        return max(self.run_bytes // pieces, 64)
