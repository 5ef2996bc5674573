"""A running IPv4 cluster turns to dual stack, and then loses a node and its data."""

import json
from ipaddress import ip_address

from saltern.common.model import host_port
from saltern_lab import layout
from tests.faults import checks, disasters, web
from tests.faults.replacement import Replacement
from tests.faults.rig import expect
from tests.faults.trial import Scenario


def turned_on(trial):
    rig = trial.rig
    rig.replace_lab(dual_stack=True)
    rig.spend()
    dual = rig.pillar()
    rig.write_pillar({**dual, **layout.cluster(layout.IPV4)})
    rig.finish("bootstrap")
    url = web.deploy(rig)
    rig.operator.kubectl("label", "node", "w1", "site=own")
    before, snapshot = _subnets(rig), disasters.snapshot(rig)
    rig.write_pillar(dual)
    with trial.case("killed") as row, web.calling(rig, url, row), rig.start("update") as run:
        run.reach(run.find("a Pod subnet in each family")[1])
        row.happened = run.kill_by(trial.random("kill").uniform(0, 3))
        rig.refusal("update", {"cancel": True}, "has turned to dual stack")
    with trial.case("turned-on") as row, web.calling(rig, url, row):
        rig.finish("update")
        converted = _subnets(rig)
        expect({name: own[:1] for name, own in converted.items()} == before, f"{converted}")
        expect(
            "node/w1" in rig.operator.kubectl("get", "nodes", "-l", "site=own", "-o", "name"),
            "w1 has lost a label.",
        )
        row.happened = f"exit 0; each Node has kept its subnet and labels; {require_both(rig)}"
    with trial.case("restored-from-before", loses_writes=True) as row:
        rig.finish("restore", {"snapshot": snapshot, "confirm": "lab"})
        expect(_subnets(rig) == converted, f"The Nodes have other subnets: {_subnets(rig)}")
        row.happened = "exit 0; the Nodes have the same two subnets again"
    web.delete(rig)
    with trial.case("replaced") as row:
        replacement = Replacement.of(rig, "m1")
        rig.finish("removal", replacement.arguments)
        replacement.edit_pillar(rig)
        row.happened = f"exit 0; {require_both(rig)}"
    with trial.case("restored", loses_writes=True) as row:
        rig.finish("restore", {"snapshot": disasters.snapshot(rig), "confirm": "lab"})
        row.happened = f"exit 0; {require_both(rig)}"
    with trial.case("second-family-blocked") as row:
        rig.cut_off("w2", "meta nfproto ipv6 udp dport 8472")
        result = rig.attempt("verify", {"saltern": {"timeouts": {"check": 30}}})
        rig.heal()
        expect(result.returncode and "cannot reach fd00:10:244:" in result.output, result.output)
        rig.finish("verify")
        row.happened = "w2 dropped the IPv6 overlay; the check named the path and the address"


def require_both(rig):
    """Every Pod has both families, and DNS answers from a node at its Service's two addresses."""
    for pod in checks.objects(rig, "pods", "--all-namespaces"):
        versions = {ip_address(it["ip"]).version for it in pod["status"].get("podIPs", [])}
        is_due = pod["status"]["phase"] == "Running" and not pod["spec"].get("hostNetwork")
        expect(versions == {4, 6} or not is_due, f"{pod['metadata']['name']} has IPv{versions}.")
    dns = json.loads(
        rig.operator.kubectl("get", "service/kube-dns", "-n", "kube-system", "-o", "json")
    )
    expect(len(dns["spec"]["clusterIPs"]) == 2, f"DNS is at {dns['spec']['clusterIPs']}.")
    for address in dns["spec"]["clusterIPs"]:
        curl = ("curl", "--fail", "--max-time", "3", f"http://{host_port(address, 9153)}/metrics")
        checks.eventually(f"CoreDNS at {address}", lambda it=curl: rig.output("w1", *it))
    return "every Pod has both families, and a Service answers in both"


def _subnets(rig):
    return {it["metadata"]["name"]: it["spec"]["podCIDRs"] for it in checks.objects(rig, "nodes")}


CASES = [
    *("killed", "turned-on", "restored-from-before"),
    *("replaced", "restored", "second-family-blocked"),
]
SCENARIOS = [Scenario("dual-stack", CASES, turned_on, fresh=True, own_lab=True)]
