"""Move etcd's client port: members listen on both until every client has moved."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from saltern.common.wording import listed
from saltern.observe.state import ObservedState
from saltern.plan.desired import DesiredState
from saltern.plan.rollout import Rollout
from saltern.plan.steps import Step


def old_in_use(observed: ObservedState) -> frozenset[int]:
    """The client ports, other than the pillar's, on which some client may still depend."""
    ports = set()
    for node, held in observed.record.assignments.items():
        host = observed.hosts.get(node)
        for name in ("apiserver", "etcd_proxy", "addon_flannel"):
            current, previous = held.current.get(name), held.previous.get(name)
            stamped = current and host and host.has_stamp(name, current)
            for assignment in filter(None, [current] if stamped else [current, previous]):
                ports.add(
                    observed.state.all_settings[assignment.settings_id]["etcd"]["client_port"]
                )
    return frozenset(ports - {observed.pillar.settings["etcd"]["client_port"]})


def close_old(desired: DesiredState, scope: Collection[str]) -> Sequence[Step]:
    """Restart each member a second time, on the new port alone."""
    old_ports = desired.topology.old_etcd_ports
    if not old_ports:
        return []
    final = replace(desired, topology=replace(desired.topology, old_etcd_ports=frozenset()))
    reasons = (f"it stops listening on port {listed(map(str, old_ports))}",)
    changes = [
        replace(
            final.compare(node.name, "etcd"),
            reasons=reasons,
            stamped=True,
            live=True,
            renew=False,
            restart=False,
        )
        for node in desired.topology.etcd_members
        if node.name in scope
    ]
    return Rollout(final, changes).etcd_restarts()
