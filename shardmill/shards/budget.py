"""How runtime.memory is shared out. Nothing here reaches the shards' bytes."""

from dataclasses import dataclass

from shardmill.params.sections import Runtime

_MIN_WORKER_BYTES = 32_000_000
_MAX_RUN_BYTES = 128_000_000  # larger runs are no faster, and must stay within 32-bit offsets
_MAX_CHUNK_BYTES = 8_000_000
_BYTES_PER_ENGINE_THREAD = 400_000_000  # its cache of words may grow to half of this
_MAX_PAGE_BYTES = 500_000  # so that a page is taken, hashed and written within the cache


@dataclass(frozen=True)
class Budget:
    """The number of jobs that run at once, and the memory of each.

    `run_bytes` is what a job holds at a time; joining it into one batch doubles that.
    `engine_threads` run the fast tokenizer for all the jobs. With none, it is not used.
    """

    workers: int
    run_bytes: int
    engine_threads: int

    @classmethod
    def of(cls, runtime: Runtime) -> "Budget":
        workers = max(min(runtime.workers, runtime.memory // _MIN_WORKER_BYTES), 1)
        run_bytes = max(min(runtime.memory // workers // 3, _MAX_RUN_BYTES), 1024)
        engine_threads = max(min(runtime.memory // _BYTES_PER_ENGINE_THREAD, workers), 1)
        return cls(workers, run_bytes, engine_threads)

    @property
    def chunk_bytes(self) -> int:
        return min(self.run_bytes // 8, _MAX_CHUNK_BYTES)

    def page_bytes(self, total: int) -> int:
        """The size of a spill's pages, so that one from each run of `total` bytes fits in a run."""
        pages = min(max(8 * total // self.run_bytes, 64), 512)
        return max(min(self.run_bytes // pages, _MAX_PAGE_BYTES), 64)
