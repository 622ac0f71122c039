"""Real Git and DVC projects, and a Prefect server, for tests.

A test module gets a fixture by importing it: `from tests.projects import prefect_server`.
"""

import csv
import functools
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from contextvars import Context
from pathlib import Path

import pytest
import yaml
from configobj import ConfigObj

from shardmill.project import Project

COLUMNS = {"text": {"type": "text", "tokenizer": "bytes"}, "category": {"type": "label"}}


def write_rows(path, numbers, categories=("odd", "even")):
    """A CSV file of rows that name their numbers. Returns their texts."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [(f"row {n} {'x' * (n % 40)}.", categories[n % len(categories)]) for n in numbers]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "category"), *rows])
    return [text for text, _ in rows]


def set_params(root, **sections):
    """Update sections of params.yaml key by key."""
    params = yaml.safe_load((root / "params.yaml").read_text())
    for name, keys in sections.items():
        params[name] = {**(params.get(name) or {}), **keys}
    (root / "params.yaml").write_text(yaml.safe_dump(params, sort_keys=False))


def make_project(root, rows=200, remote=None, **sections):
    """A project not yet built, with rows in raw/a.csv and, if given, a DVC remote."""
    from shardmill.scaffold.new_project import init

    init(root)
    write_rows(root / "raw" / "a.csv", range(rows))
    set_params(root, **{"columns": COLUMNS, **sections})
    if remote:
        config = ConfigObj(str(root / ".dvc" / "config"))
        config.merge({"core": {"remote": "store"}, 'remote "store"': {"url": str(remote)}})
        config.write()
    return root


def publish(root, **request):
    """All that `shardmill refresh` does, without a Prefect server."""
    from shardmill.publishing.refresh import Request
    from shardmill.tasks.chain import chain

    return chain(Project(root), Request(**request))


def start_refresh(root, remote_only=False, **popen):
    """`publish` as a process that leads its own group, so that it can be killed."""
    code = "import pathlib, sys, tests.projects as p; "
    code += f"p.publish(pathlib.Path(sys.argv[1]), remote_only={remote_only})"
    command = [sys.executable, "-c", code, str(root)]
    return subprocess.Popen(command, cwd=Path(__file__).parents[1], start_new_session=True, **popen)


def run(root, *command, check=True, env=None):
    """Run a command in `root`. `env` adds to the environment, or removes where a value is None."""
    env = {
        name: value for name, value in {**os.environ, **(env or {})}.items() if value is not None
    }
    done = subprocess.run(
        list(map(str, command)), cwd=root, env=env, capture_output=True, text=True, timeout=600
    )
    assert not check or done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done


def git(root, *args):
    return run(root, "git", *args).stdout.strip()


def tags(root):
    return git(root, "tag", "--list", "--sort=version:refname", "data-v*").split()


def texts(root, rev=None, split="train"):
    """A revision's `text` column, in stored order."""
    from shardmill import Dataset

    column = Dataset(root, split=split, rev=rev).to_arrow()["text"].to_pylist()
    return [text if isinstance(text, str) else bytes(text).decode() for text in column]


@functools.cache
def _shared_server(config):
    from shardmill.flows.local_server import temporary_server

    stack = ExitStack()
    config.add_cleanup(stack.close)
    return stack.enter_context(temporary_server())


@pytest.fixture(scope="session")
def prefect_server(pytestconfig):
    """The API address of a loopback Prefect server. It runs no schedules and has no UI."""
    return _shared_server(pytestconfig)


def records(root):
    """The bytes of the locks and of every out."""
    paths = [*root.glob("*.lock"), *(root / "data").rglob("*")]
    return {str(path.relative_to(root)): path.read_bytes() for path in paths if path.is_file()}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
    return result


@contextmanager
def others_turn(root):
    """Hold the project as a refresh would. Code in the block is no part of that refresh."""
    from shardmill.publishing.turns import turn

    context, held = Context(), turn(Project(root), "refresh")
    context.run(held.__enter__)
    try:
        yield
    finally:
        context.run(held.__exit__, None, None, None)


def step_of(root):
    """The step that a refresh in another process is at, if any."""
    from shardmill.publishing.checkpoint import STEP_NOTE

    try:
        return (root / STEP_NOTE).read_text()
    except FileNotFoundError:
        return None
