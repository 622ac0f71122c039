import json
import sys
from itertools import pairwise

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import shardmill
from shardmill import Loader
from shardmill.cli.main import main
from shardmill.loading.workers import cores, tuning, workers
from shardmill.loading.workers.tuning import Speed, choose, counts_to_try
from tests.building import build
from tests.loading import sample_transforms as samples

USER_MODULE = """
import shardmill

def spoil(row):
    print("noise on stdout")
    return {**row, "label": row["label"] + 1, "ratio": float("nan")}

def as_pair(batch):
    return {"ids": batch["ids"].bfloat16()}, batch["label"]

def broken(row):
    return row["missing"]

wrong_column = {"ids": shardmill.Image()}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    rows = {"n": range(90), "ids": [[n] * (n % 5 + 1) for n in range(90)], "label": [*"abc"] * 30}
    folder = tmp_path_factory.mktemp("tune")
    (folder / "my_augment.py").write_text(USER_MODULE)
    return build(folder, {"rows.parquet": rows}, columns={"label": {"type": "label"}})


@pytest.fixture(autouse=True)
def short_trials_on_two_cores(project, monkeypatch):
    monkeypatch.setattr(tuning, "_TRIAL_SECONDS", 0.05)
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    monkeypatch.setattr(cores, "usable_cores", lambda: 2)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(project)


@given(st.integers(1, 1024))
def test_counts_run_from_none_to_every_core_in_small_steps(limit):
    counts = counts_to_try(limit)

    assert counts[:5] == list(range(min(limit, 4) + 1))
    assert counts[-1] == limit
    assert all(b <= 1.5 * a for a, b in pairwise(counts[2:]))


@pytest.mark.parametrize(
    ("repeats", "chosen"),
    [
        ([(100, 100, 100), (99, 100, 101), (102, 102, 102)], 0),
        ([(100, 100, 100), (190, 190, 190), (200, 200, 200)], 2),
        ([(100, 100, 100), (190, 190, 190), (185, 200, 215)], 1),
        ([(100, 100, 100), (170, 170, 170), (100, 200, 300)], 2),
        ([(100, 100, 900), (150, 150, 150), (90, 90, 90)], 1),
    ],
)
def test_the_fewest_workers_within_noise_of_the_best_are_chosen(repeats, chosen):
    assert choose([Speed(count, speeds) for count, speeds in enumerate(repeats)]) == chosen


def test_auto_does_not_disturb_the_epoch_even_if_the_transform_works_in_place(project):
    def double(batch):
        batch["ids"] *= 2
        return batch

    def epochs(count):
        how = {"transform": samples.augment, "batch_transform": double, "num_workers": count}
        loader = Loader(shardmill.Dataset(project), batch_size=2, **how)
        return [(batch, loader.state_dict()) for _ in range(2) for batch in loader]

    for (batch, state), (expected, expected_state) in zip(epochs("auto"), epochs(0), strict=True):
        torch.testing.assert_close(batch, expected, rtol=0, atol=0)
        assert state == expected_state


@pytest.mark.parametrize("best", [0, 1, 2])
def test_auto_keeps_only_the_workers_that_it_chose(project, monkeypatch, best):
    monkeypatch.setattr(tuning, "_trial", lambda work, sample, pool, count: 1 + (count == best))
    others = set(psutil.Process().children())
    loader = Loader(shardmill.Dataset(project), batch_size=2, transform=dict, num_workers="auto")
    assert loader.num_workers is None

    assert len(list(loader)) == 45

    assert loader.num_workers == len(set(psutil.Process().children()) - others) == best


@pytest.mark.slow
def test_auto_finds_that_a_transform_which_waits_gains_from_workers(project, monkeypatch):
    monkeypatch.setattr(tuning, "_TRIAL_SECONDS", 0.3)
    how = {"batch_transform": samples.wait_a_while, "num_workers": "auto"}
    loader = Loader(shardmill.Dataset(project), batch_size=9, **how)

    next(iter(loader))

    assert loader.num_workers == 2


def test_the_command_probes_a_batch_and_prints_a_table(capsys):
    assert main(["tune", "--transform", "my_augment:spoil", "--batch-size", "90"]) == 0

    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "ids int64 [90, 5] 0..89" in lines
    assert "label int64 [90] 1..3 warning: labels should lie in 0..2" in lines
    assert "ratio float64 [90] warning: 90 values are NaN or infinite" in lines
    table = lines[lines.index("workers start-up rows/s spread") + 1 :]
    assert [line.split()[0] for line in table if line] == ["0", "1", "2", "Use"]


def test_the_command_gives_json(capsys):
    flags = ["--transform=my_augment:spoil", "--batch-transform=my_augment:as_pair"]

    assert main(["tune", *flags, "--max-tokens=20", "--json"]) == 0

    facts = json.loads(capsys.readouterr().out)
    assert [(m["key"], m["type"]) for m in facts["batch"]] == [
        ("[0].ids", "bfloat16"),
        ("[1]", "int64"),
    ]
    assert [count["num_workers"] for count in facts["counts"]] == [0, 1, 2]
    assert all(c["rows_per_second"] > 0 and c["startup_seconds"] > 0 for c in facts["counts"])
    assert facts["num_workers"] in (0, 1, 2)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--transform=my_augment:broken", "rows.parquet"),
        ("--transform=my_augment:absent", "cannot be imported: AttributeError"),
        ("--transform=absent:flip", "No module named 'absent'"),
        ("--transform=my_augment.py", "write augment:flip"),
        ("--decode=my_augment:wrong_column", "'ids' is sequence"),
        ("--batch-size=0", "batch_size"),
        ("--split=trian", "train"),
    ],
)
def test_the_command_explains_mistakes(capsys, flag, message):
    assert main(["tune", flag]) == 1

    assert message in capsys.readouterr().err
