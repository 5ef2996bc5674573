"""Flows on hosts that have Salt and nothing else."""

from tests.support.lab_state import fingerprint, refusal


def test_a_preview_shows_the_plan_and_changes_nothing(new_hosts):
    before = fingerprint(new_hosts)
    result = new_hosts.attempt("bootstrap", test=True)
    assert result.returncode == 0, result.output
    assert "Cluster lab. Bootstrap Kubernetes 1.33.4 with etcd 3.5.16." in result.output
    assert "start etcd on {}, {} and {}".format(*new_hosts.holders("etcd")) in result.output
    assert fingerprint(new_hosts) == before


def test_a_removal_finds_no_cluster(new_hosts):
    arguments = {"target": new_hosts.holders("etcd")[0]}
    assert "no record of a cluster named lab" in refusal(new_hosts, "removal", arguments)


def test_a_port_in_use_and_a_foreign_kubelet_are_refused_together(new_hosts):
    member, worker = new_hosts.holders("etcd")[1], new_hosts.holders("worker")[0]
    unit = "/etc/systemd/system/kubelet.service"
    new_hosts.write(worker, unit, "[Service]\nExecStart=/bin/sleep infinity\n")
    listen = "import socket, time; s = socket.create_server(('', 2379)); time.sleep(120)"
    new_hosts.output(member, "systemd-run", "--collect", "--unit=squatter", "python3", "-c", listen)
    try:
        output = refusal(new_hosts, "bootstrap")
    finally:
        new_hosts.output(member, "systemctl", "stop", "squatter")
        new_hosts.output(worker, "sh", "-c", f"rm {unit} && systemctl daemon-reload")
    assert f"{member} has port 2379 in use, and etcd needs it." in output
    assert f"{worker} has a unit kubelet.service that Saltern did not install." in output
