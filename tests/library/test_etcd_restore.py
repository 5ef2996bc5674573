"""A member's side of snapshot and restore, on real etcd."""

from pathlib import Path

import pytest

from saltern.common import versions
from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from saltern.node.etcd import restore, snapshot
from saltern.node.etcd.outbox import Outbox
from tests.support.etcd import NEW, OLD, Cluster

LEAST_REVISION = 10**13


def unpack(etcd, server, saved, **changed):
    directory, content = etcd.directory / server.name / "restore", Path(saved.path).read_bytes()
    restore.receive(directory, 0, content + b"from a longer snapshot, sent earlier")
    for offset in range(0, len(content), 10_000):
        restore.receive(directory, offset, content[offset : offset + 10_000])
    options = {
        "sha256": saved.sha256,
        "member": server.name,
        "peers": {it.name: it.peer_url for it in etcd.founders},
        "token": "new",
        "least_revision": LEAST_REVISION if versions.etcd_can_bump_revision(etcd.version) else None,
    }
    restore.unpack(directory, etcd.bin, deadline=Deadline(60), **options | changed)
    return directory


@pytest.mark.parametrize("version", [OLD, NEW])
@pytest.mark.parametrize("survivor", ["running", "stopped"])
def test_what_one_survivor_holds_makes_a_new_cluster(tmp_path, version, survivor):
    with Cluster(tmp_path / "etcd", version, ["a", "b", "c"]) as etcd:
        last = etcd["c"]
        last.ctl("put", "precious", "kept")
        old_id = last.status()["header"]["cluster_id"]
        etcd["a"].kill()
        etcd["b"].kill()
        if survivor == "stopped":
            last.process.terminate()
            last.process.wait()
        database = etcd.directory / "c/member/snap/db"
        saved = snapshot.salvage(etcd.connection("c"), database, tmp_path / "out/saved.db", 30)
        assert bool(saved.revision) == (survivor == "running")
        last.kill()

        old_data = database.read_bytes()
        asides = [restore.swap(unpack(etcd, server, saved)) for server in etcd.founders]
        assert (asides[-1] / "member/snap/db").read_bytes() == old_data
        for server in etcd.founders:
            server.start()
        etcd.settle()
        assert etcd["a"].ctl("get", "precious", "--print-value-only").strip() == "kept"
        assert etcd["a"].members() == dict.fromkeys("abc", "voter")
        header = etcd["a"].status()["header"]
        assert header["cluster_id"] != old_id
        assert (header["revision"] >= LEAST_REVISION) == (version == NEW)


def test_what_goes_wrong_on_a_member_leaves_its_data_alone(tmp_path):
    with Cluster(tmp_path / "etcd", NEW, ["a"]) as etcd:
        saved = snapshot.save(etcd.connection(), tmp_path / "saved.db", 30)
        with pytest.raises(snapshot.Damaged, match="not the snapshot that the master sent"):
            unpack(etcd, etcd["a"], saved, sha256="0" * 64)
        with pytest.raises(SalternError, match=r"etcdutl snapshot restore failed: .*scheme"):
            unpack(etcd, etcd["a"], saved, peers={"a": "nowhere:1"})
        with pytest.raises(SalternError, match="no snapshot has been unpacked"):
            restore.swap(etcd.directory / "a/restore")
        assert (etcd.directory / "a/member/snap/db").exists()


@pytest.mark.parametrize("version", [OLD, NEW])
@pytest.mark.parametrize("survivor", ["running", "stopped"])
def test_a_member_without_quorum_tells_how_new_its_data_is(tmp_path, version, survivor):
    with Cluster(tmp_path / "etcd", version, ["a", "b"]) as etcd:
        last = etcd["b"]
        last.ctl("put", "precious", "kept")
        revision = last.status()["header"]["revision"]
        etcd["a"].kill()
        if survivor == "stopped":
            last.process.terminate()
            last.process.wait()
        outbox = Outbox(tmp_path / "out/outgoing.db", etcd.directory / "b/member/snap/db")
        assert outbox.measure(etcd.connection("b"), etcd.bin, 30)["revision"] == revision
        assert list(tmp_path.glob("out/*")) == []
        assert outbox.prepare(etcd.connection("b"), etcd.bin, 30)["revision"] == revision
