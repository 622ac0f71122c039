"""What is particular to S3: credentials, TLS and checksums."""

import base64
import hashlib
import io
import json
import pickle
import socket
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from botocore.awsrequest import AWSResponse
from urllib3 import HTTPResponse

from shardmill.base.errors import Error, TransientError
from shardmill.storage.bucket import open_bucket
from tests.sources.sites import Site


@pytest.fixture
def no_credentials(monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_MARK_OF_THIS_TEST", str(tmp_path))  # so that it gets its own clients


def requests_of(bucket):
    sent, events = [], bucket.connect().api.meta.events
    events.register("before-send", lambda request, **_: sent.append(request))
    return sent


def answered_with(bucket, answer):
    """As `requests_of`, but nothing is sent: `answer(request)` gives the body of a 200."""

    def reply(request, **_):
        raw = HTTPResponse(io.BytesIO(answer(request).encode()), preload_content=False)
        return AWSResponse(request.url, 200, {}, raw)

    bucket.connect().api.meta.events.register("before-send", reply)
    return requests_of(bucket)


def in_store(store, **settings):
    (store.folder / "key").write_bytes(b"content")
    endpoint = f"http://127.0.0.1:{store.server_port}"
    return open_bucket("s3://bucket/dvc", {"endpointurl": endpoint, **settings})


def test_a_handshake_that_is_dropped_may_pass():
    def hang_up(listener):
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    connection.recv(65536)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=hang_up, args=(listener,), daemon=True).start()
        endpoint = f"https://127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises(TransientError, match="SSLError"):
            open_bucket("s3://bucket", {"endpointurl": endpoint}).read("key")


def test_a_job_that_arrives_pickled_uses_the_processs_client(s3):
    bucket = open_bucket(f"s3://{s3[1]}/exchange", {})
    assert bucket.connect() is pickle.loads(pickle.dumps(bucket)).connect()


def test_with_no_credentials_a_public_object_is_read_but_nothing_is_changed(
    s3, no_credentials, tmp_path
):
    s3[0].put_object(Bucket=s3[1], Key="key", Body=b"public", ACL="public-read")
    bucket = open_bucket(f"s3://{s3[1]}", {})
    sent = requests_of(bucket)
    assert bucket.read("key") == b"public"
    (tmp_path / "file").touch()
    for change in (lambda: bucket.write("key", tmp_path / "file"), lambda: bucket.delete(["key"])):
        with pytest.raises(Error, match="Unable to locate credentials"):
            change()
    assert [request.method for request in sent] == ["GET"]


def test_a_profile_is_found_in_the_remotes_own_files(s3, no_credentials, tmp_path):
    (tmp_path / "keys").write_text("[team]\naws_access_key_id = TEAM\naws_secret_access_key = s\n")
    (tmp_path / "config").write_text("[profile team]\nregion = eu-north-1\n")
    files = {"credentialpath": str(tmp_path / "keys"), "configpath": str(tmp_path / "config")}
    bucket = open_bucket(f"s3://{s3[1]}", {"profile": "team", **files})
    sent = requests_of(bucket)
    assert bucket.list("") == {}
    assert all(word in sent[0].headers["Authorization"] for word in (b"=TEAM/", b"/eu-north-1/"))


def test_only_a_bulk_delete_carries_a_checksum_and_it_is_md5(s3, tmp_path):
    bucket = open_bucket(f"s3://{s3[1]}", {})
    sent = requests_of(bucket)
    (tmp_path / "file").write_bytes(b"content")
    bucket.write("key", tmp_path / "file")
    bucket.delete(["key"])
    assert not [name for request in sent for name in request.headers if "checksum" in name.lower()]
    expected = base64.b64encode(hashlib.md5(sent[-1].body).digest())
    assert sent[-1].headers["Content-MD5"] == expected


def test_a_refusal_names_both_of_its_causes(store):
    store.fault = lambda request: "denied"
    bucket = open_bucket("s3://bucket", {"endpointurl": f"http://127.0.0.1:{store.server_port}"})
    with pytest.raises(Error, match="bucket/key: .*403.*credentials.*not exist.*s3:ListBucket"):
        bucket.read("key")


@pytest.mark.parametrize("ask", [lambda b: len(b.read("key", 0, 7)), lambda b: b.stat("key").size])
def test_an_open_bucket_takes_up_renewed_credentials(store, no_credentials, tmp_path, ask):
    keys = tmp_path / "keys"
    keys.write_text(old := "[default]\naws_access_key_id = STALE\naws_secret_access_key = s\n")
    bucket = in_store(store, credentialpath=str(keys))
    assert ask(bucket) == 7
    store.fault = lambda request: "STALE" in f"{request.path}{request.headers}" and "expired"
    with pytest.raises(TransientError, match="key: the AWS credentials have expired"):
        ask(bucket)
    keys.write_text("")
    with pytest.raises(TransientError, match="retrieving credentials"):
        ask(bucket)
    keys.write_text(old.replace("STALE", "FRESH"))
    assert ask(bucket) == 7


def test_a_failed_renewal_may_pass_once_the_login_has_worked(store, no_credentials, tmp_path):
    """Credentials that expire within ten minutes are renewed for every request."""
    soon = (datetime.now(UTC) + timedelta(minutes=9)).isoformat()
    login = {"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "s", "Expiration": soon}
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path}/login\n")
    bucket = in_store(store, configpath=str(tmp_path / "config"))
    for kind in (Error, TransientError):
        with pytest.raises(Error, match="retrieving credentials") as raised:
            bucket.read("key")
        assert type(raised.value) is kind
        (tmp_path / "login").write_text(json.dumps(login))
        assert bucket.read("key") == b"content"
        (tmp_path / "login").unlink()


def test_a_download_that_keeps_breaking_may_pass(store, tmp_path):
    store.fault = lambda request: request.command == "GET" and "cut"
    with pytest.raises(TransientError, match="key: the connection to S3 failed"):
        in_store(store).download("key", tmp_path / "file")
    assert not (tmp_path / "file").exists()


@pytest.mark.parametrize(
    ("code", "kind"), [("InternalError", TransientError), ("AccessDenied", Error)]
)
def test_one_key_of_a_bulk_delete_fails_by_its_own_cause(code, kind):
    bucket = open_bucket(f"s3://{code.lower()}", {})
    failure = f"<DeleteResult><Error><Key>b</Key><Code>{code}</Code></Error></DeleteResult>"
    answered_with(bucket, lambda request: failure)
    with pytest.raises(Error, match=f"/b cannot be removed .{code}") as raised:
        bucket.delete(["a", "b"])
    assert type(raised.value) is kind


def test_a_directory_bucket_is_signed_with_a_session_and_sent_no_md5(tmp_path):
    session = (
        "<CreateSessionResult><Credentials><SessionToken>T</SessionToken>"
        "<SecretAccessKey>s</SecretAccessKey><AccessKeyId>SESSION</AccessKeyId>"
        "<Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></CreateSessionResult>"
    )
    bucket = open_bucket("s3://data--use1-az4--x-s3", {})
    sent = answered_with(bucket, lambda request: session if "?session" in request.url else "")
    (tmp_path / "file").write_bytes(b"content")
    bucket.write_known("key", tmp_path / "file", hashlib.md5(b"content").hexdigest())
    bucket.delete(["key"])
    assert [request.method for request in sent] == ["GET", "PUT", "POST"]
    for headers in (request.headers for request in sent[1:]):
        assert all(word in headers["Authorization"] for word in (b"=SESSION/", b"/s3express/"))
        assert headers["x-amz-s3session-token"] == b"T"
        assert "x-amz-checksum-crc32" in headers and "Content-MD5" not in headers


def test_a_source_agrees_to_pay_in_every_request(s3, tmp_path):
    s3[0].put_object(Bucket=s3[1], Key="data/a.csv", Body=b"a")
    settings = {"allow_anonymous_login": "False", "requester_pays": "true"}
    sent = requests_of(open_bucket(f"s3://{s3[1]}", settings))
    site = Site(tmp_path).use({"url": f"s3://{s3[1]}/data", "requester_pays": True})
    assert site.download() == {"train/a.csv": b"a"}
    assert len(sent) >= 3
    assert {request.headers.get("x-amz-request-payer") for request in sent} == {b"requester"}
