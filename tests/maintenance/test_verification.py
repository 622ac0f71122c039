import shutil

import pytest

from shardmill.formats.dvc_files import md5_of_file, read_addresses
from shardmill.revisions.dataset import Dataset
from tests.building import build
from tests.projects import git, others_turn, run, texts
from tests.revisions.files import contents, flip, object_in

SHARD = "data/shards/train/0/00001.arrow"
DOWNLOAD = "data/downloads/train/a.csv"


def data_of(root):
    names = ("data", ".dvc/cache/files", ".shardmill/built", ".shardmill/indexed")
    return [contents(root / name) for name in (*names, ".shardmill/store/files")]


def problems(verdict):
    return [(found["file"], found["state"], found["repaired"]) for found in verdict["problems"]]


def test_a_sound_project_passes_here_and_on_the_remote(project, cli):
    for arguments in ((), ("--all",), ("--remote", "data-v1")):
        status, text = cli(project, "verify", *arguments)
        assert (status, "all are sound" in text) == (0, True)


@pytest.mark.parametrize("name", [SHARD, DOWNLOAD, "data/index/manifest.json"])
def test_a_flipped_byte_is_named_then_mended_in_every_hard_link(project, cli, name):
    before, links = data_of(project), (project / name).stat().st_nlink
    flip(project / name)
    status, verdict = cli(project, "verify", "--json")
    assert (status, problems(verdict)) == (1, [(name, "corrupt", False)])
    assert data_of(project) != before

    status, verdict = cli(project, "verify", "--repair", "--json")
    assert (status, problems(verdict)) == (0, [(name, "corrupt", True)])
    assert (data_of(project), (project / name).stat().st_nlink) == (before, links)


def test_every_file_damaged_at_once_is_mended_from_the_remote(project, cli):
    before = data_of(project)
    for path in (project / ".dvc" / "cache").glob("files/md5/*/*"):
        if (project.parent / "remote" / path.relative_to(project / ".dvc" / "cache")).exists():
            flip(path)
    assert cli(project, "verify", "--all", "--repair")[0] == 0
    assert data_of(project) == before
    assert "up to date" in run(project, "dvc", "status").stdout


def test_a_download_is_mended_from_the_users_file_without_linking_it(project_without_remote, cli):
    root = project_without_remote
    flip(root / DOWNLOAD)
    assert cli(root, "verify", "--repair")[0] == 0
    assert (root / DOWNLOAD).read_bytes() == (root / "raw" / "a.csv").read_bytes()
    assert (root / "raw" / "a.csv").stat().st_nlink == 1


def test_store_files_that_are_copies_and_not_links_are_checked_too(project_without_remote, cli):
    root = project_without_remote
    before = data_of(root)
    shutil.copytree(root / ".shardmill", root / "copied")
    shutil.rmtree(root / ".shardmill")
    (root / "copied").rename(root / ".shardmill")
    for name in (SHARD, DOWNLOAD):
        flip(object_in(root / ".shardmill/store", md5_of_file(root / name)))
    status, verdict = cli(root, "verify", "--repair", "--json")
    assert (status, len(verdict["problems"]), data_of(root)) == (0, 2, before)


def test_a_lost_dvc_cache_is_refilled_from_the_workspace(project_without_remote, cli):
    root = project_without_remote
    shutil.rmtree(root / ".dvc" / "cache")
    assert {state for _, state, _ in problems(cli(root, "verify", "--json")[1])} == {"missing"}
    assert cli(root, "verify", "--repair")[0] == 0
    shutil.rmtree(root / "data")
    assert len(texts(root)) == 3200


@pytest.mark.slow
@pytest.mark.parametrize("name", [SHARD, "data/index/manifest.json"])
def test_with_no_good_copy_a_rebuild_gives_the_same_bytes(project_without_remote, cli, name):
    root = project_without_remote
    before, lock = contents(root / "data"), (root / "dvc.lock").read_bytes()
    flip(root / name)
    status, text = cli(root, "verify", "--repair")
    assert (status, "dvc repro" in text) == (1, True)
    assert len(list(root.glob(".shardmill/damaged/*"))) == 1
    run(root, "dvc", "repro")
    assert (contents(root / "data"), (root / "dvc.lock").read_bytes()) == (before, lock)
    assert cli(root, "verify", "--all")[0] == 0


def test_a_workspace_left_by_git_checkout_is_not_damage(project, cli):
    git(project, "checkout", "-q", "data-v1")
    assert cli(project, "verify")[0] == 0


def test_a_build_without_dvc_is_checked_against_its_manifest(tmp_path, cli):
    root = build(tmp_path, {"a.parquet": {"x": list(range(100))}})
    shard = Dataset(root).shards[0]
    shard.unlink()
    assert cli(root, "verify")[0] == 1
    assert cli(root, "verify", "--repair")[0] == 0
    flip(shard)
    assert problems(cli(root, "verify", "--json")[1])[0][1] == "corrupt"


def test_the_remote_is_mended_from_a_project_but_not_from_an_empty_clone(project, clone, cli):
    remote = project.parent / "remote"
    before, manifest = contents(remote), Dataset(project).reader.manifest
    flip(object_in(remote, manifest.splits["train"].shards[1].md5))
    listing = read_addresses((project / "dvc.lock").read_bytes(), "dvc.lock")["data/downloads"]
    object_in(remote, listing).unlink()
    expected = [(SHARD, "corrupt"), ("data/downloads", "missing")]
    for root, repaired in ((clone, False), (project, True)):
        status, verdict = cli(root, "verify", "--remote", "--repair", "--json")
        assert (status, problems(verdict)) == (not repaired, [(*p, repaired) for p in expected])
    assert contents(remote) == before


@pytest.mark.slow
def test_an_s3_remote_is_filled_verified_streamed_and_cleaned(project, clone, s3, cli):
    client, bucket = s3
    for root in (project, clone):
        (root / ".dvc" / "config.local").write_text(
            f"['remote \"store\"']\nurl = s3://{bucket}/a\n"
        )
    assert cli(project, "verify", "--all", "--remote", "--repair")[0] == 0
    md5 = Dataset(project).reader.generations[0].shards[1].md5
    client.put_object(Bucket=bucket, Key=f"a/files/md5/{md5[:2]}/{md5[2:]}", Body=b"")
    verdict = cli(project, "verify", "--remote", "--repair", "--json")[1]
    assert problems(verdict) == [(SHARD, "corrupt", True)]

    assert cli(project, "gc", "--keep", "1", "--remote", "--yes")[0] == 0
    assert texts(clone) == texts(project)
    assert cli(clone, "verify", "--remote", "data-v1")[0] == 1


def test_an_unreachable_remote_is_not_taken_for_a_lost_copy(project, cli, no_waiting, store):
    shutil.copy(project.parent / "clone" / ".dvc" / "config.local", project / ".dvc")
    store.fault = lambda request: "busy"
    flip(project / SHARD)
    status, text = cli(project, "verify", "--repair")
    assert (status, "503" in text, (project / SHARD).exists()) == (1, True, True)


def test_repair_waits_its_turn_with_a_refresh(project, cli):
    with others_turn(project):
        assert "is writing to" in cli(project, "verify", "--repair")[1]
        assert cli(project, "verify")[0] == 0
