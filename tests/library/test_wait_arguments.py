import pytest

from saltern.common.errors import InvalidInput
from saltern.node import waits

URL = "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("status", value) for value in ("ok", [], 20, True, None)),
        *(("timeout", value) for value in (0, -1, "1m", True, float("inf"), float("nan"), None)),
        *(("successes", value) for value in (0, 1.5, 1000)),
        *(("connect_to", value) for value in ("a:b", "a:1:b", "a:70000", "http://a", 80)),
        *(("header_dict", value) for value in (["hunter"], {"A": "hunter\nB: c"}, {"A b": "c"})),
        *(("unit", value) for value in ("etcd*", "a b", "$(id)", "")),
        ("interval", 0),
        ("match", True),
        ("json", "{}"),
        ("json", {"a": {1}}),
        ("verify_ssl", "no"),
        ("follow_redirects", 1),
        ("key", "/key/without/cert"),
        ("cert", "-----BEGIN hunter"),
    ],
)
def test_a_bad_argument_is_named_even_in_a_dry_run(name, value):
    with pytest.raises(InvalidInput, match=f"^{name}: ") as caught:
        waits.http(URL, dry_run=True, **{name: value})
    assert "hunter" not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        None,
        "a:80",
        "ftp://a",
        "http://",
        "http://a..b",
        "http://[::1",
        "http://a:0",
        "http://a/\nb",
    ],
)
def test_bad_urls(url):
    with pytest.raises(InvalidInput, match=r"^name: "):
        waits.http(url, dry_run=True)


@pytest.mark.parametrize("address", [80, "a", ":80", "::1:80", "a:0", "[a]:80", "http://a:80"])
def test_bad_addresses(address):
    with pytest.raises(InvalidInput, match=r"^name: "):
        waits.port(address, dry_run=True)


def test_problems_are_reported_together():
    with pytest.raises(InvalidInput) as caught:
        waits.http("a", status=1, timeout="x")
    assert [line.split(":")[0] for line in caught.value.problems] == ["name", "status", "timeout"]


def test_a_missing_file_fails_a_real_wait_and_is_noted_by_a_dry_run(tmp_path):
    cert = tmp_path / "later.crt"
    with pytest.raises(InvalidInput, match=f"cert: {cert} does not exist"):
        waits.http(URL, cert=cert)
    assert f"{cert} does not exist" in waits.http(URL, cert=cert, dry_run=True)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss@a:1/b?c=d&e&Zg==#f", "https://***@a:1/b?c=***&***&***"),
        ("http://me:p/s#s@a/b", "http://***@a/b"),
        ("me:pass@a/b", "***@a/b"),
        ("http://[::1]:80/@me", "http://[::1]:80/@me"),
    ],
)
def test_redaction(url, shown):
    assert waits.redact_url(url) == shown
