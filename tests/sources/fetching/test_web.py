import datetime
import gzip
import ipaddress
import shutil
import ssl
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.base.errors import Error
from shardmill.sources.fetching import web_origin
from shardmill.storage import retry
from tests.sources.server import serving
from tests.sources.sites import Site, noise, sha256

CONTENT, OTHER = noise(300_000), noise(300_000, seed=1)

pytestmark = pytest.mark.usefixtures("small_parts")


def fetched(site, entry):
    (content,) = site.use(entry).download().values()
    assert not site.litter()
    return content


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize(
    "behaviour",
    [
        {"ranges": False},
        {"ranges": False, "script": ["drop", "drop"]},
        {"ranges": "from-zero"},
        {"longest_range": 7000},
        {"length": False, "ranges": False},
        {"length": False, "ranges": False, "etag": False, "script": ["drop"]},
        {"length": False, "script": ["drop", "drop"]},
        {"length": "chunked", "ranges": False, "script": ["drop"]},
        {"encoding": "gzip"},
        {"encoding": "gzip", "length": False, "ranges": False, "script": ["drop"]},
        {"etag": False, "script": ["drop", "drop"]},
        {"etag": "weak"},
        {"etag": "random"},
        {"etag": False, "modified": 1e9, "script": ["drop", "drop"]},
        {"head": False},
        {"most_connections": 2},
        {"script": [500, 502, 503, 408]},
    ],
    ids=str,
)
def test_a_misbehaving_server_still_gives_the_right_bytes(site, server, behaviour, is_declared):
    url = server.put("f.bin", CONTENT, **behaviour | {"script": list(behaviour.get("script", ()))})
    checksum = sha256(CONTENT) if is_declared else None
    assert fetched(site, {"url": url, "checksum": checksum}) == CONTENT


@settings(max_examples=40)
@given(
    size=st.sampled_from([0, 1, 19_999, 20_000, 20_001, 90_000]),
    behaviour=st.fixed_dictionaries(
        {
            "script": st.lists(st.sampled_from([None, "drop", "flip", 500]), max_size=5),
            "cut": st.integers(1, 30_000),
            "ranges": st.sampled_from([True, False, "from-zero"]),
            "length": st.sampled_from([True, False, "chunked"]),
            "etag": st.sampled_from([True, False, "weak", "random"]),
            "encoding": st.sampled_from([None, "gzip"]),
        }
    ),
)
def test_any_mix_of_faults_ends_in_the_declared_bytes(tmp_path_factory, size, behaviour):
    content, site = noise(size), Site(tmp_path_factory.mktemp("faults"))
    script = [act if size or act != "flip" else None for act in behaviour["script"]]
    with serving() as server:
        url = server.put("f.bin", content, **behaviour | {"script": script})
        site.use({"url": url, "checksum": sha256(content)})
        try:
            site.run("download")
        except Error:  # the same damage twice looks like another file
            assert not (site.root / "data").exists()
            server.files["f.bin"].script.clear()
        assert site.download() == {"train/f.bin": content}


def test_a_large_file_comes_over_sixteen_connections_at_once(site, server):
    together = threading.Barrier(16)

    def meet():
        together.wait(20)

    content = noise(320_000)
    assert fetched(site, server.put("f.bin", content, midway=meet)) == content
    assert not together.broken and server.sent == len(content)


def test_drops_resume_where_they_stopped_and_use_up_no_retries(site, server):
    content = CONTENT[:15_000]
    assert fetched(site, server.put("f.bin", content, script=["drop"] * 20)) == content
    assert len(server.gets) == 15 and server.sent == len(content)


def test_a_stall_is_retried(site, server, monkeypatch):
    monkeypatch.setattr(web_origin, "TIMEOUT_SECONDS", 0.5)
    assert fetched(site, server.put("f.bin", CONTENT, script=["stall"])) == CONTENT


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("in_place", [True, False])
def test_a_file_that_changes_midway_is_never_a_mixture(site, server, ranges, in_place):
    def change():
        server.files["f.bin"].content = OTHER
        return OTHER if in_place else None

    assert fetched(site, server.put("f.bin", CONTENT, midway=change, ranges=ranges)) == OTHER


@pytest.mark.parametrize("behaviour", [{}, {"etag": False}, {"etag": False, "modified": 4e9}])
def test_a_file_replaced_between_attempts_is_not_resumed(site, server, behaviour):
    url = server.put("f.bin", CONTENT, script=["drop", *[503] * 200], **behaviour)
    with pytest.raises(Error, match="503 Service Unavailable. The retries are used up"):
        site.use(url).download()
    assert fetched(site, server.put("f.bin", OTHER, **behaviour)) == OTHER


def test_a_byte_flipped_on_the_way_is_noticed_and_fetched_again(site, server):
    url = server.put("f.bin", CONTENT, script=[None, "flip"])
    assert fetched(site, {"url": url, "checksum": sha256(CONTENT)}) == CONTENT


@pytest.mark.parametrize("encoding", ["gzip", "mislabelled"])
def test_a_gz_file_keeps_its_own_compression(site, server, encoding):
    content = gzip.compress(b"text")
    assert fetched(site, server.put("f.txt.gz", content, encoding=encoding)) == content


def test_retry_after_is_honoured(site, server, monkeypatch):
    waits = []
    monkeypatch.setattr(retry, "wait_as_asked", lambda error: waits.append(error.retry_after))
    date = time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(time.time() + 100))
    script = [(429, {"Retry-After": value}) for value in ("7", date, "soon")]
    assert fetched(site, server.put("f.bin", b"abc", script=script)) == b"abc"
    assert waits == [7, pytest.approx(85, abs=15), 0]


@pytest.mark.parametrize(("status", "remedy"), [(403, "token_env"), (404, "Check the address")])
def test_what_cannot_pass_fails_at_the_first_request(site, server, status, remedy):
    url = server.put("f.bin", CONTENT, script=[status] * 9)
    with pytest.raises(Error, match=f"{url}: the server answered {status} .*{remedy}"):
        site.use(url).download()
    assert len(server.requests) == 1
    assert not (site.root / "sources.lock").exists()


def test_a_wrong_checksum_names_the_file_and_both_digests(site, server):
    entry = {"url": server.put("f.bin", OTHER), "checksum": sha256(CONTENT)}
    with pytest.raises(Error, match=f"f.bin .*expected {sha256(CONTENT)}, found {sha256(OTHER)}"):
        site.use(entry).download()
    assert not site.litter()


def test_mirrors_stand_in_for_a_missing_a_failing_and_a_wrong_file(site, server):
    server.put("good/a b.bin", CONTENT)
    mirrors = [
        server.put("busy.bin", CONTENT, script=[503] * 9),
        server.put("wrong.bin", OTHER),
        f"{server.url}/good/",
    ]
    entry = {"url": f"{server.url}/a%20b.bin", "mirrors": mirrors, "checksum": sha256(CONTENT)}
    assert site.use(entry).download() == {"train/a b.bin": CONTENT}
    assert site.pins["train/a b.bin"].address == entry["url"]


def test_when_every_mirror_fails_each_is_named(site, server):
    entry = {"url": f"{server.url}/a.bin", "mirrors": [f"{server.url}/b.bin", "mounted/c.bin"]}
    with pytest.raises(Error, match=r"a.bin.*404.*\n.*b.bin.*404.*\nmounted/c.bin does not exist"):
        site.use(entry).download()


def test_redirects_are_followed_but_not_for_ever(site, server):
    url = server.put("name.bin", b"", redirect=server.put("blob", CONTENT))
    assert site.use(url).download() == {"train/name.bin": CONTENT}
    with pytest.raises(Error, match="redirects never end"):
        site.use(server.put("loop.bin", b"", redirect="/loop.bin")).download()


def test_ranges_go_straight_to_where_a_redirect_led_until_that_expires(site, server, monkeypatch):
    monkeypatch.setenv("DATA_TOKEN", "hunter2")
    with serving() as other:
        blob = other.put("blob", CONTENT, script=[None] * 5 + [403])
        url = server.put("f.bin", b"", token="hunter2", redirect=blob)
        assert fetched(site, {"url": url, "token_env": "DATA_TOKEN"}) == CONTENT
    assert len(server.gets) == 2 and len(other.gets) == 16
    assert not any("Authorization" in request.headers for request in other.requests)


def test_ranges_keep_the_token_after_a_redirect_within_its_server(site, server, monkeypatch):
    monkeypatch.setenv("DATA_TOKEN", "hunter2")
    url = server.put("f.bin", b"", redirect=server.put("blob", CONTENT, token="hunter2"))
    assert fetched(site, {"url": url, "token_env": "DATA_TOKEN"}) == CONTENT
    assert [request.target for request in server.gets].count("/f.bin") == 1


@pytest.mark.parametrize(
    ("header", "wait"),
    [('"resolvers";r=0;t=200', 200), ('"day";r=9;t=999, "burst"; r=0; t=5', 5), ("junk", 0)],
)
def test_a_used_up_quota_is_waited_for(site, server, monkeypatch, header, wait):
    waits = []
    monkeypatch.setattr(retry, "wait_as_asked", lambda error: waits.append(error.retry_after))
    assert fetched(site, server.put("f.bin", b"abc", script=[(429, {"RateLimit": header})]))
    assert waits == [wait]


@pytest.mark.parametrize(
    ("path", "disposition", "name"),
    [
        ("download", 'attachment; filename="a b.csv"', "a b.csv"),
        ("get.php", "attachment; filename*=UTF-8''%C3%A9.csv; filename=e.csv", "é.csv"),
        ("7", 'inline; FILENAME="é.csv"'.encode().decode("latin-1"), "é.csv"),
        ("download", 'attachment; filename="../../a.csv"', "a.csv"),
        ("download", r'attachment; filename="C:\\data\\a.csv"', "a.csv"),
        ("download", 'attachment; filename=".."', "download"),
        ("named.csv", "attachment; filename=other.csv", "named.csv"),
    ],
)
def test_an_address_without_a_file_name_takes_the_servers(site, server, path, disposition, name):
    url = server.put(path, "a", headers={"Content-Disposition": disposition})
    assert site.use(f"{url}?id=3").download() == {f"train/{name}": b"a"}
    server.put(path, "b", headers={"Content-Disposition": "attachment; filename=tuesday.csv"})
    assert site.look_again().changed == [f"train/{name}"]


def test_a_token_goes_to_its_own_server_only(site, server, monkeypatch, caplog):
    with serving() as other:
        url = server.put("f.bin", b"", token="hunter2", redirect=other.put("f.bin", b"abc"))
        entry = {"url": url, "token_env": "DATA_TOKEN"}
        with pytest.raises(Error, match="DATA_TOKEN, which token_env names, is not set"):
            site.use(entry).download()
        monkeypatch.setenv("DATA_TOKEN", "hunter2\n")
        assert fetched(site, entry) == b"abc"
        mirrored = entry | {"url": f"{server.url}/gone/f.bin", "mirrors": [f"{other.url}/"]}
        assert fetched(site, mirrored) == b"abc"
    assert not any("Authorization" in request.headers for request in other.requests)
    assert "hunter2" not in f"{site.tree()}{caplog.text}"


def test_a_secret_url_reaches_no_file_log_or_error(site, server, monkeypatch, caplog):
    url = server.put("hunter2/f.csv", b"abc", script=["drop", 500, 403], cut=1)
    monkeypatch.setenv("DATA_URL", url.replace("//", "//me:hunter2@") + "?token=hunter2")
    site.use({"url_env": "DATA_URL"})
    with pytest.raises(Error, match=r"\$DATA_URL: the server answered 403") as failure:
        site.download()
    assert site.download() == {"train/f.csv": b"abc"}
    assert server.gets[-1].headers["Authorization"].startswith("Basic ")
    assert "hunter2" not in f"{site.tree()}{caplog.text}{failure.value}"
    monkeypatch.delenv("DATA_URL")
    assert site.download() == {"train/f.csv": b"abc"}


def test_requests_go_through_the_proxy_in_the_environment(site, server, monkeypatch):
    with serving() as proxy:
        proxy.put("f.bin", b"by proxy")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        assert fetched(site, server.put("f.bin", b"direct")) == b"by proxy"
    assert proxy.gets[0].target == f"{server.url}/f.bin" and not server.requests


@pytest.fixture
def certificate(tmp_path):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=loopback"), datetime.timedelta(days=1)
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(host, critical=False).sign(key, hashes.SHA256())
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    (tmp_path / "ca.pem").write_bytes(signed.public_bytes(pem.Encoding.PEM) + private)
    return str(tmp_path / "ca.pem")


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_private_ca_is_trusted_only_when_named(site, certificate, monkeypatch, variable):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.delenv(name, raising=False)
    with serving(tls) as server:
        url = server.put("f.bin", CONTENT)
        with pytest.raises(Error, match="not trusted .* REQUESTS_CA_BUNDLE"):
            site.use(url).download()
        monkeypatch.setenv(variable, certificate)
        assert fetched(site, url) == CONTENT


def test_too_little_space_is_found_before_the_transfer(site, server, monkeypatch):
    usage = shutil.disk_usage(site.root)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(Error, match="needs about 300.0 kB, but only 100.0 kB is free"):
        site.use(server.put("f.bin", CONTENT)).download()
    assert len(server.requests) == 1 and not site.litter()


@pytest.mark.parametrize("blocked", [".shardmill", "data"])
def test_a_place_that_cannot_be_written_is_found_before_any_request(site, server, blocked):
    (site.root / blocked).touch()
    with pytest.raises(Error, match=f"{blocked}.* be written"):
        site.use(server.put("f.bin", CONTENT)).download()
    assert not server.requests
