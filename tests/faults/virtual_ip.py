"""A virtual address that is added to a running cluster, and the hosts that hold it going away."""

import json
import re

from saltern.common.deadline import Deadline
from saltern_lab import layout
from saltern_lab.layout import MASTER
from tests.faults import checks, disasters
from tests.faults.replacement import Replacement
from tests.faults.rig import expect
from tests.faults.trial import Scenario

ADDRESS, OTHER_CLUSTERS = "192.0.2.100", "192.0.2.101"
CONFIG = "/etc/saltern/keepalived/vrrp.conf"
LONGEST_INTERRUPTION = 5


def holders(rig, address=ADDRESS):
    running = [host for host in rig.lab.hosts if host not in rig.down]
    return [
        host for host in running if rig.output(host, "ip", "-o", "address", "show", "to", address)
    ]


def holder(rig, address=ADDRESS, besides=None):
    def check():
        found = holders(rig, address)
        expect(len(found) == 1 and found != [besides], f"{address} is on {found}.")
        return found[0]

    return checks.eventually(f"one holder of {address}", check, 30)


def lifecycle(trial):
    rig = trial.rig
    with trial.case("refused") as row:
        rig.configure(api={"virtual_ip": layout.GATEWAY})
        rig.refusal("update", None, f"{layout.GATEWAY} is in use")
        rig.configure(api={"virtual_ip": "198.51.100.7"})
        rig.refusal("update", None, "m1 is not on the network of api.virtual_ip")
        row.happened = "an address in use, and one on no node's network: each refused"
    with trial.case("added") as row:
        rig.configure(api={"virtual_ip": ADDRESS, "external_fqdn": None})
        rig.finish("update")
        row.happened = f"exit 0; {holder(rig)} holds it, and Dex's issuer is there"
        printed = rig.output(MASTER, "salt-run", "saltern.kubeconfig")
        expect(printed.count(f"https://{ADDRESS}:") == 2, printed)
    trial.client = {"address": ADDRESS}
    for case, play in (
        ("two-clusters", _two_clusters),
        ("haproxy-stopped", _haproxy_stopped),
        ("powered-off", _powered_off),
    ):
        with trial.case(case) as row:
            row.happened = play(trial)
    for case, play in (("replaced", _replaced), ("rebooted", _rebooted)):
        with trial.case(case, reads=True) as row:
            row.happened = play(rig)
    trial.client = {}
    with trial.case("taken-out", loses_writes=True) as row:
        rig.configure(api={"virtual_ip": None, "external_fqdn": layout.API_NAME})
        rig.finish("update")
        expect(not holders(rig), f"{holders(rig)} still hold it.")
        row.happened = "exit 0; no host has the address"


def _two_clusters(trial):
    """A worker plays another cluster's node, with the very same router ID."""
    rig, first = trial.rig, holder(trial.rig)
    text = rig.output(first, "cat", CONFIG).replace(ADDRESS, OTHER_CLUSTERS)
    text = re.sub(r"priority \d+", "priority 254", re.sub(r"track_script {[^}]*}", "", text))
    rig.write("w1", "/etc/keepalived/keepalived.conf", f"{text}\n")
    rig.output("w1", "systemctl", "start", "keepalived")
    try:
        expect(holder(rig, OTHER_CLUSTERS) == "w1", "The other cluster has no address.")
        rig.output(first, "systemctl", "restart", "saltern-keepalived")
        holder(rig, besides=first)
        expect(holders(rig, OTHER_CLUSTERS) == ["w1"], "The other cluster has lost its address.")
    finally:
        rig.output("w1", "systemctl", "stop", "keepalived")
    return "beside another address with the same router ID, each is held, and this one still moves"


def _haproxy_stopped(trial):
    rig, first = trial.rig, holder(trial.rig)
    rig.output(first, "systemctl", "stop", "haproxy")
    second = holder(rig, besides=first)
    rig.output(first, "systemctl", "start", "haproxy")
    disasters.require_healthy_status(rig)
    expect(holders(rig) == [second], "It has moved back.")
    return f"it moved from {first} to {second}, and stayed there"


def _powered_off(trial):
    """Its host leads etcd too, which is the worst case."""
    rig, first = trial.rig, holder(trial.rig)
    checks.make_leader(rig, first)
    rig.power_off(first)
    second, clock = holder(rig), Deadline(15)
    checks.eventually("time to pass", lambda: expect(not clock.remaining, "it has not"))
    gap = trial.report().longest_gap
    report = json.loads(disasters.runner(rig, "status", "--out=json").stdout)
    expect(report["virtual_ip"]["holders"] == [second], report)
    rig.heal()
    checks.require_health(rig)
    expect(gap <= LONGEST_INTERRUPTION, f"No write for {gap:.1f} s: {trial.report().errors}")
    return f"{first}, which led etcd too, lost power; {second} took over"


def _replaced(rig):
    replacement = Replacement.of(rig, holder(rig))
    replacement.finish(rig)
    return f"exit 0; it moved from {replacement.target} to {holder(rig)}"


def _rebooted(rig):
    first = holder(rig)
    rig.finish("update", {"only": [first], "reboot": True})
    return f"exit 0; it moved from {first} to {holder(rig, besides=first)}"


CASES = [
    *("refused", "added", "two-clusters", "haproxy-stopped", "powered-off"),
    *("replaced", "rebooted", "taken-out"),
]
SCENARIOS = [Scenario("virtual-ip", CASES, lifecycle)]
