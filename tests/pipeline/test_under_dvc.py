"""The stages under plain DVC."""

import hashlib
import sys

import numpy as np
import pytest

from tests.projects import git, make_project, publish, records, run, set_params, texts, write_rows


def test_dvc_repro_gives_the_refreshs_bytes_without_importing_prefect(root):
    expected = records(root)
    run(root, "rm", "-rf", ".shardmill", ".dvc/cache", "dvc.lock", "columns.lock", "data/shards")

    done = run(root, "dvc", "repro", env={"PYTHONPROFILEIMPORTTIME": "1"})

    assert records(root) == expected
    assert "shardmill.shards" in done.stderr
    assert not any(f" {name}\n" in done.stderr for name in ("prefect", "torch", "boto3"))


NOTING_DVC = """
import sys
from dvc.cli import main
from dvc_data.hashfile import hash as hashing

def noting(path, *args, real=hashing.file_md5, **options):
    sys.stderr.write(f"hashed {path}\\n")
    return real(path, *args, **options)

hashing.file_md5 = noting
sys.exit(main(["repro"]))
"""


@pytest.mark.slow
def test_dvc_repro_is_told_the_digests_of_large_downloads_and_shards(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((40_000, 1000)))
    root = make_project(tmp_path / "p", sources={"train": [{"url": "../x.npy"}]}, columns={})

    lines = run(root, sys.executable, "-c", NOTING_DVC).stderr.splitlines()

    hashed = [line for line in lines if "hashed " in line]
    assert any(line.endswith("catalog.json") for line in hashed)
    assert not [line for line in hashed if "/data/" in line and line.endswith((".npy", ".arrow"))]
    cached = [p for p in (root / ".dvc/cache/files/md5").glob("*/*") if p.suffix != ".dir"]
    assert sum(path.stat().st_size for path in cached) > 640e6
    for path in cached:
        assert hashlib.md5(path.read_bytes()).hexdigest() == path.parent.name + path.name


def test_dvc_repro_checksum_fetches_any_file_and_warns_until_it_is_watched(tmp_path):
    (tmp_path / "weights.bin").write_bytes(b"\xff\x00 not rows")
    root = make_project(tmp_path / "p", sources={"train": [{"url": "../weights.bin"}]})

    done = run(root, "dvc", "repro", "checksum")

    [copy] = (root / "data/downloads").rglob("weights.bin")
    assert copy.read_bytes() == b"\xff\x00 not rows"
    assert "will not notice changes in ../weights.bin" in done.stderr
    assert not (root / "data/shards").exists()


@pytest.mark.slow
def test_a_refresh_watches_a_new_local_source(root, tmp_path):
    write_rows(tmp_path / "more/b.csv", range(200, 210))
    set_params(root, sources={"train": [{"url": "raw"}, {"url": str(tmp_path / "more")}]})
    publish(root)
    assert run(root, "dvc", "status", "--json").stdout.strip() == "{}"

    write_rows(tmp_path / "more/c.csv", range(210, 220))
    done = run(root, "dvc", "repro")

    assert "Unwatched" not in done.stderr
    assert len(texts(root)) == 220


@pytest.mark.slow
def test_a_failed_dvc_repro_says_why_and_leaves_the_last_revision_readable(root):
    before = texts(root)
    (root / "raw/b.jsonl").write_text("{broken\n")

    done = run(root, "dvc", "repro", check=False)

    assert done.returncode != 0
    assert "b.jsonl" in done.stderr
    assert "Traceback" not in done.stderr
    assert texts(root) == before


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--temp"]])
def test_an_experiment_with_another_seed_reorders_the_rows(root, flags):
    before = texts(root)

    run(root, "dvc", "exp", "run", *flags, "-S", "shuffle.seed=1", "--name", "other")

    if flags:
        assert texts(root) == before
        run(root, "dvc", "exp", "apply", "other")
    assert texts(root) != before
    assert sorted(texts(root)) == sorted(before)
    assert texts(root, "data-v1") == before
    assert git(root, "diff", "HEAD", "--", "sources.lock", "columns.lock") == ""
