"""GCS and Azure as sources and as the DVC remote, and what users are told when they fail."""

import gzip
import json
import random
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from configobj import ConfigObj

from shardmill import Dataset
from shardmill.base.errors import Error, TransientError
from shardmill.formats.dvc_files import object_key
from shardmill.params.addresses import BUCKET_SCHEMES
from shardmill.sources.fetching import partial
from shardmill.storage.bucket import STORES, open_bucket
from tests.clouds import AZURE, AZURE_ACCOUNT, AZURE_KEY, GCS, connection_string
from tests.projects import git, publish, texts, write_rows
from tests.sources.server import serving
from tests.sources.sites import Site

in_both = pytest.mark.parametrize("place", [GCS, AZURE], indirect=True)
in_azure = pytest.mark.parametrize("place", [AZURE], indirect=True)


def source(place, path):
    return {"url": f"{place.url.replace('azure:', 'az:')}/{path}", **place.keys}


@in_both
def test_sources_are_listed_pinned_and_followed(place, tmp_path, monkeypatch):
    monkeypatch.setattr(partial, "PART_BYTES", 20_000)
    objects = {"a #1.csv": random.Random(0).randbytes(100_000), "sub/b.csv": b"b", "c.txt": b""}
    place.put({f"data/{name}": content for name, content in objects.items()})
    place.put({"data/.hidden": b"h", "data-old/d.csv": b"d"})
    for n, (path, names) in enumerate(
        {"data/a #1.csv": ["a #1.csv"], "data/s*/*.csv": ["sub/b.csv"], "data": objects}.items()
    ):
        site = Site(tmp_path / str(n)).use(source(place, path))
        assert site.download() == {f"train/{name}": objects[name] for name in names}
        assert site.look_again().download_bytes == 0
    place.put({"data/sub/b.csv": b"B", "data/new.csv": b"nn"})
    place.open().delete(["data/c.txt"])
    changes = site.look_again()
    assert (changes.added, changes.changed, changes.removed, changes.download_bytes) == (
        ["train/new.csv"],
        ["train/sub/b.csv"],
        ["train/c.txt"],
        3,
    )
    assert site.download()["train/sub/b.csv"] == b"B"


@in_both
def test_a_refresh_pushes_a_clone_streams_and_verify_and_gc_keep_the_remote(place, project, cli):
    config = ConfigObj(str(project / ".dvc" / "config.local"))
    config['remote "store"'] = {"url": f"{place.url}-absent/dvc", **place.settings}
    config.write()
    with pytest.raises(Error, match="nothing was tagged.*-absent.* has no such bucket"):
        publish(project)
    config['remote "store"']["url"] = f"{place.url}/dvc"
    config.write()
    old = {file.md5 for file in Dataset(project).reader.manifest.files()}
    publish(project)
    write_rows(project / "raw" / "b.csv", range(5000, 5100), categories=("new",))
    publish(project)

    git(project.parent, "clone", "-q", "project", "clone")
    (clone := project.parent / "clone").joinpath(".dvc", "config.local").write_bytes(
        (project / ".dvc" / "config.local").read_bytes()
    )
    assert Dataset(clone).reader.is_remote
    assert texts(clone) == texts(project) and len(texts(clone)) == 3100

    remote, files = place.open("/dvc"), list(Dataset(project).reader.manifest.files())
    place.put({f"dvc/{object_key(files[0].md5)}": b"damaged"})
    remote.delete([object_key(files[1].md5)])
    status, verdict = cli(project, "verify", "--remote", "--json")
    found = {problem["md5"]: problem["state"] for problem in verdict["problems"]}
    assert (status, found) == (1, {files[0].md5: "corrupt", files[1].md5: "missing"})
    assert cli(project, "verify", "--remote", "--repair")[0] == 0

    unused = set(map(object_key, old - {file.md5 for file in files}))
    assert unused and unused <= remote.list("").keys()
    assert cli(project, "gc", "--remote", "--keep", "1", "--yes")[0] == 0
    assert not unused & remote.list("").keys()
    assert cli(project, "verify", "--remote")[0] == 0


@in_both
def test_an_object_that_is_replaced_during_a_read_is_not_mixed_with_the_old_one(place):
    place.put({"key": b"old"})
    with place.open().open("key") as answer:
        place.put({"key": b"new"})
        with pytest.raises(TransientError, match="replaced while it was being read"):
            next(answer.chunks)


@in_azure
def test_azure_folder_marks_are_skipped_and_an_encoded_blob_is_refused(place, tmp_path):
    from azure.storage.blob import ContainerClient, ContentSettings

    name = place.url.removeprefix("azure://")
    container = ContainerClient.from_connection_string(place.settings["connection_string"], name)
    container.upload_blob("data/lake", b"", metadata={"hdi_isfolder": "true"})
    container.upload_blob("data/sub/", b"")
    place.put({"data/lake/a.csv": b"a", "data/sub/b.csv": b"b"})
    site = Site(tmp_path / "project").use(source(place, "data"))
    assert site.download() == {"train/lake/a.csv": b"a", "train/sub/b.csv": b"b"}
    packed = ContentSettings(content_encoding="gzip")
    container.upload_blob("data/c.csv", gzip.compress(b"c"), content_settings=packed)
    with pytest.raises(Error, match="data/c.csv is stored with Content-Encoding gzip"):
        site.look_again()


@in_azure
def test_azure_takes_each_kind_of_login_and_refuses_a_wrong_or_missing_one(
    place, azure_endpoint, monkeypatch
):
    from azure.storage.blob import generate_container_sas

    place.put({"key": b"private"})
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    name, there = place.url.removeprefix("azure://"), {"endpointurl": azure_endpoint}
    token = generate_container_sas(
        AZURE_ACCOUNT, name, AZURE_KEY, permission="r", expiry="2100-01-01T00:00:00Z"
    )
    for login in (
        {"account_name": AZURE_ACCOUNT, "account_key": AZURE_KEY, **there},
        {"account_name": AZURE_ACCOUNT, "sas_token": token, **there},
        {"connection_string": f"BlobEndpoint={azure_endpoint};SharedAccessSignature={token}"},
    ):
        assert open_bucket(place.url, login).read("key") == b"private"
    for login, message in (
        ({"connection_string": connection_string(azure_endpoint, "aHVudGVy")}, "no access"),
        ({**place.settings, "allow_anonymous_login": "true"}, "no access"),
        ({"connection_string": "aHVudGVy"}, "connection string or login is invalid"),
        ({"allow_anonymous_login": "true"}, "No Azure account is named"),
    ):
        with pytest.raises(Error, match=message) as raised:
            open_bucket(place.url, login).read("key")
        assert type(raised.value) is Error and "aHVudGVy" not in str(raised.value)


@pytest.mark.slow
def test_azure_with_no_credential_says_how_to_give_one(monkeypatch):
    """The default chain is cut down to the environment's variables, so it makes no request."""
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential")
    login = {"endpointurl": "https://127.0.0.1:9/a", "exclude_managed_identity_credential": "true"}
    with pytest.raises(Error, match="no access to Azure.*az login"):
        open_bucket("az://container", login).read("key")


@pytest.mark.slow
@pytest.mark.parametrize("content", [None, "not JSON", "{}"])
def test_a_bad_google_key_file_is_named(tmp_path, content):
    if content:
        (tmp_path / "key.json").write_text(content)
    with pytest.raises(Error, match="key.json is not a Google key file"):
        open_bucket("gs://bucket", {"credentialpath": str(tmp_path / "key.json")}).read("key")


@pytest.fixture
def refusing():
    """A server that answers every request with its `status`, and counts them."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_error(server.status, explain=server.cause)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.cause = 0, None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def anonymous(scheme, port):
    settings = {"endpointurl": f"http://127.0.0.1:{port}/a", "allow_anonymous_login": "true"}
    return open_bucket(f"{scheme}://bucket", settings)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_each_failure_costs_one_request_and_is_left_to_the_retry_policy(scheme, refusing):
    kinds = {401: Error, 403: Error, 429: TransientError, 502: TransientError, 503: TransientError}
    for refusing.status, kind in kinds.items():
        with pytest.raises(Error, match="credentials" if kind is Error else None) as raised:
            anonymous(scheme, refusing.server_port).read("key", 0, 10)
        assert type(raised.value) is kind and f"{scheme}://bucket/key" in str(raised.value)
    assert refusing.requests == len(kinds)
    with socket.socket() as closed, pytest.raises(TransientError, match="Check the network"):
        closed.bind(("127.0.0.1", 0))
        anonymous(scheme, closed.getsockname()[1]).read("key")


@pytest.fixture
def google():
    """A server with one object, as GCS's interface gives it."""
    with serving() as server:
        details = {"name": "key", "size": "7", "generation": "1"}
        server.put("a/storage/v1/b/bucket/o/key", json.dumps(details))
        server.put("a/download/storage/v1/b/bucket/o/key", b"content")
        yield server


@pytest.mark.slow
def test_gcs_is_read_without_a_listing_and_a_lapsed_login_may_pass(google):
    bucket = anonymous("gs", google.server_port)
    with bucket.open("key") as answer:
        assert b"".join(answer.chunks) == b"content"
    assert [request.target.partition("?")[0][-6:] for request in google.requests] == ["/o/key"] * 3
    google.files["a/download/storage/v1/b/bucket/o/key"].script = [401, 403]
    for kind in (TransientError, Error):
        with pytest.raises(Error, match="no access to GCS") as raised:
            bucket.read("key")
        assert type(raised.value) is kind


@pytest.mark.slow
def test_a_gcs_bucket_that_bills_its_readers_names_the_key_that_pays(refusing, google, tmp_path):
    refusing.status, refusing.cause = 400, "Bucket is a requester pays bucket but no user project"
    with pytest.raises(Error, match="set its requester_pays to the ID of your project"):
        anonymous("gs", refusing.server_port).read("key")
    entry = {"url": "gs://bucket/key", "endpoint_url": f"{google.url}/a", "anonymous": True}
    with pytest.raises(Error, match="the ID of the project that pays"):
        Site(tmp_path).use(entry | {"requester_pays": True}).download()
    assert Site(tmp_path).use(entry | {"requester_pays": "mine"}).download()
    assert all("userProject=mine" in request.target for request in google.requests)


@pytest.mark.parametrize(("scheme", "extra"), [("gs", "gcs"), ("az", "azure")])
def test_a_missing_library_names_its_extra(scheme, extra, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, STORES[scheme][1], None)
    with pytest.raises(Error, match=f"A {scheme}:// address needs .*'{extra}' extra"):
        Site(tmp_path / "project").use(f"{scheme}://bucket/data/").download()


def test_params_accept_the_schemes_that_have_a_store():
    assert set(BUCKET_SCHEMES) == set(STORES)
