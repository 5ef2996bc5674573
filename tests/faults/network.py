"""A change of the MTU, and a path that loses only large packets."""

import json
import re

from tests.faults.rig import expect
from tests.faults.trial import Scenario


def mtu(trial):
    rig = trial.rig
    standard, hosts = rig.pillar(), rig.holders("control-plane", "worker")
    broken = rig.holders("worker")[0]
    with trial.case("large-packets") as row:
        # Each segment has its own packet then, as it would on a wire.
        for host in hosts:
            rig.output(host, "ip", "link", "set", "flannel.1", "gso_max_segs", "1")
        rig.cut_off(broken, "udp dport 8472 meta length > 1400")
        result = rig.attempt("verify", {"saltern": {"timeouts": {"check": 30}}})
        named = re.search(rf"Large packets are lost .*{broken}.*MTU of 1450", result.output)
        expect(result.returncode == 1 and named, result.output[-2500:])
        row.happened = f"{broken} dropped overlay packets above 1400 bytes; the check named it"

    with trial.case("mtu-lowered") as row:
        rig.configure(flannel={"mtu": 1400})
        output = rig.finish("update")
        expect("keep an MTU of 1450" in output, "The result does not mention the Pods.")
        _require_devices(rig, hosts, 1350)
        rig.finish("verify")
        row.happened = "every node's devices have 1350, and the check passes on that same path"

    with trial.case("mtu-raised") as row:
        rig.heal()
        rig.write_pillar(standard)
        rig.finish("update")
        _require_devices(rig, hosts, 1450)
        row.happened = "with the setting deleted, they have 1450 again"


def _require_devices(rig, hosts, wanted):
    for host in hosts:
        links = json.loads(rig.output(host, "ip", "-json", "link"))
        found = {it["ifname"]: it["mtu"] for it in links if it["ifname"] in ("flannel.1", "cni0")}
        expect("flannel.1" in found and {*found.values()} == {wanted}, f"{host} has {found}.")


SCENARIOS = [Scenario("network", ["large-packets", "mtu-lowered", "mtu-raised"], mtu)]
