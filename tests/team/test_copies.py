"""Two copies of a project whose raw/ is not in Git."""

import random
import shutil

import pytest

from shardmill import Dataset, Error
from shardmill.base.errors import GateError
from shardmill.formats.dvc_files import list_folder, md5_of, object_key
from shardmill.maintenance.pull import CONFLICTS, Pulled, pull
from shardmill.params.parser import load_params
from shardmill.pipeline.steps import run_stage
from shardmill.project import Project
from tests.projects import git, publish, records, run, set_params, tags, texts, write_rows
from tests.team.copies import (
    add_raw_to_dvc,
    catch_up,
    clone,
    fetch,
    hand_in,
    merge,
    raw_files,
    recorded_raw,
    share,
)


def test_a_stale_copy_is_stopped_and_a_pull_overwrites_no_edit(root, cli):
    for number, name in enumerate(["gone", "both", "mine", "cut"], 1):
        write_rows(root / f"raw/{name}.csv", range(1000 * number, 1000 * number + 3))
    hand_in(share(root))
    second = clone(root)
    with pytest.raises(GateError, match=r"not here: raw/a\.csv(?s:.*)`shardmill pull`"):
        publish(second)
    assert cli(second, "pull")[0] == 0
    assert raw_files(second) == raw_files(root)

    write_rows(root / "raw/a.csv", range(199))  # erases a row
    write_rows(root / "raw/both.csv", [11])
    write_rows(root / "raw/deep/new.csv", [12])
    (root / "raw/gone.csv").unlink()
    hand_in(root)
    write_rows(second / "raw/both.csv", [13])
    write_rows(second / "raw/mine.csv", [14])
    write_rows(second / "raw/own.csv", [15])
    mine = {name: raw_files(second)[name] for name in ("both.csv", "mine.csv", "own.csv")}
    fetch(second)
    before = records(second)

    causes = r"here: raw/deep/new.csv\n.*: raw/a.csv\n.*: raw/gone.csv\n.*sides: raw/both.csv\n"
    with pytest.raises(GateError, match=causes):
        publish(second)
    with pytest.raises(GateError, match=causes):  # what `dvc repro` runs
        run_stage("download", Project(second), load_params(Project(second)))
    assert records(second) == before

    assert cli(second, "pull", "--json") == (
        1,
        {
            "added": ["raw/deep/new.csv"],
            "updated": ["raw/a.csv"],
            "removed": ["raw/gone.csv"],
            "conflicts": ["raw/both.csv"],
        },
    )
    assert raw_files(second) == raw_files(root) | mine
    assert (second / CONFLICTS / "raw/both.csv").read_bytes() == raw_files(root)["both.csv"]
    with pytest.raises(GateError, match=r"files are\n  - changed on both sides: raw/both.csv\n"):
        publish(second)
    assert "both.csv" in hand_in(second, accept=True).accepted[0]

    (root / "raw/cut.csv").unlink()  # a deletion that is this copy's own
    fetch(root)
    set_params(root, gates={"allow_stale_sources": True})
    assert publish(root).rows == {"train": 199 + 1 + 1 + 3}


def test_other_content_under_a_pinned_name_in_a_fresh_clone_is_an_edit_with_a_warning(root, caplog):
    hand_in(share(root))
    second = clone(root)
    write_rows(second / "raw/a.csv", range(500, 710))
    assert publish(second).rows == {"train": 210}
    assert "Taking raw/a.csv as edited" in caplog.text
    assert "The pinned rows will be left out" in caplog.text


def test_a_growing_file_is_pulled_from_its_pieces_and_grows_on(root):
    def append(copy, text):
        with (copy / "raw/a.csv").open("a") as log:
            log.write(text)

    set_params(root, sources={"train": [{"url": "raw", "grows": True}]})
    hand_in(share(root))
    for text in ("one more,class 0\n" * 900, "last,class 1\n"):
        append(root, text)
        hand_in(root)
    second = clone(root)
    assert pull(Project(second)).added == ["raw/a.csv"] and raw_files(second) == raw_files(root)
    append(second, "theirs,class 2\nhalf")
    assert hand_in(second).changes.added == ["train/a.csv@1103"]
    fetch(root)
    with pytest.raises(GateError, match=r"another version: raw/a\.csv"):
        publish(root)
    assert pull(Project(root)).updated == ["raw/a.csv"]
    assert raw_files(root)["a.csv"] + b"half" == raw_files(second)["a.csv"]


def test_a_pull_takes_no_damaged_or_missing_bytes(root):
    second = clone(share(root))
    stored = root.parent / "remote" / object_key(md5_of(raw_files(root)["a.csv"]))
    stored.chmod(0o644)
    stored.write_bytes(stored.read_bytes().replace(b"row 7", b"row 8"))
    with pytest.raises(Error, match=r"raw/a\.csv is damaged"):
        pull(Project(second))
    stored.unlink()
    with pytest.raises(Error, match=r"raw/a\.csv is not on this machine"):
        pull(Project(second))
    assert list(raw_files(second)) == [".gitkeep"]


@pytest.mark.slow
def test_an_erased_row_is_gone_from_both_copies_and_the_remote_after_gc(root, cli):
    def copies_of_the_row():
        paths = (path for path in root.parent.rglob("*") if path.is_file())
        return [path for path in paths if b"row 199 " in path.read_bytes()]

    pull(Project(second := clone(share(root))))
    assert not publish(second).published
    write_rows(root / "raw/a.csv", range(199))
    hand_in(root)
    catch_up(second)
    assert not publish(second).published
    assert copies_of_the_row()

    assert cli(second, "gc", "--keep", "1", "--yes")[0] == 0
    assert cli(root, "gc", "--keep", "1", "--remote", "--yes")[0] == 0

    assert copies_of_the_row() == []
    assert len(texts(second)) == 199


@pytest.mark.slow
def test_a_refresh_keeps_raw_dvc_true_and_pushes_it(root):
    (root / "raw/.notes").write_text("not a source")
    add_raw_to_dvc(root)
    write_rows(root / "raw/b.csv", range(200, 210))
    before = (root / "raw.dvc").read_bytes()
    remote = (root.parent / "remote").rename(root.parent / "away")
    (root.parent / "remote").write_text("in the way")
    with pytest.raises(Error):
        publish(root)
    assert (root / "raw.dvc").read_bytes() == before
    (root.parent / "remote").unlink()
    remote.rename(root.parent / "remote")

    hand_in(share(root))

    assert recorded_raw(root) == raw_files(root)
    assert md5_of(list_folder(root / "raw")) in (root / "raw.dvc").read_text()
    assert (root / "raw/b.csv").stat().st_nlink == 1
    assert git(root, "status", "--porcelain") == ""

    with pytest.raises(GateError, match="shardmill pull"):
        publish(second := clone(root))
    pull(Project(second))
    assert raw_files(second) == raw_files(root)
    (second / "raw/.notes").unlink()
    (second / "raw/b.csv").rename(second / "raw/c.csv")
    hand_in(second)
    assert recorded_raw(second) == raw_files(second) | {".notes": b"not a source"}

    catch_up(root)
    added = write_rows(root / "raw/d.csv", [999])
    run(root, "sh", "-ec", "dvc add raw; dvc push raw.dvc; git commit -qam d; git push -q")
    fetch(second)
    with pytest.raises(GateError, match="dvc pull raw"):
        publish(second)
    run(second, "dvc", "pull", "raw")
    assert publish(second).rows == {"train": 211}
    assert added[0] in texts(second)


@pytest.mark.slow
@pytest.mark.parametrize("is_added", [False, True])
def test_merging_two_refreshed_branches_loses_no_file_and_keeps_class_numbers(root, is_added):
    if is_added:
        add_raw_to_dvc(root)
    rows = texts(root)
    write_rows(root / "raw/old.csv", [500])
    hand_in(share(root))
    second = clone(root)
    pull(Project(second))
    git(second, "checkout", "-qb", "trial")
    rows += write_rows(second / "raw/trial.csv", range(300, 305), categories=("ant",))
    (second / "raw/old.csv").unlink()
    rows += write_rows(root / "raw/main.csv", range(400, 405), categories=("zebra",))
    hand_in(root)
    publish(second, push_tag=True)
    classes = list(Dataset(root).classes["category"])

    git(root, "fetch", "-q", "--tags")
    merge(root, "data-v4")
    with pytest.raises(GateError, match="behind a merged branch"):
        publish(root)
    assert pull(Project(root)) == Pulled(["raw/trial.csv"], [], ["raw/old.csv"], [])

    assert hand_in(root).tag == "data-v5"
    assert sorted(texts(root)) == sorted(rows)
    assert list(Dataset(root).classes["category"]) == [*classes, "ant"]
    labels = Dataset(root).to_arrow()["category"].to_pylist()
    assert (labels.count(classes.index("zebra")), labels.count(len(classes))) == (5, 5)
    git(second, "checkout", "-q", "main")
    catch_up(second)
    assert raw_files(second) == raw_files(root)
    assert not is_added or recorded_raw(root) == raw_files(root)


@pytest.mark.slow
def test_two_clones_take_turns_for_twenty_refreshes_without_losing_a_row(root):
    rng, copies = random.Random(0), [share(root), clone(root)]
    files = {"a.csv": list(range(200))}  # what the team means the data to be
    numbers, expected = iter(range(200, 10_000)), {}
    for turn in range(20):
        here = copies[(turn + 1) % 2]
        if turn == 12:  # a runner that starts from nothing
            shutil.rmtree(here)
            clone(root, here.name)
        fetch(here)
        files[new := f"{turn}.csv"] = [next(numbers) for _ in range(rng.randint(1, 5))]
        write_rows(here / "raw" / new, files[new])
        with pytest.raises(GateError, match="shardmill pull"):
            publish(here)
        assert pull(Project(here)).conflicts == []

        name, change = rng.choice(sorted(files.keys() - {new})), rng.choice("+-x")
        if change == "x" and name != "a.csv":
            del files[name]
            (here / "raw" / name).unlink()
        else:
            files[name] = [*files[name][change == "-" :], next(numbers)]
            write_rows(here / "raw" / name, files[name])
        expected[hand_in(here).tag] = sorted(n for rows in files.values() for n in rows)

    assert list(expected) == tags(here)[1:] == [f"data-v{n}" for n in range(2, 22)]
    for tag, rows in expected.items():
        found = texts(root.parent / "origin.git", tag)
        assert sorted(int(text.split()[1]) for text in found) == rows
