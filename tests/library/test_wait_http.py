import socket
import threading
import time

import psutil
import pytest

from saltern.common.errors import InvalidInput, TimedOut
from saltern.node import waits
from saltern.node.waits import attempts
from tests.support.certificates import Authority
from tests.support.servers import answer, raw, refusing, serve, silent

OK = b"HTTP/1.1 200 OK\r\n"


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="module")
def other_ca(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("other"), "other")


def failure(url, expected, **arguments):
    """The message of a failed wait. A busy machine gets longer to reach the `expected` cause."""
    for timeout in (0.1, 1, 5):
        with pytest.raises(TimedOut) as caught:
            waits.http(url, timeout=timeout, **arguments)
        if expected in str(caught.value):
            break
    assert expected in str(caught.value)
    return str(caught.value)


def test_successes_must_come_in_a_row():
    with serve(answer(), answer(503), answer()) as server:
        assert "(4 tries): status 200" in waits.http(server.url, successes=2, interval=0.01)


def test_a_flapping_server_is_described():
    expected = r"only \d+ of 30 times in a row. Before that: status 503"
    with serve(answer(503), answer(delay=0.1)) as server, pytest.raises(TimedOut, match=expected):
        waits.http(server.url, successes=30, interval=0.01, timeout=2)


def test_ipv6():
    with serve(host="::1") as server:
        waits.http(server.url)
        waits.port(server.address)
    assert server.requests[0].headers["Host"] == f"[::1]:{server.port}"


def test_a_refusal_is_named():
    with refusing() as address:
        failure(f"http://{address}", f"connection refused at {address}")
        with pytest.raises(TimedOut, match=r"\(\d+ tries\). Last seen: connection refused"):
            waits.port(address, timeout=1)


@pytest.mark.parametrize(
    ("reply", "arguments"),
    [
        (answer(401), {"status": [200, "401"]}),
        (answer(302, Location="/login"), {"status": 302}),
        (answer(body="a [+]ping (ok"), {"match": "[+]ping (ok"}),
        (answer(body='{"a": {"b": 1, "c": 2}, "d": 3}'), {"json": {"a": {"b": 1}}}),
        (answer(body='{"1": [{"a": 1}, {"a": 2, "b": 3}]}'), {"json": {1: [{"a": 2}]}}),
        (raw(OK + b"\r\nready", b"x" * 65536, 0), {"match": "ready"}),
        (raw(OK + b"Content-Type: a/b; charset=latin-1\r\n\r\npr\xeat"), {"match": "prêt"}),
    ],
)
def test_good_answers(reply, arguments):
    with serve(reply) as server:
        assert "(1 try)" in waits.http(server.url, **arguments)


@pytest.mark.parametrize(
    ("reply", "arguments", "expected"),
    [
        (answer(404, "no such\npath\x1b"), {}, "status 404, not 200. Body: no such path?"),
        (answer(307, Location="/login?t=x"), {}, "status 307, a redirect to /login?t=***"),
        (answer(302, Location="/"), {"follow_redirects": True}, "more than 10 redirects"),
        (answer(302, Location="file:///x"), {"follow_redirects": True}, "not an HTTP URL"),
        (answer(body="abc"), {"match": "a.c"}, "the body lacks 'a.c'"),
        (answer(body="<p>"), {"json": {}}, "the body is not JSON"),
        (answer(body='{"a": "true"}'), {"json": {"a": True}}, 'json.a is "true", not true'),
        (answer(body='{"a": 1}'), {"json": {"a": True}}, "json.a is 1, not true"),
        (answer(body='{"a": {}}'), {"json": {"a": {"b": None}}}, "json.a.b is missing"),
        (answer(body='{"a": [1]}'), {"json": {"a": [2]}}, "json.a has no item like 2"),
        (raw(OK + b"\r\n", b"x" * 65536, 0), {"match": "y"}, "the first 1 MiB of the body lacks"),
        (raw(OK + b"Content-Length: 9\r\n\r\nok"), {}, "in the middle of the body"),
        (raw(b"SSH-2.0\r\n"), {}, "not HTTP: SSH-2.0"),
        (raw(b""), {}, "closed the connection without answering"),
        (silent, {}, "no complete answer came"),
        (raw(OK + b"X-Slow: ", b"x"), {}, "no complete answer came"),
        (raw(OK + b"\r\n", b"x"), {}, "status 200, but the body did not end"),
    ],
)
def test_bad_answers(reply, arguments, expected):
    with serve(reply) as server:
        failure(server.url, expected, **arguments)


def test_a_try_cut_short_by_the_deadline_does_not_hide_the_last_answer():
    with serve(answer(404), silent) as server, pytest.raises(TimedOut, match="status 404"):
        waits.http(server.url, timeout=1.5, interval=1)


def test_neither_a_lost_connection_nor_a_slow_server_fails_the_wait(monkeypatch):
    monkeypatch.setattr(attempts, "PATIENCE", 0.1)
    with serve(silent, answer()) as server:
        assert "is ready" in waits.http(server.url, timeout=20)
    with serve(answer(delay=0.5)) as server:
        assert "is ready" in waits.http(server.url, timeout=20)


def wait_threads():
    return [thread for thread in threading.enumerate() if thread.name == "saltern-background"]


def settles(condition):
    end = time.monotonic() + 10
    while not condition() and time.monotonic() < end:
        time.sleep(0.02)
    return condition()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_abandoned_attempts_leave_nothing(monkeypatch, scheme):
    monkeypatch.setattr(attempts, "PATIENCE", 0.02)
    with socket.create_server(("127.0.0.1", 0), backlog=2) as never_accepts:
        port = never_accepts.getsockname()[1]
        failure(f"{scheme}://127.0.0.1:{port}", "connected, but")
        assert settles(lambda: not wait_threads())
        assert not [c for c in psutil.Process().net_connections() if c.raddr[1:] == (port,)]


def test_a_hung_resolver_costs_one_thread(monkeypatch):
    release, calls = threading.Event(), []

    def hang(*arguments, **_):
        calls.append(arguments)
        release.wait()

    monkeypatch.setattr(attempts, "PATIENCE", 0.02)
    monkeypatch.setattr(socket, "getaddrinfo", hang)
    try:
        with pytest.raises(TimedOut, match="the resolver did not answer for localhost"):
            waits.port("localhost:1", timeout=1)
        assert len(calls) == 1
        assert settles(lambda: len(wait_threads()) == 1)
    finally:
        release.set()


def test_proxies_and_netrc_are_ignored(monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login me password secret")
    with serve() as proxy, serve() as server:
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        waits.http(server.url)
    assert not proxy.requests
    assert "Authorization" not in server.requests[0].headers


@pytest.mark.parametrize("form", ["{to}", "127.0.0.1", "api.test:{port}:{to}", "::127.0.0.1:"])
def test_connect_to_changes_only_the_connection(ca, form):
    with serve(tls=ca.issue("api", ["api.test"])) as server:
        route = form.format(to=server.address, port=server.port)
        waits.http(f"https://api.test:{server.port}", ca_bundle=ca.cert, connect_to=route)
    assert server.server_names == ["api.test"]
    assert server.requests[0].headers["Host"] == f"api.test:{server.port}"


def test_connect_to_for_another_host_does_not_apply():
    with serve() as server, serve() as other:
        waits.http(server.url, connect_to=f"api.test::{other.address}")
    assert (len(server.requests), len(other.requests)) == (1, 0)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"sans": ["api.test"]}, "lacks the name 127.0.0.1"),
        ({"valid_days": (-2, -1)}, "has expired"),
        ({"valid_days": (1, 2)}, "is not valid yet"),
    ],
)
def test_certificate_faults(ca, fault, expected):
    with serve(tls=ca.issue("server", **fault)) as server:
        failure(server.url, expected, ca_bundle=ca.cert)
        assert "is ready" in waits.http(server.url, verify_ssl=False)


def test_another_issuer(ca, other_ca):
    with serve(tls=other_ca.issue("server")) as server:
        failure(server.url, f"an issuer that is not in {ca.cert}", ca_bundle=ca.cert)


def test_client_certificates(ca, other_ca):
    good, bad = ca.issue("client"), other_ca.issue("client")
    with serve(tls=ca.issue("server"), client_ca=ca.cert) as server:
        assert "is ready" in waits.http(server.url, ca_bundle=ca.cert, **vars(good))
        failure(server.url, "wants a client certificate", ca_bundle=ca.cert)
        failure(server.url, "rejected the client certificate", ca_bundle=ca.cert, **vars(bad))
        with pytest.raises(InvalidInput, match="key values mismatch"):
            waits.http(server.url, cert=good.cert, key=bad.key)
        with pytest.raises(InvalidInput, match="holds no PEM certificates"):
            waits.http(server.url, ca_bundle=good.key)


def test_redirects_keep_credentials_within_the_origin():
    with serve() as other:
        away = answer(302, Location=other.url)
        with serve(answer(302, Location="/next"), away) as server:
            url = f"http://me:p%40ss@{server.address}"
            waits.http(url, header_dict={"X-Token": "t"}, follow_redirects=True)
    sent = [(r.headers["Authorization"], r.headers["X-Token"]) for r in server.requests]
    assert sent == [("Basic bWU6cEBzcw==", "t")] * 2
    assert not {"Authorization", "X-Token"} & set(other.requests[0].headers)


def test_redirects_keep_the_client_certificate_and_tls(ca):
    pair = ca.issue("both")
    arguments = {"ca_bundle": ca.cert, "follow_redirects": True, **vars(pair)}
    with serve(tls=pair, client_ca=ca.cert) as other, serve() as plain:
        with serve(answer(302, Location=other.url), tls=pair) as server:
            failure(server.url, "wants a client certificate", **arguments)
        with serve(answer(302, Location=plain.url), tls=pair) as server:
            failure(server.url, "would leave TLS", **arguments)
    assert other.requests == plain.requests == []


def test_credentials_that_the_server_repeats_are_masked():
    body = "x" * 170 + " hunter1 hunter/2 hunter3-is-longer-than-the-quoted-part"
    with serve(answer(403, body)) as server:
        message = failure(
            f"http://me:hunter1@{server.address}/?t=hunter%2F2",
            "*** *** ***",
            header_dict={"Authorization": "Bearer hunter3-is-longer-than-the-quoted-part"},
        )
    assert "hunter" not in message
