"""Getting a real etcd out of NOSPACE."""

import subprocess

import pytest

from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError, TimedOut
from saltern.node.etcd import maintenance, tools
from saltern.node.etcd.survey import survey
from saltern.node.etcd.watch import Watch
from tests.support.etcd import NEW, OLD, Cluster, eventually

QUOTA = 4 * 2**20
PATIENCE = 60


def fill(server):
    for _ in range(200):
        try:
            server.ctl("put", "rewritten", stdin="x" * 500_000)
        except subprocess.CalledProcessError as error:
            return error.stderr
    return "It never filled up."


@pytest.mark.parametrize("version", [OLD, NEW])
def test_a_database_full_of_history_takes_writes_again(tmp_path, version):
    cluster = Cluster(tmp_path, version, ["a"])
    server = cluster["a"]
    server.flags = {"quota-backend-bytes": QUOTA}
    with cluster:
        connection = cluster.connection()
        server.ctl("put", "precious", "kept")
        assert "space exceeded" in fill(server)
        eventually(lambda: survey(connection).is_out_of_space)
        maintenance.wait_serving(connection, Deadline(PATIENCE))
        with pytest.raises(TimedOut, match="space exceeded"):
            maintenance.write(connection, Deadline(0.1))
        with pytest.raises(SalternError, match="The NOSPACE alarm stays: a holds"):
            maintenance.disarm(Watch(connection, PATIENCE), QUOTA // 2)

        for _ in range(2):  # as each later member asks again
            maintenance.compact(connection, Deadline(PATIENCE))
        server.kill()
        maintenance.defragment(cluster.bin, tmp_path / "a", Deadline(PATIENCE))
        server.start()
        maintenance.wait_serving(connection, Deadline(PATIENCE))

        assert maintenance.disarm(Watch(connection, PATIENCE), QUOTA)
        assert not maintenance.disarm(Watch(connection, PATIENCE), QUOTA)
        maintenance.write(connection, Deadline(PATIENCE))
        assert server.ctl("get", "precious", "--print-value-only").strip() == "kept"
        assert server.ctl("get", "/saltern", "--prefix") == ""


def test_a_missing_tool_is_named(tmp_path):
    with pytest.raises(SalternError, match=r"Cannot run .*/etcdctl: No such file"):
        tools.run(tmp_path, Deadline(PATIENCE), "defrag")
