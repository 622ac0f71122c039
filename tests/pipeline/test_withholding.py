"""The sources of a dropped column stay off the DVC remote. The oracle is a search of its bytes."""

import shutil

import pytest
import yaml

import shardmill
from shardmill.base.errors import Error
from shardmill.maintenance.pull import pull
from shardmill.params.parser import load_params
from shardmill.pipeline.withholding import withhold_sources
from shardmill.project import Project
from shardmill.scaffold.new_project import init
from tests.projects import git, make_project, publish, run, set_params, tags, texts
from tests.team.copies import add_raw_to_dvc, clone, raw_files, share

DROP = {"email": {"drop": True}}
KEY = "gates.allow_pushing_dropped"


def write_people(path, numbers):
    path.write_text("email,text\n" + "".join(f"u{n}@private.example,t{n}\n" for n in numbers))


def people(folder, columns=DROP, **sections):
    root = make_project(folder / "first", remote=folder / "remote", columns=columns, **sections)
    write_people(root / "raw" / "a.csv", range(50))
    return root


def exposed(root):
    paths = (path for path in (root.parent / "remote").rglob("*") if path.is_file())
    return [path for path in paths if b"@private.example" in path.read_bytes()]


def stop_dropping(root):
    params = yaml.safe_load((root / "params.yaml").read_text())
    (root / "params.yaml").write_text(yaml.safe_dump(params | {"columns": {}}))


def mark(root):
    withhold_sources(Project(root), load_params(Project(root)))


def unpushed(root):
    """The outs that DVC itself reads as not to be pushed."""
    from dvc.repo import Repo

    with Repo(str(root)) as repo:
        outs = [out.fs_path for out in repo.index.outs if not out.can_push]
    return {path.removeprefix(f"{root}/") for path in outs}


@pytest.mark.slow
def test_no_push_or_repair_sends_them_until_the_key_is_set(tmp_path, cli):
    root = people(tmp_path)
    unmarked = (root / "dvc.yaml").read_text()
    add_raw_to_dvc(root)
    publish(root)
    run(root, "dvc", "push", "--all-tags", "--run-cache")
    status, said = cli(root, "verify", "--all", "--remote", "--repair")
    assert (status, KEY in said, exposed(root)) == (0, True, [])

    lock = (root / "dvc.lock").read_bytes()
    set_params(root, gates={"allow_pushing_dropped": True})
    assert (publish(root).stages, tags(root)) == ({}, ["data-v1"])
    assert [path.read_bytes() for path in exposed(root)] == [raw_files(root)["a.csv"]]
    assert (root / "dvc.yaml").read_text() == unmarked
    assert ((root / "dvc.lock").read_bytes(), unpushed(root)) == (lock, set())


def test_a_clone_trains_and_is_told_the_key_wherever_it_needs_the_sources(tmp_path, cli):
    first = people(tmp_path)
    publish(first)
    second = clone(share(first))
    assert sorted(texts(second)) == sorted(f"t{n}" for n in range(50))
    run(second, "dvc", "pull", "checksum", "reshuffle", "index")
    assert cli(second, "verify")[0] == 0

    write_people(second / "raw" / "b.csv", range(50, 550))  # which hides the loss from the gates
    with pytest.raises(Error, match=KEY):
        pull(Project(second))
    for request in ({}, {"remote_only": True}):
        with pytest.raises(Error, match=KEY):
            publish(second, **request)
    assert list((second / "data" / "shards").rglob("*.arrow"))

    shutil.copy(first / "raw" / "a.csv", second / "raw")
    assert (publish(second).rows, exposed(second)) == ({"train": 550}, [])


def test_a_push_after_build_leaves_them_out(tmp_path):
    write_people(tmp_path / "a.csv", range(50))
    shardmill.build(tmp_path / "a.csv", root := tmp_path / "first", columns=DROP)
    run(root, "dvc", "remote", "add", "-d", "store", tmp_path / "remote")
    run(root, "dvc", "push")
    assert any((tmp_path / "remote").rglob("*.dir"))
    assert exposed(root) == []

    shardmill.build(tmp_path / "a.csv", root)
    assert unpushed(root) == set()


@pytest.mark.slow
def test_dvc_alone_leaves_them_out_after_an_edit_of_params(tmp_path):
    root = people(tmp_path, columns={})
    git(root, "commit", "-qam", "Add a remote")
    share(root)
    run(root, "dvc", "exp", "run", "--temp", "-n", "trial", "-S", "+columns.email.drop=true")
    run(root, "dvc", "exp", "push", "origin", "trial")
    assert any((tmp_path / "remote").rglob("*.dir"))
    assert exposed(root) == []

    run(root, "dvc", "repro")
    set_params(root, columns=DROP)
    run(root, "dvc", "repro")
    run(root, "dvc", "push", "--run-cache")
    assert exposed(root) == []


@pytest.mark.parametrize("is_added", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_what_was_pushed_before_the_drop_is_reported_and_erased(tmp_path, cli, caplog, is_added):
    root = people(tmp_path, columns={})
    if is_added:
        add_raw_to_dvc(root)
    publish(root)
    set_params(root, columns=DROP)
    publish(root, accept=True)
    assert "gc --keep 1 --remote --yes" in caplog.text
    assert exposed(root)

    assert cli(root, "gc", "--keep", "1", "--remote", "--yes")[0] == 0
    assert exposed(root) == []
    assert [cli(root, "verify", *where)[0] for where in ((), ("--remote",))] == [0, 0]
    caplog.clear()
    publish(root)
    assert ("still has" in caplog.text, exposed(root)) == (False, [])


@pytest.mark.parametrize("remote_only", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_builds_sources_stay_withheld_after_params_cease_to_drop(tmp_path, cli, remote_only):
    root = people(tmp_path)
    publish(root)
    stop_dropping(root)
    (root / "raw" / "a.csv").write_text("text\n" + "".join(f"t{n}\n" for n in range(50)))
    init(root)
    assert unpushed(root) == {"data/downloads"}

    publish(root, remote_only=remote_only)
    assert unpushed(root) == set()
    assert (cli(root, "verify", "--all", "--remote", "--repair")[0], exposed(root)) == (0, [])


def test_every_out_that_holds_a_source_is_marked_and_no_other(tmp_path):
    sources = ["raw/*.csv", "made/**/*.csv", "../common/people"]
    git(tmp_path, "init", "-q")
    run(tmp_path, "dvc", "init", "-q")
    entries = [{"url": url} for url in sources]
    root = make_project(tmp_path / "first", columns=DROP, sources={"train": entries})
    added = ["first/raw/a.csv", "first/raw/model.bin", "first/made/notes.txt", "common"]
    for name in added:
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.touch()
        out = {"path": path.name, "md5": "0123456789abcdef" * 2, "hash": "md5"}
        (tmp_path / f"{name}.dvc").write_text(yaml.safe_dump({"outs": [out]}))
    with (tmp_path / "dvc.yaml").open("w") as file:
        file.write(
            "stages:\n"
            "  export:  # mine\n"
            "    foreach: [x]\n"
            "    do:\n"
            "      cmd: export\n"
            "      wdir: first\n"
            "      outs:\n"
            "        - made/${item}\n"
            "        - log-${item}.txt\n"
            "        - raw/private.csv:\n"
            "            push: false\n"
        )
    files = [*tmp_path.rglob("?*.dvc"), *tmp_path.rglob("dvc.yaml")]
    before, users_own = [path.read_text() for path in files], {"first/raw/private.csv"}

    mark(root)
    ours = {"first/data/downloads", "first/raw/a.csv", "first/made/x", "common"}
    assert unpushed(tmp_path) == ours | users_own

    mark(init(tmp_path / "other").project.root)  # which drops nothing, and must undo nothing
    assert unpushed(tmp_path) == ours | users_own

    stop_dropping(root)
    mark(root)
    assert [path.read_text() for path in files] == before


@pytest.mark.parametrize("key", ["store", "cluster.exchange"])
def test_a_working_place_on_the_remote_is_refused(tmp_path, key):
    place = str(tmp_path / "remote" / "scratch")
    cluster = {"address": "tcp://127.0.0.1:1", "exchange": place}
    root = people(tmp_path, runtime={"store": place} if key == "store" else {"cluster": cluster})
    with pytest.raises(Error, match=f"runtime.{key} gets copies.*{KEY}"):
        mark(root)
    set_params(root, runtime={"store": str(tmp_path / "remote-scratch"), "cluster": None})
    mark(root)
