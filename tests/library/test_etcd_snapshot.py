"""Snapshots of real etcd, and what is left when one fails."""

import hashlib
import os
import resource
import subprocess
import threading
import tracemalloc

import pytest

from saltern.common.errors import SalternError, TimedOut
from saltern.node.etcd import snapshot
from tests.support.etcd import NEW, OLD, Cluster, Relay

AMPLE = 60
MEGABYTE = 1 << 20


@pytest.mark.parametrize(("version", "tool", "tls"), [(OLD, "etcdctl", 0), (NEW, "etcdutl", 1)])
def test_a_snapshot_is_streamed_and_restores(tmp_path, version, tool, tls):
    path = tmp_path / "new" / "etcd.db"
    with Cluster(tmp_path / "source", version, ["a"], tls=tls) as source:
        for number in range(12):
            source["a"].ctl("put", f"bulk{number}", stdin="x" * MEGABYTE)
        source["a"].ctl("put", "precious", "kept")
        tracemalloc.start()
        try:
            saved = snapshot.save(source.connection(), path, AMPLE)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert saved.revision == source["a"].status()["header"]["revision"]

    assert peak < saved.size / 3
    assert saved.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert (path.stat().st_mode & 0o777, path.stat().st_size) == (0o600, saved.size)

    copy = Cluster(tmp_path / "copy", version, ["b"])
    url = copy["b"].peer_url
    flags = ["--name=b", f"--initial-cluster=b={url}", f"--initial-advertise-peer-urls={url}"]
    restore = [copy.bin / tool, "snapshot", "restore", path, f"--data-dir={copy.directory / 'b'}"]
    subprocess.run([*restore, *flags], check=True, capture_output=True, env={})
    with copy:
        assert copy["b"].ctl("get", "precious", "--print-value-only") == "kept\n"


@pytest.fixture(scope="module")
def relayed(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("etcd"), NEW, ["a"])
    with Relay(cluster["a"]) as relay, cluster:
        yield cluster.connection(), relay


@pytest.fixture
def earlier(tmp_path):
    """An earlier file at the snapshot's path, which must be all that the test leaves."""
    path = tmp_path / "etcd.db"
    path.write_text("earlier")
    yield path
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def on_snapshots(spoil):
    def tamper(path, forward):
        status, body = forward()
        return status, spoil(body) if path.endswith("/snapshot") else body

    return tamper


def without_checksum(body):
    return b"\n".join(body.splitlines()[:-1])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (without_checksum, "is cut short"),
        (lambda body: body.replace(b"AAAA", b"AAAB", 1), "does not match the SHA-256"),
        (lambda body: b'{"error": {"message": "server stopped"}}', "failed: server stopped"),
    ],
)
def test_a_bad_download_replaces_nothing(relayed, earlier, spoil, message):
    connection, relay = relayed
    relay.tamper = on_snapshots(spoil)
    with pytest.raises(TimedOut, match=message):
        snapshot.save(connection, earlier, 3)


def test_a_stalled_download_ends_at_the_deadline(relayed, earlier):
    connection, relay = relayed
    over = threading.Event()
    relay.tamper = on_snapshots(lambda body: over.wait(AMPLE) and body)
    with pytest.raises(TimedOut, match="the download from a failed: timed out"):
        snapshot.save(connection, earlier, 3)
    over.set()


def test_a_failed_write_replaces_nothing(relayed, earlier):
    connection, relay = relayed
    relay.tamper = on_snapshots(lambda body: body)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8192, limits[1]))
    try:
        with pytest.raises(SalternError, match=r"Cannot write .*: File too large"):
            snapshot.save(connection, earlier, AMPLE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_broken_download_is_tried_again(relayed, tmp_path):
    connection, relay = relayed
    faults = [without_checksum]
    relay.tamper = on_snapshots(lambda body: faults.pop()(body) if faults else body)
    saved = snapshot.save(connection, tmp_path / "etcd.db", AMPLE)
    assert (faults, snapshot.verify(saved.path)) == ([], saved.sha256)


def test_the_new_snapshot_is_kept_even_if_the_clock_went_back(tmp_path):
    new = snapshot.next_path(tmp_path)
    future = tmp_path / "etcd-29990101T000000.000000Z.db"
    abandoned, in_progress = tmp_path / ".etcd-partial-a", tmp_path / ".etcd-partial-b"
    for file in (new, future, abandoned, in_progress, tmp_path / "notes.txt"):
        file.touch()
    os.utime(abandoned, (0, 0))
    assert snapshot.surplus(new, keep=1) == [abandoned, future]
