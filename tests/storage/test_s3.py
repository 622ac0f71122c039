"""What is particular to S3: credentials, TLS and checksums."""

import base64
import hashlib
import pickle
import socket
import threading
from contextlib import suppress

import pytest

from shardmill.base.errors import Error, TransientError
from shardmill.storage.bucket import open_bucket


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
