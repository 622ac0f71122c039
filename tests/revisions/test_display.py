import json
import sys

import pytest

from shardmill import Dataset, Error
from tests.building import build
from tests.projects import git, run
from tests.report.hostile import LABELS
from tests.report.test_page import Parsed

TEXTS = [*LABELS, "from $5 to $6"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    files = {"a.parquet": {"text": TEXTS, "<b>kind": TEXTS[::-1], "n": range(len(TEXTS))}}
    columns = {"text": {"type": "text", "tokenizer": "bytes"}, "<b>kind": {"type": "label"}}
    sources = {split: [{"url": "raw"}] for split in ("dev", "train")}
    return Dataset(build(tmp_path_factory.mktemp("shown"), files, columns=columns, sources=sources))


@pytest.mark.parametrize("part", [slice(2), slice(-2, 99), slice(None, None, -2), slice(3, 1)])
def test_a_slice_is_a_list_of_rows(data, part):
    assert data[part] == data.to_arrow().to_pylist()[part]


def test_a_slice_of_other_than_integers_is_refused(data):
    with pytest.raises(Error, match="A slice takes integers"):
        data["a":]


def test_a_dataset_says_what_it_holds(data):
    assert data.splits == ["train", "dev"]
    assert "6 rows of text (sequence uint8), <b>kind (label), n (number int64)" in repr(data)
    assert repr(data.columns["text"]) == "Column('sequence uint8', tokenizer='bytes')"


def test_a_notebook_shows_decoded_rows_with_their_text_kept_as_text(data, tmp_path):
    (tmp_path / "cell.html").write_text(data._repr_html_())
    page = Parsed(tmp_path / "cell.html")
    assert [page.texts.count(text) for text in TEXTS] == [2] * len(TEXTS)
    assert not {"script", "img", "b"} & {tag for tag, _ in page.tags}
    assert "mathjax_ignore" in page.tags[0][1]["class"]


@pytest.mark.parametrize(
    ("url", "recorded"),
    [
        ("https://me:hunter2@git.invalid/a.git", "https://git.invalid/a.git"),
        ("ssh://git@git.invalid:2222/a.git", "ssh://git@git.invalid:2222/a.git"),
        ("git@git.invalid:team/a.git", "git@git.invalid:team/a.git"),
    ],
)
def test_a_record_has_the_git_url_and_subfolder_without_secrets(tmp_path, url, recorded):
    data = Dataset(build(tmp_path / "sets/news", {"a.csv": "x\n1\n"}))
    assert data.record()["git_url"] is None
    git(tmp_path, "init")
    git(tmp_path, "remote", "add", "origin", url)
    assert data.record()["git_url"] == f"{recorded}#sets/news"


def test_a_record_opens_again_by_its_git_url(root, tmp_path):
    git(tmp_path, "clone", root, "elsewhere")
    record = Dataset(tmp_path / "elsewhere", remote=str(root / ".dvc/cache")).record()
    again = Dataset(record["git_url"], record["split"], record["revision"])
    assert again.record() == {**record, "project": record["git_url"]}


@pytest.mark.slow
def test_a_record_made_in_a_temporary_experiment_opens_once_that_is_gone(root, tmp_path):
    kept = tmp_path / "record.json"
    code = f"import json, shardmill as s; json.dump(s.Dataset('.').record(), open('{kept}', 'w'))"
    run(
        root,
        "dvc",
        "stage",
        "add",
        "-n",
        "train",
        "-d",
        "data/index",
        f'{sys.executable} -c "{code}"',
    )
    run(root, "dvc", "exp", "run", "--temp", "-S", "shuffle.seed=5")

    record = json.loads(kept.read_text())
    assert record["project"] == str(root)
    again = Dataset(record["project"], record["split"], record["revision"])
    assert again.revision == record["revision"] != Dataset(root).revision
