"""Flows on hosts that have Salt and nothing else."""

from tests.support.lab_state import fingerprint, refusal


def test_a_preview_shows_the_plan_and_changes_nothing(rig):
    before = fingerprint(rig)
    result = rig.attempt("bootstrap", test=True)
    assert result.returncode == 0, result.output
    assert "Cluster lab. Bootstrap Kubernetes 1.33.4 with etcd 3.5.16." in result.output
    assert "start etcd on m1, m2 and m3" in result.output
    assert fingerprint(rig) == before


def test_a_removal_finds_no_cluster(rig):
    assert "no record of a cluster named lab" in refusal(rig, "removal", {"target": "m1"})


def test_a_port_in_use_and_a_foreign_kubelet_are_refused_together(rig):
    unit = "/etc/systemd/system/kubelet.service"
    rig.write("w1", unit, "[Service]\nExecStart=/bin/sleep infinity\n")
    listen = "import socket, time; s = socket.create_server(('', 2379)); time.sleep(120)"
    rig.output("m2", "systemd-run", "--collect", "--unit=squatter", "python3", "-c", listen)
    try:
        output = refusal(rig, "bootstrap")
    finally:
        rig.output("m2", "systemctl", "stop", "squatter")
        rig.output("w1", "sh", "-c", f"rm {unit} && systemctl daemon-reload")
    assert "m2 has port 2379 in use, and etcd needs it." in output
    assert "w1 has a unit kubelet.service that Saltern did not install." in output
