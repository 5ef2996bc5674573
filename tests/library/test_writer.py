"""The lab's writing client, against a stand-in for the API that can fail and forget."""

import json
import subprocess
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import requests

from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, SalternError
from saltern_lab.writer import Writer
from saltern_lab.writer_client import Client, Job
from tests.support import servers
from tests.support.certificates import Authority


class ConfigMaps:
    """Lists two at a time. Acknowledges the `forgotten` writes without storing them."""

    def __init__(self, forgotten=(), refused=()):
        self.forgotten, self.refused = forgotten, refused
        self.readable = True
        self.admits_newcomers = True
        self.connections = set()
        self.closing = set()
        self.read_on = []
        self.items = []

    def __call__(self, request):
        request.protocol_version, request.close_connection = "HTTP/1.1", False
        if self.admits_newcomers:
            self.connections.add(request.connection)
        is_closing = request.command == "GET" and request.connection in self.closing
        if is_closing or request.connection not in self.connections:
            request.close_connection = True
            return
        status, body = self.create(request) if request.command == "POST" else self.page(request)
        servers.answer(status, json.dumps(body))(request)

    def create(self, request):
        item = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        number = int(item["data"]["number"])
        if number in self.refused:
            return 503, {}
        if number not in self.forgotten:
            self.items.append(item)
        return 201, item

    def page(self, request):
        self.read_on.append(request.connection)
        start = int(parse_qs(urlsplit(request.path).query).get("continue", [0])[0])
        more = {"continue": str(start + 2)} if self.items[start + 2 :] else {}
        return 200 if self.readable else 500, {"metadata": more, "items": self.items[start:][:2]}


@pytest.fixture
def api():
    return ConfigMaps()


@pytest.fixture
def make_writer(api, tmp_path):
    authority = Authority(tmp_path)
    client = authority.issue("client")
    files = {"ca.crt": authority.cert, "client.crt": client.cert, "client.key": client.key}
    credentials = {name: Path(path).read_text() for name, path in files.items()}
    with servers.serve(api, tls=authority.issue("server"), client_ca=authority.cert) as server:
        yield lambda **options: Writer(
            subprocess.Popen, server.url, credentials, interval=0.05, timeout=30, **options
        )


def wait_until(writer, condition):
    def check():
        if not condition(report := writer.report()):
            raise NotYet(str(report))

    until(Deadline(60), "the writer", check, interval=0.05)


def test_a_lost_write_is_noticed_and_a_refused_one_is_not_lost(api, make_writer):
    api.forgotten, api.refused = {1, 9}, range(3, 9)
    with make_writer() as writer:
        wait_until(writer, lambda report: report.acknowledged > 5)
        report = writer.stop()
        assert writer.lost() == [1, 9]
    assert (report.acknowledged, report.failed) == (len(api.items) + 2, 6)
    assert report.longest_gap >= 6 * 0.05
    assert [error[:3] for error in report.errors] == ["503"]


def test_an_outage_that_never_ends_counts_as_a_gap_and_fails_reads(api, make_writer):
    api.refused = range(1, 10**6)
    with make_writer(read=True) as writer:
        api.readable = False
        wait_until(writer, lambda report: report.failed > 6 and report.failed_reads)
        wait_until(writer, lambda report: report.failed_resending_reads)
        report = writer.stop()
        api.readable = True
        assert writer.lost() == []
    assert report.acknowledged == 1
    assert report.longest_gap >= 6 * 0.05
    assert 0 < report.failed_reads < report.reads
    assert 0 < report.failed_resending_reads < report.resending_reads
    assert [error[:3] for error in report.errors] == ["503", "500"]
    assert [error[:3] for error in report.read_errors] == ["500"]


def test_only_the_reader_that_reconnects_notices_that_new_connections_fail(api, make_writer):
    with make_writer(read=True) as writer:
        api.admits_newcomers = False
        wait_until(writer, lambda report: report.failed_reconnects > 2)
        report = writer.stop()
    assert (report.failed, report.failed_reads, report.failed_resending_reads) == (0, 0, 0)
    assert report.unexpected_read_errors == report.errors
    assert report.failed_reconnects < report.reconnects
    assert ["RemoteDisconnected" in error for error in report.errors] == [True]


def test_only_the_reader_that_never_resends_notices_that_kept_connections_close(api, make_writer):
    def kept():
        return {it for it in api.read_on if api.read_on.count(it) > 1}

    with make_writer(read=True) as writer:
        wait_until(writer, lambda _: len(kept()) == 2)
        api.closing = kept()
        wait_until(writer, lambda _: len(kept() - api.closing) == 2)
        report = writer.stop()
    assert (report.failed_reads, report.failed_resending_reads) == (1, 0)
    assert ["RemoteDisconnected" in error for error in report.read_errors] == [True]
    assert report.unexpected_read_errors == ()


def close(request):
    request.close_connection = True


OK = servers.answer(200, "{}")
STOPPING = servers.answer(503, **{"Retry-After": "1"})


@pytest.fixture
def read_from(tmp_path):
    """Read once with the resending client. Return its error, and how many requests it sent."""
    authority = Authority(tmp_path)
    client, credentials = authority.issue("client"), tmp_path / "credentials"
    credentials.mkdir()
    files = {"ca.crt": authority.cert, "client.crt": client.cert, "client.key": client.key}
    for name, path in files.items():
        (credentials / name).write_text(Path(path).read_text())

    def read(*replies, timeout=30):
        with servers.serve(*replies, tls=authority.issue("server")) as server:
            try:
                Client(Job("resend", server.url, str(credentials), "", 0, 0, timeout)).read(0)
            except requests.RequestException as error:
                return str(error), len(server.requests)
            return None, len(server.requests)

    return read


@pytest.mark.parametrize("fault", [close, STOPPING], ids=["closed", "retry-after"])
def test_a_read_that_a_stopping_server_turns_away_is_sent_again(read_from, fault):
    assert read_from(fault, OK) == (None, 2)


@pytest.mark.parametrize(
    ("replies", "cause", "sent"),
    [
        ([close, close], "RemoteDisconnected", 2),
        ([close, STOPPING], "503", 2),
        ([STOPPING, close], "RemoteDisconnected", 2),
        ([servers.answer(503)], "503", 1),
        ([servers.answer(500)], "500", 1),
    ],
)
def test_a_read_is_resent_once_at_most_and_for_no_other_answer(read_from, replies, cause, sent):
    error, requests_sent = read_from(*replies, OK)
    assert cause in error
    assert requests_sent == sent


def test_a_read_that_times_out_is_not_resent(read_from):
    error, _ = read_from(servers.silent, OK, timeout=1)
    assert "timed out" in error


def test_a_writer_that_never_gets_through_says_why_and_ends(api, make_writer):
    api.refused = range(10**6)
    with pytest.raises(SalternError, match=r"(?s)503.*limit of 0.2 s"), make_writer(seconds=0.2):
        pass
