import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from shardmill import Error
from shardmill.cli.main import main
from shardmill.params.parser import load_params
from shardmill.params.sections import Params
from shardmill.pipeline.graph import watch_local_files
from shardmill.pipeline.user_yaml import UserYaml
from shardmill.project import STAGES, Project
from shardmill.scaffold.new_params import completed_params
from shardmill.scaffold.new_project import init
from tests.projects import git, set_params, write_rows

USERS_STAGES = """\
# my pipeline
stages:
  train:
    cmd: python train.py   # slow
    params:
    - train.lr
"""
USERS_PARAMS = "train:\n  lr: 1.0e-3   # found by a sweep\n"


def deps(root, stage):
    return yaml.safe_load((root / "dvc.yaml").read_text())["stages"][stage]["deps"]


def urls(root):
    return [entry.url for entry in load_params(Project(root)).sources["train"]]


def snapshot(root):
    return {p: p.read_bytes() for p in root.rglob("*") if p.is_file() and ".git" not in p.parts}


@pytest.fixture
def repository(tmp_path):
    git(tmp_path, "init", "-q")
    (tmp_path / "dvc.yaml").write_text(USERS_STAGES)
    (tmp_path / "params.yaml").write_text(USERS_PARAMS)
    (tmp_path / ".gitignore").write_text("/scratch/\n")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-qm", "Mine")
    return tmp_path


def test_a_new_folder_becomes_a_clean_repository(tmp_path, capsys):
    assert main(["init", str(tmp_path / "new")]) == 0

    assert "shardmill refresh" in capsys.readouterr().out
    assert git(tmp_path / "new", "status", "--porcelain") == ""
    assert "raw/.gitkeep" in git(tmp_path / "new", "ls-files")
    assert tuple(yaml.safe_load((tmp_path / "new/dvc.yaml").read_text())["stages"]) == STAGES


def test_every_default_is_spelt_out(tmp_path):
    init(tmp_path)

    written = yaml.safe_load((tmp_path / "params.yaml").read_text())
    defaults = Params(sources={"train": [{"url": "raw"}]}, shuffle={"generation_size": "64GB"})
    assert load_params(Project(tmp_path)) == defaults
    assert list(written) == list(Params.model_fields)
    for section in ("rows", "shuffle", "index", "gates", "runtime"):
        assert list(written[section]) == list(defaults.model_dump()[section])


def test_an_existing_repository_keeps_its_stages_params_and_history(repository):
    before = git(repository, "rev-parse", "HEAD")

    init(repository)

    assert (repository / "dvc.yaml").read_text().startswith(USERS_STAGES)
    assert (repository / "params.yaml").read_text().startswith(USERS_PARAMS)
    assert git(repository, "rev-parse", "HEAD") == before
    assert git(repository, "diff", "--cached") == ""
    assert urls(repository) == ["raw"]


def test_a_second_init_changes_nothing(repository):
    init(repository)
    before = snapshot(repository)

    assert init(repository).written == ()
    assert snapshot(repository) == before


def test_a_second_init_adds_its_source_and_keeps_the_comments(tmp_path):
    init(tmp_path, ["https://example.invalid/a.csv"])
    init(tmp_path, ["https://example.invalid/a.csv", "s3://bucket/b/"])

    assert urls(tmp_path) == ["https://example.invalid/a.csv", "s3://bucket/b/"]
    assert "# true drops equal rows" in (tmp_path / "params.yaml").read_text()


def test_an_ignored_folder_becomes_its_own_repository(repository):
    assert init(repository / "scratch" / "demo").is_new_repository
    assert (repository / "scratch/demo/.dvc/config").exists()
    assert git(repository, "status", "--porcelain") == ""


def test_a_subfolder_joins_the_repository_and_its_dvc(repository):
    (repository / ".dvc").mkdir()

    assert not init(repository / "datasets").is_new_repository
    assert not (repository / "datasets/.dvc").exists()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("dvc.yaml", "stages:\n  download:\n    cmd: make\n", "own named 'download'"),
        ("dvc.yaml", "stages: [", "dvc.yaml, line 1"),
        ("dvc.yaml", "stages: [a]", "stages should hold keys"),
        ("params.yaml", "shuffle: true\n", "shuffle"),
        ("params.yaml", "- a\n", "should hold keys"),
    ],
)
def test_files_in_the_way_are_named_and_nothing_is_written(repository, name, text, message):
    (repository / name).write_text(text)
    before = snapshot(repository)

    with pytest.raises(Error, match=message):
        init(repository)
    assert snapshot(repository) == before


def test_a_password_in_a_source_is_refused_and_not_repeated(tmp_path):
    with pytest.raises(Error, match="url_env") as caught:
        init(tmp_path / "new", ["https://me:hunter2@example.invalid/a.csv"])

    assert "hunter2" not in str(caught.value)
    assert not (tmp_path / "new").exists()


def test_local_sources_are_found_from_the_working_directory(tmp_path, monkeypatch):
    for name in ("outside/a.csv", "project/mine/b 1.csv", "project/raw/c.csv"):
        write_rows(tmp_path / name, range(2))
    monkeypatch.chdir(tmp_path)
    root = tmp_path / "project"

    init(root, ["outside/*.csv", "project/mine", "raw/c.csv"])

    assert urls(root) == [f"{tmp_path}/outside/*.csv", "mine", "raw/c.csv"]
    assert deps(root, "download")[0] == "raw"
    assert "mine" in deps(root, "download")
    assert any(dep.startswith(f"{tmp_path}/outside") for dep in deps(root, "download"))


def test_a_source_that_does_not_exist_is_refused(tmp_path):
    with pytest.raises(Error, match="is no file or folder"):
        init(tmp_path / "new", ["nowhere.csv"])


def test_deps_follow_params_and_keep_the_users_additions(tmp_path):
    write_rows(tmp_path / "old.csv", range(2))
    init(tmp_path, [str(tmp_path / "old.csv")])
    stages = tmp_path / "dvc.yaml"
    stages.write_text(stages.read_text().replace("- raw\n", "- raw\n      - query.py\n"))
    for name in ("query.py", "tokenizer.json"):
        (tmp_path / name).touch()
    (tmp_path / "old.csv").rename(tmp_path / "new.csv")
    set_params(
        tmp_path,
        sources={"train": [{"url": "new.csv"}]},
        columns={"text": {"type": "text", "tokenizer": "tokenizer.json"}},
    )

    watch_local_files(Project(tmp_path), load_params(Project(tmp_path)))

    assert deps(tmp_path, "download") == ["raw", "query.py", "new.csv"]
    assert deps(tmp_path, "reshuffle") == ["data/verified.json", "tokenizer.json"]


@pytest.mark.parametrize("text", ["", "# a note\n", "{}", "{lr: 1}", "---\nlr: 1", "lr: 1\r\n"])
def test_params_of_any_style_are_completed(tmp_path, text):
    (tmp_path / "params.yaml").write_bytes(text.encode())

    completed, _ = completed_params(Project(tmp_path), {})

    assert yaml.safe_load(completed).get("lr") == (1 if "lr" in text else None)
    assert yaml.safe_load(completed)["sources"] == {"train": [{"url": "raw"}]}


@given(st.text("ab :-[]{}#&*!?'\"\n\t%\0", max_size=30))
def test_any_text_is_read_as_yaml_or_refused_by_name(text):
    try:
        document = UserYaml.parse("dvc.yaml", text)
    except Error as error:
        assert str(error).startswith("dvc.yaml")
    else:
        assert isinstance(document.fields, dict)


def test_a_linked_raw_folder_is_left_alone(tmp_path):
    for name in ("elsewhere", "project"):
        (tmp_path / name).mkdir()
    (tmp_path / "project/raw").symlink_to(tmp_path / "elsewhere")

    init(tmp_path / "project")

    assert list((tmp_path / "elsewhere").iterdir()) == []


def test_a_data_folder_that_dvc_tracks_is_refused(repository):
    (repository / "data.dvc").touch()

    with pytest.raises(Error, match="subfolder"):
        init(repository)
