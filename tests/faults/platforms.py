"""The demo's two flows on other hosts: Debian 13, IPv6 alone, and dual stack in either order."""

import json
from functools import partial
from ipaddress import ip_address

from tests.faults import checks
from tests.faults.dual_stack import require_both
from tests.faults.replacement import Replacement
from tests.faults.rig import expect
from tests.faults.trial import Scenario


def bootstrap_and_replace(options, require_platform, trial):
    rig, [case] = trial.rig, trial.cases
    rig.replace_lab(**options)
    rig.spend()
    rig.finish("bootstrap")
    with trial.case(case) as row:
        replacement = Replacement.of(rig, "m1")
        rig.finish("removal", replacement.arguments)
        replacement.edit_pillar(rig)
        checks.require_clean(rig, replacement.target)
        row.happened = f"bootstrap and replacement exit 0; {require_platform(rig)}"


def _require_debian_13(rig):
    nodes = [node["status"]["nodeInfo"] for node in checks.objects(rig, "nodes")]
    [(system, runtime)] = {(node["osImage"], node["containerRuntimeVersion"]) for node in nodes}
    expect("Linux 13" in system, f"The Nodes run {system}.")
    return f"every Node runs {system} and {runtime}"


def _require_only_ipv6(rig):
    for host in rig.lab.hosts:
        links = json.loads(rig.output(host, "ip", "-4", "-json", "address"))
        names = [link["ifname"] for link in links]
        expect(names == ["lo"], f"{host} has IPv4 addresses on {names}.")
    pods = checks.objects(rig, "pods", "--all-namespaces")
    addresses = [entry["ip"] for pod in pods for entry in pod["status"].get("podIPs", [])]
    versions = {ip_address(address).version for address in addresses}
    expect(versions == {6}, f"The Pods have the addresses {addresses}.")
    return "no host or Pod has an IPv4 address"


PLATFORMS = {
    "debian-13": partial(bootstrap_and_replace, {"debian": 13}, _require_debian_13),
    "ipv6": partial(bootstrap_and_replace, {"ipv6": True}, _require_only_ipv6),
    "dual-stack": partial(bootstrap_and_replace, {"dual_stack": True}, require_both),
    "ipv6-first": partial(bootstrap_and_replace, {"dual_stack": True, "ipv6": True}, require_both),
}
SCENARIOS = [
    Scenario("platforms", [case], play, fresh=True, own_lab=True)
    for case, play in PLATFORMS.items()
]
