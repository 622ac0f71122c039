"""Racing contenders: fresh processes, taken in turn, each checked for the rows it delivered."""

import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.environment import CHECKOUT, isolated

# A contender is not run again once its runs have taken this long, with their start-up and checks.
ENOUGH_SECONDS = 12
LIMIT_SECONDS = 900


class CannotRun(Exception):
    """A benchmark or contender gave no figures, for the reason in the message."""


@dataclass(frozen=True)
class Contender:
    """`function` takes a job: `arguments`, with `scratch`, `repeat` and `check` added.

    It returns its figures. When `check` is set they include `rows`, which must equal `expected`.

    Under `--against COMMIT`, one that `is_compared` also runs with that commit's shardmill, as
    NAME-COMMIT. Its module must then import only what both versions have.
    """

    name: str
    function: Callable[[Any], dict]
    arguments: dict[str, Any] = field(default_factory=dict)
    expected: Any = None
    is_peer: bool = False
    is_compared: bool = False
    commit: str | None = None


@dataclass
class Outcome:
    runs: list[dict] = field(default_factory=list)
    problem: str | None = None
    seconds_taken: float = 0

    def values(self, figure: str) -> list[float]:
        return [] if self.problem else [run[figure] for run in self.runs if figure in run]

    def median(self, figure: str) -> float | None:
        return statistics.median(values) if (values := self.values(figure)) else None


Outcomes = dict[str, Outcome]


@dataclass
class Bench:
    work: Path
    scale: float = 1
    repeats: int = 3
    only: tuple[str, ...] = ()
    peers: Path | None = None
    against: str | None = None
    has_failed: bool = False

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def wants(self, name: str) -> bool:
        """`--only duckdb` takes duckdb-arrow too."""
        return not self.only or any(f"{name}-".startswith(f"{word}-") for word in self.only)

    def with_earlier(self, contenders: Sequence[Contender]) -> Iterator[Contender]:
        """The contenders, each followed by itself at the commit that it is compared with."""
        for contender in contenders:
            yield contender
            if self.against and contender.is_compared:
                yield replace(
                    contender, name=f"{contender.name}-{self.against}", commit=self.against
                )

    def code_at(self, commit: str | None) -> Path:
        """A folder from which to import shardmill as it was at `commit`, or as it is."""
        if commit is None:
            return CHECKOUT
        name = _git("rev-parse", commit).decode().strip()

        def unpack(folder: Path) -> None:
            archive = _git("archive", name, "shardmill", "flows", "tasks")
            subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)

        return self.kept(f"code-{name}", unpack)

    def race(self, contenders: Sequence[Contender], repeats: int | None = None) -> Outcomes:
        """Run every contender once, then every one again, so that drift falls on all alike."""
        chosen = [one for one in self.with_earlier(contenders) if self.wants(one.name)]
        outcomes = {contender.name: Outcome() for contender in chosen}
        for repeat in range(repeats or self.repeats):
            for contender in chosen:
                outcome = outcomes[contender.name]
                if outcome.problem or outcome.seconds_taken > ENOUGH_SECONDS:
                    continue
                started = time.monotonic()
                try:
                    outcome.runs.append(self.run(contender, repeat))
                except CannotRun as reason:
                    outcome.problem = str(reason)
                outcome.seconds_taken += time.monotonic() - started
        return outcomes

    def run(self, contender: Contender, repeat: int = 0) -> dict:
        try:
            figures = self._run_in_child(contender, repeat)
        except CannotRun:
            self.has_failed |= contender.name.startswith("shardmill")
            raise
        if repeat == 0 and figures.get("rows") != contender.expected:
            self.has_failed = True
            raise CannotRun(
                f"it delivered other rows: their tally is {figures.get('rows')} "
                f"and should be {contender.expected}"
            )
        return figures

    def kept(self, name: str, make: Callable[[Path], object], stamp: str = "") -> Path:
        """A folder that `make` fills once, and that later runs reuse while `stamp` is the same."""
        folder, done = self.work / name, self.work / f"{name}.done"
        if not (done.exists() and folder.exists() and done.read_text() == stamp):
            print(f"preparing {name}", file=sys.stderr)
            done.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            make(folder)
            os.sync()  # so that writing it out does not slow whoever runs next
            done.write_text(stamp)
        return folder

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        self.work.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=self.work) as folder:
            yield Path(folder)

    def _run_in_child(self, contender: Contender, repeat: int) -> dict:
        python = self.peers if contender.is_peer else sys.executable
        if python is None:
            raise CannotRun("it needs the peers' environment; give --peers")
        log = self.work / "logs" / f"{contender.function.__name__}-{contender.name}.log"
        with self.scratch() as scratch:
            request = scratch / "job.json"
            job = {
                "function": f"{contender.function.__module__}:{contender.function.__name__}",
                "scratch": scratch,
                "repeat": repeat,
                "check": repeat == 0,
                **contender.arguments,
            }
            request.write_text(json.dumps(job, default=os.fspath))
            command = [python, "-m", "benchmarks.child", request]
            with running(command, scratch, log, self.code_at(contender.commit)) as process:
                try:
                    status = process.wait(LIMIT_SECONDS)
                except subprocess.TimeoutExpired:
                    raise CannotRun(f"stopped after {LIMIT_SECONDS} s") from None
            if status != 0:
                print(f"{contender.name} failed. See {log}", file=sys.stderr)
                raise CannotRun(_cause(log) or f"exit status {status}")
            return json.loads((scratch / "figures.json").read_text())


def _git(*arguments: str) -> bytes:
    return subprocess.check_output(["git", *arguments], cwd=CHECKOUT)


def _cause(log: Path) -> str:
    """The last line that reports an error, or else the last line."""
    lines = log.read_text(errors="replace").strip().split("\n")
    errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception|error): ", line)]
    return (errors or lines)[-1][:300]


@contextmanager
def running(
    command: Sequence[Any], folder: Path, log: Path, code: Path = CHECKOUT
) -> Iterator[subprocess.Popen]:
    """An isolated process in `folder`, which ends with the block, as do its children."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w") as output:
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=folder,
            env=isolated(folder / "home", code),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
