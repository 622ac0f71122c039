"""Steps run in this process and recorded in DVC. These pin the private parts of DVC that we use."""

import errno
import json
import os
import subprocess
import sys

import pytest
import yaml
from dvc_data.hashfile import hash as dvc_hashing

from shardmill import Error
from shardmill.formats.corrections import CORRECTIONS
from shardmill.params.parser import load_params
from shardmill.pipeline import steps
from shardmill.pipeline.outs import hashed_files
from shardmill.pipeline.reproduce import reproduce, stages_to_run
from shardmill.project import STAGES, Project
from shardmill.storage.folder import FolderStorage
from tests.projects import make_project, publish, records, run, set_params, texts, write_rows


def reproduce_all(root):
    """The stages that ran."""
    project = Project(root)
    return [name for name in STAGES if reproduce(name, project, load_params(project)).work]


def edit_stage(root, name, **keys):
    graph = yaml.safe_load((root / "dvc.yaml").read_text())
    graph["stages"][name].update(keys)
    (root / "dvc.yaml").write_text(yaml.safe_dump(graph, sort_keys=False))


def cached(root):
    folder = root / ".dvc/cache/files"
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("cache_type", ["hardlink", pytest.param("copy", marks=pytest.mark.slow)])
def test_the_lock_and_the_cache_equal_those_of_dvc_repro_byte_for_byte(tmp_path, cache_type):
    ours = make_project(tmp_path / "ours", rows=500, shuffle={"shards": 3})
    (ours / ".dvc/config.local").write_text(f"[cache]\ntype = {cache_type}\n")
    # Names that sort differently as paths and as text, and a file that is there twice.
    for number, name in enumerate(["a/é.csv", "a b.csv", "a-z/Z.csv", "twin.csv", "a/twin.csv"]):
        write_rows(ours / "raw" / name, range(min(number, 3) * 10 + 500, min(number, 3) * 10 + 510))
    (ours / "raw/twin.csv").chmod(0o755)
    (ours / "notes.txt").write_text("a dependency of the user's own")
    edit_stage(ours, "index", deps=["data/shards", "notes.txt"])
    run(tmp_path, "cp", "-a", "ours", "theirs")

    assert reproduce_all(ours) == list(STAGES)
    run(tmp_path / "theirs", "dvc", "repro")

    assert (ours / "dvc.lock").read_bytes() == (tmp_path / "theirs/dvc.lock").read_bytes()
    assert records(ours) == records(tmp_path / "theirs")
    # DVC's record of a run, which a refresh does not write, keeps a copy of the metrics.
    metrics = (ours / "data/metrics.json").read_bytes()
    assert cached(ours) == {k: v for k, v in cached(tmp_path / "theirs").items() if v != metrics}
    is_linked = (ours / "data/downloads/train/a.csv").stat().st_nlink > 1
    assert is_linked == (cache_type == "hardlink")
    assert reproduce_all(ours) == []


def test_dvc_hashes_neither_sources_nor_downloads_nor_shards(root, monkeypatch):
    hashed, file_md5 = [], dvc_hashing.file_md5

    def noting(path, *args, **options):
        hashed.append(path)
        return file_md5(path, *args, **options)

    write_rows(root / "raw/b.csv", range(200, 300))
    monkeypatch.setattr(dvc_hashing, "file_md5", noting)

    assert publish(root).published

    assert any(path.endswith("sources.lock") for path in hashed)
    new = [path for path in hashed if path.endswith("b.csv") or "/train/1/" in path]
    assert new == []


def test_a_source_edited_after_it_was_read_is_not_recorded_as_what_was_read(root, monkeypatch):
    def addresses_and_edit(*args):
        addresses = hashed_files(*args)
        write_rows(root / "raw/a.csv", range(1000, 1200))
        return addresses

    monkeypatch.setattr("shardmill.pipeline.recording.hashed_files", addresses_and_edit)
    reproduce("download", Project(root), load_params(Project(root)), force=True)
    lock = (root / "dvc.lock").read_text()
    run(root, "git", "checkout", "dvc.lock")

    assert lock != (root / "dvc.lock").read_text()
    assert publish(root).changes.changed == ["train/a.csv"]


@pytest.mark.slow
def test_other_dvc_commands_are_kept_off_a_running_steps_files(root, monkeypatch):
    def index_and_meddle(*args):
        meddled.append(run(root, "dvc", "repro", "--single-item", "--force", "index", check=False))
        return steps.index(*args)

    meddled = []
    monkeypatch.setitem(steps.STEPS, "index", index_and_meddle)
    reproduce("index", Project(root), load_params(Project(root)), force=True)

    assert "is busy" in meddled[0].stderr
    assert all(done.returncode for done in meddled)  # the step is run again, under DVC's own lock


def test_a_graph_that_was_valid_is_checked_again_once_it_is_edited(root):
    assert reproduce_all(root) == []
    edit_stage(root, "index", outputs=["x"])

    for _ in range(2):
        with pytest.raises(Error, match=r"dvc\.yaml.* validation failed"):
            reproduce_all(root)


def test_a_missing_section_of_params_is_found_before_the_work(root, monkeypatch):
    params = yaml.safe_load((root / "params.yaml").read_text())
    del params["index"]
    (root / "params.yaml").write_text(yaml.safe_dump(params))
    monkeypatch.setitem(steps.STEPS, "index", None)

    with pytest.raises(Error, match=r"'index' are missing.*shardmill init"):
        reproduce_all(root)


def test_a_corrected_reader_reruns_the_reshuffle_once_though_dvc_sees_no_change(root, monkeypatch):
    monkeypatch.setitem(CORRECTIONS, "csv", CORRECTIONS["csv"] + 1)

    assert stages_to_run(Project(root), load_params(Project(root))) == ("reshuffle", "index")
    assert [reproduce_all(root), reproduce_all(root)] == [["reshuffle"], []]


def test_a_frozen_download_looks_at_no_source_while_later_stages_run(root, caplog):
    edit_stage(root, "download", frozen=True)
    write_rows(root / "raw/b.csv", range(200, 210))
    set_params(root, shuffle={"seed": 1})
    assert stages_to_run(Project(root), load_params(Project(root)), sources_moved=True) == (
        "reshuffle",
        "index",
    )

    outcome = publish(root)

    assert (list(outcome.stages), outcome.rows) == (["reshuffle", "index"], {"train": 200})
    assert "download stage is frozen" in caplog.text
    edit_stage(root, "download", frozen=False)
    assert publish(root).rows == {"train": 210}


def test_a_frozen_reshuffle_keeps_the_revision(root):
    edit_stage(root, "reshuffle", frozen=True)
    set_params(root, shuffle={"seed": 1})

    assert not publish(root).published


def test_a_wrapped_command_is_run_by_dvc_and_prints_nothing_into_our_output(root, capfd):
    before = texts(root)
    edit_stage(root, "reshuffle", cmd="echo wrapped && shardmill stage reshuffle")
    set_params(root, shuffle={"seed": 1})
    capfd.readouterr()

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHELL", "/bin/false")
        outcome = publish(root)

    assert outcome.to_json()["stages"]["reshuffle"].startswith("wrapped\ntrain: 200 rows")
    assert capfd.readouterr().out == ""
    assert texts(root) != before
    assert stages_to_run(Project(root), load_params(Project(root))) == ()


@pytest.mark.parametrize(
    ("ending", "message"), [("exit 3", "ended with status 3"), ("kill -9 $$", "runtime.memory")]
)
def test_a_wrapped_command_that_fails_leaves_the_last_revision(root, ending, message):
    before = records(root)
    edit_stage(root, "index", cmd=f"{ending}; shardmill stage index")

    with pytest.raises(Error, match=message):
        publish(root)

    assert records(root) == before


@pytest.mark.slow
def test_a_stage_with_an_out_of_the_users_is_left_to_dvc(root):
    edit_stage(root, "checksum", outs=["data/verified.json", "made-elsewhere.txt"])

    with pytest.raises(Error, match=r"made-elsewhere\.txt.* does not exist"):
        publish(root)


def test_a_step_that_is_refused_memory_says_what_to_lower(root, monkeypatch):
    monkeypatch.setitem(steps.STEPS, "index", lambda *args: bytearray(2**62))
    set_params(root, index={"buckets": 3})

    with pytest.raises(Error, match=r"lower runtime\.memory"):
        reproduce_all(root)


@pytest.mark.slow
def test_the_steps_are_recorded_without_prefect_and_dvc_finds_them_current(tmp_path):
    root = make_project(tmp_path)
    code = (
        "import pathlib, sys, tests.pipeline.test_reproduce as t;"
        f"t.reproduce_all(pathlib.Path({str(root)!r})); sys.exit('prefect' in sys.modules)"
    )

    subprocess.run(
        [sys.executable, "-c", code], cwd=os.path.dirname(__file__) + "/../..", check=True
    )

    assert json.loads(run(root, "dvc", "status", "--json").stdout) == {}


def test_an_out_that_the_cache_cannot_take_is_never_recorded(root, monkeypatch):
    def full_disk(storage, key, source):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_rows(root / "raw/b.csv", range(200, 260))
    project, before = Project(root), (root / "dvc.lock").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(FolderStorage, "write", full_disk)
        reproduce("download", project, load_params(project))

    assert (root / "dvc.lock").read_bytes() == before
    publish(root)
    assert len(texts(root, "data-v2")) == 260
