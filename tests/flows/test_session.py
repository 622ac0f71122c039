import pytest
from prefect.settings import Settings

from shardmill.flows.session import server_is_configured

URL = "http://127.0.0.1:9/api"
UNREADABLE = ("[api", "tool = 1")
PROFILES = f'active = "{{}}"\n[profiles.quiet]\n[profiles.team]\nPREFECT_API_URL = "{URL}"\n'


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    monkeypatch.delenv("PREFECT_API_URL", raising=False)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("profiles.toml", PROFILES.format("team"), True),
        ("profiles.toml", PROFILES.format("quiet"), False),
        ("prefect.toml", f'[api]\nurl = "{URL}"', True),
        ("prefect.toml", "[api", False),
        ("pyproject.toml", f'[tool.prefect]\napi.url = "{URL}"', True),
        ("pyproject.toml", "tool = 1", False),
        (".env", f"A=1\nPREFECT_API_URL='{URL}'", True),
        (".env", f"# PREFECT_API_URL={URL}\nPREFECT_API_URL=\nA=1", False),
    ],
)
def test_a_server_is_found_wherever_prefect_looks(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)

    assert server_is_configured() is expected
    if text not in UNREADABLE:
        assert bool(Settings().api.url) is expected


def test_the_environment_overrides_the_profiles(tmp_path, monkeypatch):
    (tmp_path / "profiles.toml").write_text(PROFILES.format("quiet"))
    monkeypatch.setenv("PREFECT_PROFILE", "team")
    assert server_is_configured()

    monkeypatch.setenv("PREFECT_API_URL", "")
    assert not server_is_configured()
