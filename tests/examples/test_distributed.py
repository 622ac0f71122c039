import random
import re
import runpy

import pytest

import shardmill
from tests.building import build
from tests.examples.running import EXAMPLES, accuracies, project_for, run, started

TRAIN_ROWS = 2561  # one more than ten steps of 128 rows on two ranks
TOPICS = ["card", "loan", "transfer", "balance", "refund"]


def made_up_queries(count):
    rng = random.Random(count)
    lines = ["text,category"]
    for _ in range(count):
        topic = rng.choice(TOPICS)
        words = rng.choices(["my", "the", "please", "where", "is", "why"], k=rng.randint(2, 80))
        words.insert(rng.randrange(len(words)), topic)
        lines.append(f"{' '.join(words)},{topic}")
    return "\n".join(lines) + "\n"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    files = {"train.csv": made_up_queries(TRAIN_ROWS), "test.csv": made_up_queries(201)}
    return project_for("banking77.yaml", tmp_path_factory.mktemp("queries"), files)


@pytest.mark.slow
def test_ddp_killed_on_two_processes_resumes_on_three(project, tmp_path):
    arguments = ("ddp.py", project, tmp_path / "checkpoint.pt", "--epochs=4")
    with started(*arguments, processes=2) as process:
        assert process.stdout.readline().startswith("saved after")

    output = run(*arguments, processes=3)

    [rows] = re.findall(r"resumed after (\d+) rows on 3 processes", output)
    assert 0 < int(rows) < 4 * TRAIN_ROWS
    assert "each row was seen 4 to 4 times" in output
    assert accuracies(output)[-1] > 90


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "processes"), [("with_lightning.py", None), ("with_accelerate.py", 2)]
)
def test_a_framework_does_not_divide_the_data_again(project, tmp_path, script, processes):
    output = run(script, project, processes=processes, cwd=tmp_path)

    assert re.findall(r"epoch (\d): each row was seen 1 to 1 times", output) == ["1", "2"]
    assert 80 < accuracies(output)[-1] <= 100  # guessing gives 20


def test_the_shared_model_trains_on_a_rank_with_no_rows(tmp_path):
    files = {"a.csv": made_up_queries(1)}
    columns = {"text": {"type": "text", "tokenizer": "bytes"}}
    data = shardmill.Dataset(build(tmp_path, files, columns=columns))
    model = runpy.run_path(EXAMPLES / "common.py")["BagOfNgrams"](classes=2)

    batches = [b for r in (0, 1) for b in shardmill.Loader(data, 4, rank=r, world_size=2)]
    empty = min(batches, key=lambda batch: len(batch["text"]))
    model(empty).sum().backward()

    assert not model.scores.weight.grad.any()
