import pytest

from shardmill.base.errors import Error


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({}, "expected one of url, url_env, files, preset, generator, dataset, but found none"),
        ({"url": "raw", "preset": "mnist"}, "found url and preset"),
        ({"preset": "fashion_mnist"}, "Did you mean 'fashion-mnist'"),
        ({"preset": "mnist/tset"}, "Did you mean 'test'"),
        ({"generator": "mine.py"}, "expected module:function"),
        ({"url": "raw", "rows": 3}, "rows does not apply to url"),
        ({"url": "raw", "mirrors": ["other"]}, "mirrors does not apply to local files"),
        ({"url": "raw", "checksum": "sha256:abc"}, "not a digest"),
        ({"url": "ftp://localhost/a"}, "ftp:// is not supported"),
        ({"url": "http:///a.csv"}, "no valid host"),
        ({"url": "http://[/a.csv"}, "no valid host"),
        ({"url": "$HOME/a.csv"}, "url_env"),
        ({"url": " "}, "expected a path or a URL"),
        ({"files": {"../x": "raw"}}, "a column's name"),
        ({"url": "s3://b/k", "endpoint_url": "localhost:9000"}, "https://host:port"),
    ],
)
def test_a_wrong_entry_is_refused_before_any_work(site, entry, message):
    with pytest.raises(Error, match=rf"params.yaml, line \d+: sources.train\[0\].*{message}"):
        _ = site.use(entry).params


@pytest.mark.parametrize(
    "entry",
    [
        {"url": "https://me:hunter2@example.invalid/a.csv"},
        {"url": "https://me:hunter2/x@example.invalid/a.csv"},
        {"url": "https://example.invalid/a.csv?X-Amz-Signature=hunter2"},
        {"url": "https://example.invalid/a.csv?v=1&access_token=hunter2"},
        {"url": "https://example.invalid/a.csv?sv=1&sig=hunter2"},
        {"url": "s3://key:hunter2@bucket/a.csv"},
        {"files": {"x": "https://example.invalid/x.npy?api_key=hunter2"}},
        {"url": "s3://bucket/a", "mirrors": ["https://hunter2@example.invalid/a"]},
        {"url": "s3://bucket/a", "endpoint_url": "https://me:hunter2@example.invalid"},
        {"url": "https://example.invalid/a", "token_env": "hunter2-abc"},
        {"url_env": "https://example.invalid/hunter2"},
    ],
)
def test_credentials_in_params_are_refused_and_not_repeated(site, entry):
    with pytest.raises(Error) as failure:
        _ = site.use(entry).params
    assert "hunter2" not in str(failure.value)


def test_an_ordinary_query_is_no_credential(site):
    url = "https://example.invalid/export?format=csv&id=7&author=x&monkey=1"
    assert site.use(url).params.sources["train"][0].url == url
