import subprocess

import pytest

import shardmill
from tests.examples.running import accuracies, project_for, run, started


@pytest.fixture(scope="module")
def banking77(shared_data, tmp_path_factory):
    files = {path.name: path.read_bytes() for path in shared_data.glob("banking77/*.csv")}
    return project_for("banking77.yaml", tmp_path_factory.mktemp("banking77"), files)


def test_a_linear_model_learns_banking77(banking77):
    assert accuracies(run("banking77.py", banking77))[-1] > 80


def test_a_transformer_learns_banking77_from_bpe_tokens(banking77):
    assert accuracies(run("transformer.py", banking77, "--epochs=2"))[-1] > 65


def test_an_rnn_learns_spoken_digits_from_stacked_frames(shared_data, tmp_path):
    archive = shared_data / "spoken-digits/recordings.tar.gz"
    project = project_for("spoken_digits.yaml", tmp_path, {archive.name: archive.read_bytes()})

    assert accuracies(run("spoken_digits.py", project))[-1] > 80


@pytest.mark.slow
def test_fashion_mnist_needs_a_shuffle_across_files(fashion_mnist, tmp_path):
    plot = tmp_path / "loss.png"

    output = run("fashion_mnist.py", fashion_mnist, tmp_path / "project", "--plot", plot)

    within_files, across_files = accuracies(output)
    assert within_files < 30
    assert across_files > 77
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_demo_runs_twice_in_an_ignored_folder_of_another_repository(tmp_path):
    def git(*args):
        return subprocess.check_output(["git", *args], cwd=tmp_path, text=True).split()

    git("init", "--quiet")
    (tmp_path / ".gitignore").write_text("/demo/\n")

    outputs = [run("demo.py", "demo", cwd=tmp_path) for _ in range(2)]

    for output in outputs:
        assert "Training on data-v1" in output
        assert accuracies(output)[-1] > 65
    assert git("-C", "demo", "tag") == ["data-v1"]
    assert git("status", "--porcelain") == ["??", ".gitignore"]
    assert len(shardmill.Dataset(tmp_path / "demo", rev="data-v1").classes["category"]) == 8


def test_the_demo_leaves_a_folder_of_other_files_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")

    with started("demo.py", tmp_path) as process:
        assert process.wait(timeout=120) == 2

    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
