"""One host with every role, which then grows, on versions and modes that no other test runs."""

import platform

import yaml

from saltern_lab.layout import MASTER
from tests.faults import checks
from tests.faults.rig import PILLAR

ARCH = "arm64" if platform.machine() == "aarch64" else "amd64"


def test_one_host_grows_into_three_members(disposable_hosts):
    rig = disposable_hosts
    pillar = rig.pillar()
    hosts = pillar["nodes"]
    pillar["nodes"] = {MASTER: {**hosts[MASTER], "roles": ["admin", "kube-master", "kube-minion"]}}
    rig.write(MASTER, PILLAR, yaml.safe_dump({"saltern": pillar}))
    rig.configure(
        kubernetes={"version": "1.34.3"},
        etcd={"version": "3.4.23", "on_workers": True},
        flannel={"subnet_manager": "etcd", "give_every_node_full_etcd_access": True},
        kube_proxy={"mode": "nftables"},
    )
    rig.output(MASTER, "ln", "--symbolic", "/bin/false", "/usr/bin/etcd")  # the host's own
    kubelet = f"dl.k8s.io/release/v1.34.3/bin/linux/{ARCH}/kubelet"
    tampered = rig.attempt(
        "bootstrap", {"saltern": {"downloads": {"checksums": {kubelet: "f" * 64}}}}
    )
    assert tampered.returncode == 1
    assert "does not match actual checksum" in tampered.output, tampered.output
    assert not rig.succeeds(MASTER, "test", "-e", "/opt/saltern/kubernetes/1.34.3/kubelet")

    rig.finish("bootstrap")
    assert checks.status(rig, MASTER)["Status"]["version"] == "3.4.23"
    assert rig.operator.voters(MASTER) == [MASTER]
    assert rig.operator.nodes() == {MASTER: True}

    rig.configure(nodes={name: hosts[name] for name in ("w1", "w2")})
    output = rig.finish("bootstrap")
    order = [output.index(it) for it in ("w1 as a learner", "promote w1", "w2 as a learner")]
    assert order == sorted(order)
    assert rig.operator.voters("w2") == [MASTER, "w1", "w2"]
    assert rig.operator.nodes() == dict.fromkeys([MASTER, "w1", "w2"], True)
