"""`salt-run saltern.discover`: the pillar of a kubeadm cluster. It changes nothing."""

import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import yaml

from saltern.common.errors import Refused
from saltern.common.wording import listed
from saltern.flows.adopt import live as asking
from saltern.flows.adopt import obstacles
from saltern.flows.adopt.pillar import Described
from saltern.node.kube.kubeadm import Cluster
from saltern.observe.fleet import Call
from saltern.observe.master import Master
from saltern.observe.observation import Host, Observer

FORMAT = 1
_ASKING = 30.0


def report(master: Master, minion: str, accepted: Collection[str]) -> tuple[dict[str, Any], str]:
    """As data, and as an SLS file. `accepted` are the minions among which to look for the Nodes."""
    _observed(master, [minion])
    if "apiserver" not in asking.described(master.fleet, [minion])[minion]["pods"]:
        raise Refused(
            f"{minion} has no static Pod of kube-apiserver.",
            "Name a control-plane node of a cluster that kubeadm still runs.",
        )
    cluster = asking.cluster(master.fleet, minion)
    holders = _holders(master, cluster, accepted)
    minions = {
        name: holders[node["address"]][0]
        for name, node in cluster["nodes"].items()
        if len(holders[node["address"]]) == 1
    }
    if minion not in minions.values():
        raise Refused(
            f"{minion} cannot be matched to a Node.",
            "One Node's address must be on this minion, and on no other.",
        )
    at_endpoint = (name for address in cluster["endpoint_addresses"] for name in holders[address])
    hosts = _observed(master, {*minions.values(), *at_endpoint})
    live = asking.Live(cluster, minions, asking.described(master.fleet, hosts), hosts)
    found = Described(live)
    problems = obstacles.of_cluster(live, found.pillar)
    text = [
        "#!yaml",  # no Jinja, since the site's files may have its braces
        *_comment("This cluster cannot be adopted as it is:", problems),
        *_comment("Not carried over:", found.left_out),
        yaml.safe_dump({"saltern": found.pillar}, sort_keys=False, allow_unicode=True).rstrip(),
    ]
    data = {"saltern": found.pillar, "left_out": found.left_out, "obstacles": problems}
    return {"format": FORMAT, **data}, "\n".join(text)


def _observed(master: Master, minions: Collection[str]) -> dict[str, Host]:
    """Observe the minions, which also syncs Saltern's modules to them."""
    seen = Observer(master.fleet).observe(minions, {"kubectl": {}})
    if seen.silent:
        silent = (f"{name} ({why})" for name, why in seen.silent.items())
        raise Refused(f"no answer from {listed(silent)}.")
    return dict(seen.hosts)


def _holders(master: Master, cluster: Cluster, accepted: Collection[str]) -> dict[str, list[str]]:
    """By address, the minions that say they have it."""
    is_ipv6 = any(":" in node["address"] for node in cluster["nodes"].values())
    call = Call("network.ip_addrs6" if is_ipv6 else "network.ip_addrs")
    holders = defaultdict(list)
    for name, reply in sorted(master.fleet.call(dict.fromkeys(accepted, call), _ASKING).items()):
        for address in reply.value if reply.ok else ():
            holders[address].append(name)
    return holders


def _comment(heading: str, items: Iterable[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(100, "# - ", "#   ", break_on_hyphens=False)
    lines = [wrapper.fill(" ".join(item.split())) for item in items]
    return [f"# {heading}", *lines] if lines else []
