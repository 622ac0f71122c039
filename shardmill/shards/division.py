"""One large file, scattered by several jobs, with the result that one job would have had.

A row's key follows from its position, and its reading from the rows before it. So the head of the
file is read first, and each other part starts from a guess: what the head settled, and a quick
count of records. A part stands only if the one before it ended just as was guessed. Any other is
read again, from the better guess that the first reading gives.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise

from shardmill.base.errors import Error
from shardmill.base.remarks import collecting
from shardmill.columns.findings import naming_split, too_many_bad
from shardmill.columns.source_notes import SourceNotes
from shardmill.formats.columns_lock import digest
from shardmill.jobs.runner import J, R, Runner, map_groups
from shardmill.readers.bookmark import DIVISIBLE, Bookmark, Excerpt
from shardmill.readers.layouts.kinds import kind_by_name
from shardmill.readers.text.counting import RecordCount, count_records, predict_bookmarks
from shardmill.shards.scatter import Scattered, ScatterJob, scatter

_HEAD_BYTES, _HEAD_ROWS = 500_000, 64
_LEAST_PART_BYTES, _MOST_PART_BYTES = 8_000_000, 256_000_000
_PARTS_A_WORKER = 4
# After so many rounds of guesses, one job reads all that is left.
_ROUNDS = 3


def scatter_all(
    runner: Runner, groups: Sequence[Sequence[ScatterJob]], workers: int
) -> list[list[Scattered]]:
    """Run scatter jobs, with large files in parts. There is a result for each, group by group."""
    jobs = list(chain(*groups))
    large = _read_in_parts(runner, jobs, workers)
    results = {}
    for file in large:
        try:
            results[file.job.file] = file.result()
        except Error:  # an earlier file's error comes first
            earlier = jobs[: [job.file for job in jobs].index(file.job.file)]
            _scatter_whole(runner, earlier, results, workers)
            raise
    results |= _scatter_whole(runner, jobs, results, workers)
    return [[results[job.file] for job in group] for group in groups]


def _run(
    runner: Runner, step: Callable[[J], R], jobs: list[list[J]], workers: int
) -> list[list[R]]:
    if not any(jobs):
        return [[] for _ in jobs]
    return map_groups(runner, "scatter", step, jobs, workers)


def _scatter_whole(
    runner: Runner, jobs: list[ScatterJob], done: Container[str], workers: int
) -> dict[str, Scattered]:
    """Run each job that is not yet done as it is, and return the results by their spills."""
    left = [job for job in jobs if job.file not in done]
    (results,) = _run(runner, scatter, [left], workers)
    return {job.file: result for job, result in zip(left, results, strict=True)}


def _read_in_parts(runner: Runner, jobs: list[ScatterJob], workers: int) -> list["_DividedFile"]:
    """Read the files that are large enough to divide, until every part of each stands."""
    if workers == 1 and runner.exchange.is_local:
        return []
    total = sum(item.size for job in jobs for item in job.inputs)
    part_bytes = min(max(total // (_PARTS_A_WORKER * workers), _LEAST_PART_BYTES), _MOST_PART_BYTES)
    files = [_DividedFile(job) for job in jobs if _is_divisible(job, 1.5 * part_bytes)]

    _read_parts(runner, files, [[file.head] for file in files], workers)
    # A head fails if the file is compressed, for one. Whatever the cause, one job can deal with it.
    files = [file for file in files if file.done[file.head.file].failure is None]

    count_jobs = [file.count_jobs(part_bytes, workers) for file in files]
    for file, counts in zip(files, _run(runner, _count, count_jobs, workers), strict=True):
        file.plan_parts(counts, part_bytes, workers)

    for round_number in range(1, _ROUNDS + 2):
        waiting = [file.next_jobs(is_last=round_number > _ROUNDS) for file in files]
        _read_parts(runner, files, waiting, workers)
    return files


def _read_parts(
    runner: Runner, files: list["_DividedFile"], parts: list[list[ScatterJob]], workers: int
) -> None:
    """Run each file's jobs in `parts`, and add what they give to its `done`."""
    for file, jobs, results in zip(
        files, parts, _run(runner, scatter, parts, workers), strict=True
    ):
        file.done |= {job.file: result for job, result in zip(jobs, results, strict=True)}


def _kind(job: ScatterJob) -> str | None:
    source = job.inputs[0].source
    return source.format or kind_by_name(source.name)


def _is_divisible(job: ScatterJob, least_bytes: float) -> bool:
    """Whether a job is one large file that can be read in parts."""
    if job.pipeline.has_row_steps:  # no count foresees how many rows they will leave
        return False
    item = job.inputs[0]
    is_one_file = len(job.inputs) == len(item.places) == 1 and not item.source.join
    is_one_file = is_one_file and not item.source.piece
    return is_one_file and item.size > least_bytes and _kind(job) in DIVISIBLE


def _count(job: ScatterJob) -> list[RecordCount]:
    assert job.excerpt and job.excerpt.stop
    mark = job.excerpt.mark
    with job.inputs[0].only_file(job.exchange).open() as stream:
        return count_records(stream, mark.offset, job.excerpt.stop, mark.learned.get("quote", ""))


def _stands(result: Scattered, guess: Bookmark, start: Bookmark) -> bool:
    """Whether a part that was read from a guess gives what it would have from its true start."""
    return start.confirms(guess, result.end) if result.failure is None else start == guess


@dataclass
class _DividedFile:
    """One large file that is read in parts.

    `parts` are the latest guesses, and `done` has what each reading gave, by its spill.
    """

    job: ScatterJob
    parts: list[ScatterJob] = field(default_factory=list)
    done: dict[str, Scattered] = field(default_factory=dict)

    @property
    def head(self) -> ScatterJob:
        return self._part(Bookmark(), _HEAD_ROWS if _kind(self.job) == "parquet" else _HEAD_BYTES)

    @property
    def _after_head(self) -> Bookmark:
        return self.done[self.head.file].end

    def _part(self, mark: Bookmark, stop: int | None, verb: str = "from") -> ScatterJob:
        return replace(
            self.job,
            label=f"{self.job.label}, {verb} {mark.offset:,}",
            file=f"{self.job.file}-{digest(repr(mark), stop)}",
            excerpt=Excerpt(mark, stop),
        )

    def _evenly(self, start: int, end: int, part_bytes: int, workers: int) -> list[int]:
        """Where the parts start, so many that each worker gets the same number."""
        count = max(round(self.job.inputs[0].size / part_bytes / workers), 1) * workers
        return sorted({start + max(end - start, 0) * part // count for part in range(count)})

    def count_jobs(self, part_bytes: int, workers: int) -> list[ScatterJob]:
        """The jobs that count the records before each part."""
        if _kind(self.job) == "parquet":
            return []
        mark = self._after_head
        starts = self._evenly(mark.offset, self.job.inputs[0].size, part_bytes, workers)
        return [self._part(replace(mark, offset=a), b, "counted from") for a, b in pairwise(starts)]

    def plan_parts(self, counts: list[list[RecordCount]], part_bytes: int, workers: int) -> None:
        """Guess where each part starts, from the counts of records or Parquet's row groups."""
        marks = [first := self._after_head, *predict_bookmarks(first, counts)]
        if _kind(self.job) == "parquet":
            from shardmill.readers.tables.parquet import row_group_bounds

            *bounds, rows = row_group_bounds(self.job.inputs[0].only_file(self.job.exchange))
            wanted = self._evenly(0, rows, part_bytes, workers)
            starts = {min(bounds, key=lambda bound: abs(bound - row), default=0) for row in wanted}
            marks += [
                replace(first, offset=n, position=n) for n in sorted(starts) if n > first.offset
            ]
        stops = [*(mark.offset for mark in marks[1:]), None]
        self.parts = [self.head, *map(self._part, marks, stops)]

    def next_jobs(self, is_last: bool) -> list[ScatterJob]:
        """Mend the guesses by what has been read. Returns the parts that this leaves to read."""
        mark, bad, before = Bookmark(), 0, list(self.parts)
        waiting: list[ScatterJob] = []
        guesses = [part.excerpt for part in before if part.excerpt]
        for number, guess in enumerate(guesses):
            result = self.done.get(before[number].file)
            is_read = result and result.failure is None
            if result and _stands(result, guess.mark, mark):
                bad += len(result.survey.findings.bad)
                if not waiting and (not is_read or bad > self.job.row_params.max_bad):
                    del self.parts[number + 1 :]
                    break
            elif is_last:
                self.parts[number:] = waiting = [self._part(mark, None)]
                break
            else:
                self.parts[number] = self._part(mark, guess.stop)
                waiting.append(self.parts[number])
            if number + 1 < len(guesses):
                end = result.end if result and is_read else guesses[number + 1].mark
                mark = mark.moved_like(guess.mark, end)
        for file in self.done.keys() - {part.file for part in self.parts}:
            self.job.exchange.remove(file)
            del self.done[file]
        return waiting

    def result(self) -> Scattered:
        """Add up the parts, and raise the error that one job would have met first."""
        job, whole, notes = self.job, Scattered(), SourceNotes()
        source, findings = f"{job.split}/{job.inputs[0].source.name}", whole.survey.findings
        with collecting(whole.survey.remarks), naming_split(job.split):
            for part in (self.done[part.file] for part in self.parts):
                whole.survey.add(part.survey)
                whole.runs += part.runs
                whole.dropped += part.dropped
                whole.signatures |= part.signatures
                whole.signed_as_numbers |= part.signed_as_numbers
                if len(findings.bad) > job.row_params.max_bad:
                    raise too_many_bad(findings.bad, job.row_params.max_bad)
                if part.failure:
                    raise Error(part.failure)
                notes.add(part.notes, source)
            notes.conclude(findings, source, job.row_params.holdout)
        return whole
