import io
import json
import sys

import pytest
from huggingface_hub import constants
from PIL import Image

import shardmill
from shardmill import Error
from shardmill.params.parser import load_params
from shardmill.scaffold.new_project import init
from shardmill.sources.hub import client
from shardmill.storage import retry
from tests.building import build
from tests.sources.hub.stand_in import NAME, URL, StandInHub, card, parquet
from tests.sources.server import serving

TRAIN, TEST = "data/train-00000-of-00001.parquet", "data/test-00000-of-00001.parquet"
LANGUAGES = {
    "README.md": card(
        *(
            {
                "config_name": name,
                "data_files": [{"split": s, "path": f"{name}/{s}*"} for s in ("train", "hard")],
            }
            for name in ("en", "fr")
        )
    ),
    **{f"{n}/{s}.csv": f"text\n{n} {s}\n" for n in ("en", "fr") for s in ("train", "hard")},
}


@pytest.fixture
def hub(server, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    with serving() as cdn:
        yield StandInHub(server, cdn)


def png(shade):
    file = io.BytesIO()
    Image.new("L", (2, 2), shade).save(file, "PNG")
    return file.getvalue()


def test_splits_build_with_their_class_names_and_images(hub, tmp_path):
    features = {
        "label": {"names": ["neg", "pos"], "_type": "ClassLabel"},
        "image": {"_type": "Image"},
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    image = {"bytes": png(1), "path": None}
    hub.commit(
        {
            TRAIN: parquet(metadata, label=[1, 1], image=[image] * 2),
            TEST: parquet(metadata, label=[0], image=[image]),
            ".gitattributes": "*.parquet filter=lfs",
            "README.md": "No front matter.",
        }
    )
    root = build(tmp_path, sources={"train": [{"url": URL}], "test": [{"url": URL}]})
    train = shardmill.Dataset(root)
    assert train.classes["label"] == ["neg", "pos"] and train.columns["image"].type == "image"
    assert list(train) == [{"label": 1, "image": png(1)}] * 2
    assert len(shardmill.Dataset(root, "test")) == 1
    assert sum("/revision/" in request.target for request in hub.api.requests) == 1


def test_image_folders_are_labelled_by_class_and_not_by_split(hub, tmp_path):
    names = ["train/cat/1.png", "train/dog/2.png", "test/cat/3.png"]
    hub.commit({f"data/{name}": png(shade) for shade, name in enumerate(names)})
    root = build(tmp_path, sources={"train": [{"url": URL}], "test": [{"url": URL}]})
    assert shardmill.Dataset(root, "test").classes["label"] == ["cat", "dog"]


def test_a_refresh_follows_the_branch_and_fetches_only_what_changed(hub, site):
    files = {"a.parquet": b"a", "b.parquet": b"b", "c.csv": "c", "d #1.csv": "d"}
    first = hub.commit(files)
    site.use(f"{URL}/*.[pc]*").download()
    assert site.pins["train/a.parquet"].address == f"{URL}@{first}/a.parquet"
    before = site.lock_bytes

    hub.commit(files | {"README.md": "Only the card changed."})
    hub.resolved()
    assert site.look_again().describe() == "No source has changed."
    assert site.lock_bytes == before and not hub.resolved()

    last = hub.commit({"a.parquet": b"a", "b.parquet": b"B", "d #1.csv": "d", "e.csv": "e"})
    site.lose("data", ".shardmill")
    assert site.download()["train/b.parquet"] == b"b"
    assert all(f"/resolve/{first}/" in request.target for request in hub.api.requests)
    hub.resolved()
    assert site.look_again(dry_run=True).download_bytes == 2 and not hub.resolved()
    changes = site.look_again()
    assert (changes.added, changes.changed) == (["train/e.csv"], ["train/b.parquet"])
    assert changes.removed == ["train/c.csv"] and hub.resolved() == ["b.parquet", "e.csv"]
    assert all(f"@{last}/" in pin.address for pin in site.pins.values())


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"options": {"config": "fr"}}, {"train.csv": "fr train"}),
        ({"options": {"config": "en", "split": "hard"}}, {"hard.csv": "en hard"}),
        ({"url": f"{URL}/fr/hard.csv"}, {"hard.csv": "fr hard"}),
        ({"url": f"{URL}/*/hard.csv"}, {"en/hard.csv": "en hard", "fr/hard.csv": "fr hard"}),
        ({"url": f"{URL}@v%2F1/en"}, {"a.csv": "old"}),
    ],
)
def test_a_config_a_split_a_path_or_a_revision_chooses_the_files(hub, site, entry, expected):
    hub.commit(LANGUAGES)
    hub.commit({"en/a.csv": "text\nold\n"}, branch="v/1")
    site.use({"url": URL, "options": {"config": "en"}}).download()
    found = site.use({"url": URL} | entry).download()
    assert found == {f"train/{name}": f"text\n{text}\n".encode() for name, text in expected.items()}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({}, "several configs. Set options.config. Choose from: en, fr"),
        ({"options": {"config": "frr"}}, "no config 'frr'. Did you mean 'fr'"),
        ({"options": {"config": "en", "split": "test"}}, "no split 'test'.*train, hard"),
        ({"url": f"{URL}/de"}, "no file matches"),
        ({"url": f"{URL}/absent/*.csv"}, "no file matches"),
        ({"url": f"{URL}@lost"}, "README names b.csv for train, but it has no such file"),
        ({"url": f"{URL}x"}, "answered 404. Check its name"),
        ({"url": f"hf://{NAME}"}, "hf://datasets/ORG/NAME"),
        ({"url": "raw", "options": {"split": "test"}}, "options.split applies only to hf://"),
        ({"url": f"{URL}@script"}, "loading script, add @refs/convert/parquet"),
        ({"url": f"{URL}@refs/convert/parquet"}, "only a part of train.*split: partial-train"),
    ],
)
def test_an_address_that_chooses_nothing_is_refused_with_the_remedy(hub, site, entry, message):
    hub.commit(LANGUAGES)
    hub.commit({"README.md": card({"data_files": ["a.csv", "b.csv"]}), "a.csv": "a"}, "lost")
    hub.commit({"set.py": "import datasets"}, branch="script")
    hub.commit({"default/partial-train/0000.parquet": b"x"}, branch="refs/convert/parquet")
    with pytest.raises(Error, match=message):
        site.use({"url": URL} | entry).download()


def test_a_split_of_several_kinds_is_refused_and_each_remedy_works(hub, site):
    hub.commit({"a.csv": "a", "x/b.csv": "b", "c.jsonl": "c"})
    with pytest.raises(Error, match=rf"a.csv and c.jsonl.*`url: {URL}/\*\*/\*.csv`"):
        site.use(URL).download()
    one_kind = {"url": f"{URL}/**/*.csv", "options": {"split": "train"}}
    assert set(site.use(one_kind).download()) == {"train/a.csv", "train/x/b.csv"}
    assert len(site.use(f"{URL}/**").download()) == 3


@pytest.mark.parametrize(
    ("settings", "expected"),
    [("configs: [{config_name: default, data_files: b.csv}]", b"b"), ("viewer: false", b"a")],
)
def test_configs_in_the_yaml_file_override_the_readmes(hub, site, settings, expected):
    readme = card({"data_files": "a.csv"})
    hub.commit({"README.md": readme, ".huggingface.yaml": settings, "a.csv": "a", "b.csv": "b"})
    assert list(site.use(URL).download().values()) == [expected]


def test_a_readme_that_says_how_to_read_is_refused_until_the_entry_does(hub, tmp_path):
    hub.commit({"README.md": card({"sample_by": "paragraph"}), "a.txt": "a\nb\n"})
    with pytest.raises(Error, match='`sample_by: "paragraph"`.*Set options.unit'):
        build(tmp_path, sources={"train": [{"url": URL}]})
    for unit, rows in (("paragraph", 1), ("line", 2)):
        root = build(tmp_path, sources={"train": [{"url": URL, "options": {"unit": unit}}]})
        assert len(shardmill.Dataset(root)) == rows


def test_a_path_lists_only_its_own_folder(hub, site):
    sha = hub.commit(LANGUAGES)
    for path, listing in (("fr/hard.csv", "fr?recursive=false"), ("en/*", "en?recursive=true")):
        hub.api.requests.clear()
        site.use(f"{URL}/{path}").download()
        asked = [request.target for request in hub.api.requests if "/tree/" in request.target]
        assert asked == [f"/api/datasets/{NAME}/tree/{sha}/{listing}"]


def test_a_page_of_a_listing_that_stalls_is_asked_for_again(hub, site, monkeypatch, caplog):
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 0.5)
    sha = hub.commit({f"{name}.csv": name for name in "abcd"})
    page = hub.api.files[f"page/3/api/datasets/{NAME}/tree/{sha}"]
    page.script, page.cut = ["stall"], 10
    assert len(site.use(URL).download()) == 4
    assert "ReadTimeout" in caplog.text


def test_no_token_is_sent_unasked_if_the_user_forbids_that(hub, site, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    hub.commit({TRAIN: b"rows"}, token="hf_secret")
    with pytest.raises(Error, match="401.*token_env"):
        site.use(URL).download()
    assert "hf_secret" not in str(hub.api.requests)
    assert list(site.use({"url": URL, "token_env": "HF_TOKEN"}).download().values()) == [b"rows"]


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_bytes_that_do_not_have_the_hubs_digest_are_refused(hub, site, name):
    sha = hub.commit({name: b"right"})
    hub.api.put(f"datasets/{NAME}/resolve/{sha}/{name}", b"wrong")
    with pytest.raises(Error, match=f"{name} does not match the Hub's digest"):
        site.use(URL).download()
    assert not site.pins


def test_a_gated_set_takes_the_hubs_token_and_shows_it_to_nobody_else(
    hub, site, monkeypatch, caplog
):
    hub.commit({TRAIN: b"rows"}, token="hf_secret")
    with pytest.raises(Error, match="401.*accept its terms.*HF_TOKEN"):
        site.use(URL).download()
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    assert list(site.download().values()) == [b"rows"]
    assert not any("Authorization" in request.headers for request in hub.cdn.requests)
    assert "hf_secret" not in f"{site.tree()}{caplog.text}"


def test_rate_limits_are_waited_for_and_a_large_file_is_resolved_once(
    hub, site, monkeypatch, small_parts
):
    waits = []
    monkeypatch.setattr(retry, "wait_as_asked", lambda error: waits.append(error.retry_after))
    sha = hub.commit({TRAIN: bytes(200_000)})
    for path, seconds in (
        ("api/datasets/%s/revision/main", 7),
        (f"datasets/%s/resolve/{sha}/{TRAIN}", 9),
    ):
        hub.api.files[path % NAME].script = [(429, {"RateLimit": f'"x";r=0;t={seconds}'})]
    assert list(site.use(URL).download().values()) == [bytes(200_000)]
    assert waits == [7, 9] and hub.resolved() == [TRAIN] * 2 and len(hub.cdn.gets) == 10


def test_init_writes_every_split(hub, tmp_path):
    hub.commit(LANGUAGES)
    with pytest.raises(Error, match=f"several configs: en, fr.*--source {URL}/en"):
        init(tmp_path, [URL])
    project = init(tmp_path, [f"{URL}/fr"]).project
    assert not init(tmp_path, [f"{URL}/fr"]).written
    sources = load_params(project).model_dump(mode="json", exclude_defaults=True)["sources"]
    assert list(sources) == ["train", "hard"]
    assert shardmill.Dataset(build(tmp_path, sources=sources), "hard")[0] == {"text": "fr hard"}


def test_a_pinned_set_builds_offline_and_without_the_extra(hub, site, monkeypatch):
    hub.commit({TRAIN: b"rows"})
    with pytest.raises(Error, match="not pinned yet.*runtime.offline"):
        site.use(URL, runtime={"offline": True}).download()
    pinned = site.use(URL).download()
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert site.use(URL, runtime={"offline": True}).download() == pinned
    with pytest.raises(Error, match="'hub' extra"):
        site.use(URL).look_again()
