import json
import multiprocessing
import os
import pickle
import shutil
import sys
import time

import pyarrow as pa
import pytest

from shardmill.base.errors import Error
from shardmill.formats.dvc_files import md5_of_file
from shardmill.revisions import objects
from shardmill.revisions.dataset import Dataset
from tests.building import build
from tests.projects import git, run, texts
from tests.revisions.files import contents, flip, object_in


def numbers(data):
    return sorted(int(bytes(text).split()[1]) for text in data.to_arrow()["text"].to_pylist())


def test_each_revision_has_its_own_rows_and_classes(published):
    first, latest = Dataset(published / "project", rev="data-v1"), Dataset(published / "project")
    assert (first.tag, len(first), numbers(first)) == ("data-v1", 3000, list(range(3000)))
    assert (latest.tag, len(latest), numbers(latest)) == ("data-v2", 3200, list(range(3200)))
    assert first.classes == {"category": ["even", "odd"]}
    assert latest.classes == {"category": ["even", "odd", "new"]}
    assert {name: c.type for name, c in latest.columns.items()} == {
        "text": "sequence",
        "category": "label",
    }


def test_rows_by_index_and_shards_follow_stored_order(published):
    data = Dataset(published / "project")
    rows = data.to_arrow().to_pylist()
    assert list(data) == rows
    assert [data[i] for i in (3199, 0, -1, 3000)] == [rows[3199], rows[0], rows[-1], rows[3000]]
    in_shards = [pa.ipc.open_file(path).read_all()["text"].to_pylist() for path in data.shards]
    assert [text for shard in in_shards for text in shard] == [row["text"] for row in rows]
    with pytest.raises(Error, match="no row 3200: train has 3,200 rows"):
        data[3200]


def test_every_row_traces_to_its_place_in_its_source(published):
    data = Dataset(published / "project")
    for i in range(0, len(data), 37):
        number, origin = int(bytes(data[i]["text"]).split()[1]), data.trace(i)
        expected = ("a.csv", number) if number < 3000 else ("b.csv", number - 3000)
        assert (origin.source, origin.position) == expected


def test_a_recorded_revision_opens_again_by_digest_commit_or_tag(published):
    root = published / "project"
    record = json.loads(json.dumps(Dataset(root, rev="data-v1").record()))
    for rev in (record["revision"], record["revision"][:12], record["tag"], "HEAD~1"):
        assert Dataset(record["project"], record["split"], rev).record() == record


def test_a_checkout_and_deleted_outs_do_not_disturb_an_open_dataset(project_without_remote):
    root = project_without_remote
    data = Dataset(root)
    git(root, "checkout", "-q", "data-v1")
    shutil.rmtree(root / "data")
    shutil.rmtree(root / ".shardmill")
    assert (data.tag, numbers(data)) == ("data-v2", list(range(3200)))
    assert len(Dataset(root)) == 3000
    assert len(texts(root, "data-v2")) == 3200


def test_only_the_index_entry_of_a_half_new_lock_counts(project):
    lock = (project / "dvc.lock").read_text()
    old = git(project, "show", "data-v1:dvc.lock")
    (project / "dvc.lock").write_text(lock[: lock.index("  index:")] + old[old.index("  index:") :])
    assert numbers(Dataset(project)) == list(range(3000))


def test_a_project_copied_without_dvcs_cache_reads_from_its_workspace(project_without_remote):
    shutil.rmtree(project_without_remote / ".dvc" / "cache")
    assert numbers(Dataset(project_without_remote, rev="data-v1")) == list(range(3000))
    shutil.rmtree(project_without_remote / ".shardmill")
    shutil.rmtree(os.environ["XDG_CACHE_HOME"], ignore_errors=True)
    assert numbers(Dataset(project_without_remote)) == list(range(3200))
    with pytest.raises(Error, match="is missing.*dvc push"):
        Dataset(project_without_remote, rev="data-v1")


def test_a_moved_dvc_cache_is_found(project_without_remote):
    root = project_without_remote
    (root / ".dvc" / "cache").rename(root.parent / "big disk")
    (root / ".dvc" / "config.local").write_text("[cache]\n    dir = ../../big disk\n")
    assert numbers(Dataset(root, rev="data-v1")) == list(range(3000))


def test_a_flipped_byte_in_a_shard_is_refused_by_name(project_without_remote):
    data = Dataset(project_without_remote)
    shard = data.reader.generations[0].shards[0]
    offset = int(data.reader.blocks(0)["offset"][3])
    flip(object_in(project_without_remote / ".dvc" / "cache", shard.md5), offset + 200)
    with pytest.raises(Error, match=f"{shard.path} is corrupt.*verify --repair"):
        data.to_arrow()


def test_a_truncated_shard_is_refused_by_name(project_without_remote):
    data = Dataset(project_without_remote)
    data.shards[1].chmod(0o644)
    os.truncate(data.shards[1], 100)
    with pytest.raises(Error, match="00001.arrow is corrupt.*it has 100 bytes"):
        data.to_arrow()


def test_a_flipped_byte_in_a_shard_is_read_around_when_the_remote_has_it(project, caplog):
    data = Dataset(project)
    flip(data.shards[0], int(data.reader.blocks(0)["offset"][3]) + 200)
    assert numbers(data) == list(range(3200))
    assert "verify --repair" in caplog.text


@pytest.mark.parametrize("damage", [flip, lambda path: os.truncate(path, 100)])
def test_a_shard_that_was_damaged_after_its_check_is_not_handed_out(project_without_remote, damage):
    data = Dataset(project_without_remote)
    data.shards[0].chmod(0o644)
    time.sleep(0.03)  # a check of a file that was only just written is not remembered
    damage(data.shards[0])
    for opened in (data, Dataset(project_without_remote)):
        with pytest.raises(Error, match="00000.arrow is corrupt.*verify --repair"):
            _ = opened.shards


def test_a_damaged_shard_is_handed_out_from_the_remote(project, caplog):
    sound = (path := Dataset(project).shards[0]).read_bytes()
    flip(path)
    assert Dataset(project).shards[0].read_bytes() == sound != path.read_bytes()
    assert "verify --repair" in caplog.text


def test_shards_are_hashed_once_for_all_processes_without_a_write_to_the_project(
    published, tmp_path, monkeypatch
):
    root, before = published / "project", contents(published / "project")
    run(root, sys.executable, "-c", "import shardmill; shardmill.Dataset('.').shards")
    assert contents(root) == before

    hashed = []
    monkeypatch.setattr(objects, "md5_of_file", lambda p: hashed.append(p) or md5_of_file(p))
    assert Dataset(root).shards and not hashed

    (tmp_path / "no cache").touch()
    data = Dataset(root, cache_dir=tmp_path / "no cache")
    assert data.shards == data.shards == hashed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rev": "data-v3"}, "no revision 'data-v3'. Its tags run from data-v1 to data-v2"),
        ({"rev": "data_v1"}, "Did you mean 'data-v1'"),
        ({"rev": "--all"}, "no revision '--all'"),
        ({"rev": 1}, "should be text"),
        ({"split": "trian"}, "Did you mean 'train'"),
        ({"remote": "stoer"}, "Did you mean 'store'"),
        ({"cache_size": "lots"}, "cache_size: 'lots' is not a size"),
    ],
)
def test_a_wrong_argument_is_named(published, arguments, message):
    with pytest.raises(Error, match=message):
        Dataset(published / "project", **arguments)


def test_a_folder_without_a_build_says_how_to_make_one(tmp_path):
    with pytest.raises(Error, match="no complete build.*dvc repro"):
        Dataset(tmp_path)
    with pytest.raises(Error, match="is not a folder"):
        Dataset(tmp_path / "absent")


def test_a_build_without_git_or_dvc_outlives_a_rebuild(tmp_path):
    data = Dataset(build(tmp_path, {"a.parquet": {"x": list(range(500))}}))
    before = pickle.loads(pickle.dumps(data)).to_arrow()
    build(tmp_path, shuffle={"seed": 1})
    assert data.tag is None
    assert data.to_arrow() == before != Dataset(tmp_path).to_arrow()


def test_an_old_generation_takes_the_revisions_columns(tmp_path):
    build(tmp_path, {"a.parquet": {"x": pa.array(range(500), pa.int16())}})
    data = Dataset(build(tmp_path, {"b.parquet": {"x": [2**40], "note": ["new"]}}))
    table = data.to_arrow()
    assert sorted(table["x"].to_pylist()) == [*range(500), 2**40]
    assert table["note"].null_count == 500
    assert data.reader.read_blocks(0, [0], ["note"])[0].schema.names == ["note", "__origin"]


def test_the_byte_tokenizer_gives_the_stored_ids(published):
    data = Dataset(published / "project")
    tokenizer, ids = data.tokenizer("text"), data[0]["text"]
    assert tokenizer.encode(tokenizer.decode(ids)).ids == ids
    assert tokenizer.get_vocab_size() == 256
    with pytest.raises(Error, match="not 'category': one of text"):
        data.tokenizer("category")


def test_a_trained_tokenizer_comes_with_the_revision(tmp_path):
    lines = [f"the quick fox number {n}" for n in range(200)]
    column = {"type": "text", "tokenizer": "bpe", "bpe": {"vocab_size": 280}}
    data = Dataset(build(tmp_path, {"a.parquet": {"text": lines}}, columns={"text": column}))
    assert data.tokenizer().encode(lines[data.trace(7).position]).ids == data[7]["text"]


def test_a_forked_child_and_a_pickled_copy_stream_the_same_rows(clone, store):
    data = Dataset(clone)
    data[0]
    context = multiprocessing.get_context("fork")
    child = context.Process(target=lambda: sys.exit(numbers(data) != list(range(3200))))
    child.start()
    assert numbers(pickle.loads(pickle.dumps(data))) == list(range(3200))
    child.join(60)
    assert child.exitcode == 0


def test_training_code_needs_few_descriptors_and_no_heavy_library(tmp_path):
    build(tmp_path, {"a.parquet": {"x": list(range(3000))}}, shuffle={"shards": 600})
    code = """
import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
from shardmill import Dataset
data = Dataset(".")
print(len(data.shards) > 500, len(data.to_arrow()))
print(*{"torch", "dvc", "prefect", "boto3"} & {*sys.modules})
"""
    assert run(tmp_path, sys.executable, "-c", code).stdout.split() == ["True", "3000"]
