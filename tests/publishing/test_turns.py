"""Several writers at one project, and what a killed one leaves for the next."""

import json
import os
import subprocess
import sys

import pyarrow as pa
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill import Error
from shardmill.pipeline import steps
from shardmill.pipeline.dvc_repo.repository import open_repo
from shardmill.project import Project
from shardmill.publishing import gates
from shardmill.publishing import publish as publishing
from shardmill.publishing.turns import turn
from shardmill.scaffold import authorship, new_project
from shardmill.tasks import publish as publish_task
from tests.projects import (
    git,
    others_turn,
    publish,
    records,
    run,
    start_refresh,
    step_of,
    tags,
    texts,
    wait_for,
    write_rows,
)
from tests.publishing.test_checkpoint import as_if_killed, litter


def take_a_turn(root):
    with turn(Project(root), "test"):
        pass


def interrupt(*args):
    raise KeyboardInterrupt


def test_dvc_repro_is_refused_during_a_turn_before_it_deletes_an_out(root):
    before = records(root)
    write_rows(root / "raw/a.csv", range(5))

    with others_turn(root):
        done = run(root, "dvc", "repro", check=False)

    assert "is busy" in done.stderr
    assert records(root) == before
    assert json.loads((root / ".dvc/tmp/rwlock").read_text()) == {"read": {}, "write": {}}


@pytest.mark.parametrize("command", ["gc --yes", "pull"])
def test_a_command_that_does_not_wait_names_the_writer(root, cli, command):
    with others_turn(root):
        status, said = cli(root, *command.split())

    assert (status, f"shardmill refresh (process {os.getpid()})" in said) == (1, True)


@pytest.mark.slow
def test_every_rank_may_build_a_folder_that_is_no_project_yet(tmp_path):
    write_rows(tmp_path / "a.csv", range(100))
    code = "import shardmill; print(len(shardmill.build('a.csv', 'p')))"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    ranks = [subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, **pipes) for _ in "abc"]

    printed, logs = zip(*(rank.communicate() for rank in ranks), strict=True)

    assert printed == ("100\n",) * 3, logs
    assert "".join(logs).count("reshuffle:") == 1
    assert git(tmp_path / "p", "rev-list", "--count", "HEAD") == "1"


@pytest.mark.slow
def test_a_waiting_refresh_lets_dvc_repro_finish_all_its_stages(root, caplog):
    caplog.set_level("INFO", "shardmill")
    write_rows(root / "raw/b.csv", range(200, 220))
    with subprocess.Popen(["dvc", "repro", "--quiet"], cwd=root) as dvc:
        wait_for(lambda: not (root / "data/downloads").exists())
        outcome = publish(root, wait=True)

    assert (dvc.returncode, outcome.stages, outcome.rows) == (0, {}, {"train": 220})
    assert "Waiting for it to finish" in caplog.text


@pytest.mark.slow
def test_a_wrapped_stage_shares_the_refreshs_turn_though_it_gets_no_variable(root):
    wrapped = "env -u SHARDMILL_PARENT -u DVC_STAGE timeout 120 shardmill stage index"
    graph = (root / "dvc.yaml").read_text()
    (root / "dvc.yaml").write_text(graph.replace("shardmill stage index", wrapped))
    write_rows(root / "raw/b.csv", range(200, 220))

    assert publish(root).rows == {"train": 220}


@pytest.mark.parametrize(
    ("module", "function", "name"),
    [
        (gates, "check_gates", "dvc.lock"),
        (publish_task, "push_build", "sources.lock"),
        (publishing, "sync_build", "dvc.lock"),
    ],
)
def test_a_lock_that_git_checks_out_meanwhile_is_never_tagged(
    root, monkeypatch, module, function, name
):
    def check_out_and_call(*args, real=getattr(module, function), **options):  # noqa: B008
        git(root, "checkout", "--", name)
        return real(*args, **options)

    write_rows(root / "raw/b.csv", range(200, 220))
    head = git(root, "rev-parse", "HEAD")
    monkeypatch.setattr(module, function, check_out_and_call)

    with pytest.raises(Error, match=f"{name} changed during the refresh, so nothing was tagged"):
        publish(root)

    assert (tags(root), git(root, "rev-parse", "HEAD")) == (["data-v1"], head)


@pytest.mark.slow
def test_old_shards_that_dvc_checkout_puts_back_are_not_taken_for_the_new_ones(root, monkeypatch):
    def reshuffle_and_check_out(*args):
        monkeypatch.undo()
        summary = steps.reshuffle(*args)
        run(root, "dvc", "checkout", "--force")
        return summary

    added = write_rows(root / "raw/b.csv", range(200, 220))
    monkeypatch.setitem(steps.STEPS, "reshuffle", reshuffle_and_check_out)

    assert publish(root).tag == "data-v2"
    assert sorted(texts(root, "data-v2")) == sorted(texts(root, "data-v1") + added)


@pytest.fixture(scope="module")
def kept(first_revision, tmp_path_factory):
    """A project whose dvc.lock has a stage of the user's that is not committed."""
    run(folder := tmp_path_factory.mktemp("kept"), "cp", "-a", first_revision / "project", ".")
    with (folder / "project/dvc.lock").open("a") as lock:
        lock.write("  train:\n    cmd: python train.py\n")
    return folder / "project", (folder / "project/dvc.lock").read_bytes()


@given(st.data())
def test_a_dvc_lock_cut_anywhere_is_restored_unless_dvc_can_carry_on_from_it(kept, data):
    root, whole = kept
    (root / "dvc.lock").write_bytes(whole)
    take_a_turn(root)
    (root / "dvc.lock").write_bytes(cut := whole[: data.draw(st.integers(0, len(whole)))])

    take_a_turn(root)

    if (root / "dvc.lock").read_bytes() != whole:
        assert (root / "dvc.lock").read_bytes() == cut
        with open_repo(Project(root)) as repo:
            assert repo.status()


def test_an_empty_dvc_lock_gives_way_to_one_that_git_brought_after_the_last_turn(root):
    take_a_turn(root)
    with (root / "dvc.lock").open("a") as lock:
        lock.write("  train:\n    cmd: python train.py\n")
    git(root, "commit", "-qm", "Train", "dvc.lock")
    (root / "dvc.lock").write_text("")

    take_a_turn(root)

    assert "train" in yaml.safe_load((root / "dvc.lock").read_text())["stages"]


def test_a_merge_conflict_in_dvc_lock_is_left_to_the_user(root):
    text = (root / "dvc.lock").read_text() + "<<<<<<< HEAD\n=======\n>>>>>>> other\n"
    (root / "dvc.lock").write_text(text)

    take_a_turn(root)

    assert (root / "dvc.lock").read_text() == text


@pytest.mark.slow
def test_init_mends_all_that_stops_plain_dvc_and_a_dry_run_says_so(root, cli):
    run(root, "dvc", "repro", "--force")  # only DVC itself records its runs
    entries = sorted((root / ".dvc/cache/runs").glob("*/*/*"))
    entries[0].unlink()
    entries[1].write_text(entries[1].read_text().partition("outs:")[0])
    (root / ".dvc/tmp/rwlock").write_text("")
    assert "data-v1 is up to date" in cli(root, "refresh", "--dry-run")[1]
    (root / "dvc.lock").write_text("")
    assert "`shardmill init .` mends it" in cli(root, "refresh", "--dry-run")[1]

    assert cli(root, "init", ".")[0] == 0

    (root / "dvc.lock").unlink()  # so that DVC looks for both runs
    run(root, "dvc", "repro")
    assert git(root, "status", "--porcelain") == "?? raw/a.csv"


def test_a_new_process_with_a_killed_ones_number_holds_nothing(root):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        held = {"write": {str(root / "data/shards"): {"pid": process.pid, "cmd": "dvc repro"}}}
        (rwlock := root / ".dvc/tmp/rwlock").write_text(json.dumps(held))
        with pytest.raises(Error, match="DVC is at work"):
            take_a_turn(root)

        os.utime(rwlock, (rwlock.stat().st_mtime - 60,) * 2)
        take_a_turn(root)

    assert json.loads(rwlock.read_text())["write"] == {}


def test_gc_after_a_killed_refresh_first_restores_the_locks(root, cli):
    before = records(root)
    as_if_killed(root)
    (root / "sources.lock").write_text("form")

    assert cli(root, "gc", "--yes")[0] == 0
    assert (records(root), litter(root)) == (before, [])


@pytest.mark.slow
def test_what_dvc_repro_built_after_a_killed_refresh_is_not_undone(root):
    write_rows(root / "raw/b.csv", range(200, 20_000))
    with start_refresh(root) as refresh:
        wait_for(lambda: step_of(root) == "reshuffle")
        refresh.kill()
    (root / f".dvc/cache/files/.{'x' * 22}.tmp").touch()

    run(root, "dvc", "repro")
    take_a_turn(root)

    assert (len(texts(root)), litter(root)) == (20_000, [])


def test_a_first_build_that_was_stopped_twice_is_finished_with_another_table(tmp_path, monkeypatch):
    for number, stop in enumerate([(authorship, "write_bytes"), (new_project, "commit_own_files")]):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(*stop, interrupt)
            shardmill.build({"train": (table := pa.table({"n": [number]})), "dev": table}, tmp_path)

    assert shardmill.build(pa.table({"n": [7]}), tmp_path)[0] == {"n": 7}
    assert [path.name for path in (tmp_path / "raw").glob("*.parquet")] == ["train.parquet"]
    assert "params.yaml" in git(tmp_path, "ls-tree", "--name-only", "HEAD")
