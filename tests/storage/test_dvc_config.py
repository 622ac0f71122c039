"""DVC's settings, read without DVC, are those that DVC itself reads."""

import tempfile
from pathlib import Path

import pytest
from configobj import ConfigObj
from dvc.config import Config
from dvc.fs import get_fs_config
from hypothesis import given
from hypothesis import strategies as st

from shardmill import Dataset
from shardmill.base.errors import Error
from shardmill.storage.dvc_config import DvcConfig

CONFIG = (
    b"[core]\nremote = a\n['remote \"a\"']\nurl = remote://b/x\n['remote \"b\"']\nurl = s3://c\n"
)
KEYS = ("profile", "region", "secret_access_key", "credentialpath")
VALUES = st.text("aZ1 /#,=+é'", min_size=1, max_size=8).filter(lambda v: v == v.strip(" /"))
LAYER = st.dictionaries(st.sampled_from("ab"), st.dictionaries(st.sampled_from(KEYS), VALUES))


@given(LAYER, LAYER, st.sampled_from("ab"))
def test_layered_settings_equal_those_that_dvc_reads(shared, local, default):
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name).resolve() / ".dvc").mkdir()
        (folder / "config").write_bytes(CONFIG)
        for file, layer in (("config", shared), ("config.local", local)):
            written = ConfigObj(str(folder / file), encoding="utf-8")
            written.merge({f'remote "{remote}"': keys for remote, keys in layer.items()})
            written.merge({"core": {"remote": default}})
            written.write()
        expected = get_fs_config(Config(str(folder)), name=default)
        found = DvcConfig.of_repository(folder).remote().settings
    assert found == {key: expected[key] for key in ("url", *KEYS) if key in expected}


def test_later_config_overrides_earlier_key_by_key(tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_GLOBAL_CONFIG_DIR", str(tmp_path))
    (tmp_path / "config").write_text("['remote \"b\"']\nprofile = team\nregion = one\n")
    config = DvcConfig.of_machine()
    config.add(CONFIG, "config", tmp_path)
    config.add(b"['remote \"a\"']\nregion = 'two' # nearer\n", "config.local", tmp_path)
    assert config.remote().settings == {"url": "s3://c/x", "profile": "team", "region": "two"}


def test_a_broken_config_names_its_line_and_not_its_secret():
    with pytest.raises(Error, match="config.local, line 2") as raised:
        DvcConfig().add(b"[core]\nsecret_access_key hunter2\n", "config.local", None)
    assert "hunter2" not in str(raised.value)


def test_a_remote_that_cannot_stream_matters_only_when_data_is_absent(project, clone):
    for root in (project, clone):
        (root / ".dvc" / "config.local").write_text(
            "['remote \"store\"']\nurl = ssh://localhost/a\n"
        )
    assert len(Dataset(project).to_arrow()) == 3200
    with pytest.raises(Error, match="ssh://localhost/a cannot be streamed from.*dvc pull"):
        Dataset(clone)
