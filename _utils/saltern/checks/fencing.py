"""Nodes that a flow has to stop, and that do not answer."""

import shlex
from collections.abc import Collection, Mapping
from typing import Any

from saltern.common import quorum
from saltern.common.commands import no_quorum, orchestrate
from saltern.common.errors import Refused
from saltern.common.model import CONTROL_PLANE, ETCD
from saltern.common.wording import listed
from saltern.config import values
from saltern.observe.state import ObservedState


def servers(observed: ObservedState) -> list[str]:
    """The nodes on which an etcd member or an API server may be running."""
    return [
        name
        for name, entry in observed.state.nodes.items()
        if entry.node.roles & {ETCD, CONTROL_PLANE}
        or observed.record.assigned(name).keys() & {"etcd", "apiserver"}
    ]


def restore_needed(observed: ObservedState, reason: str) -> Refused:
    if (restoring := observed.state.unfinished.get("restore")) and not restoring.only_check_left:
        needed = set(servers(observed)) - set(restoring.arguments.get("powered_off", ()))
        if needed <= observed.hosts.keys():
            return Refused(reason, "Finish the restore:", restoring.command)
    if stopped := _enough_to_start(observed):
        command = f"salt -L {shlex.quote(','.join(stopped))} service.start etcd"
        return Refused(reason, f"etcd is only stopped on {listed(stopped)}. Start it:", command)
    silent = [name for name in servers(observed) if name not in observed.hosts]
    holders = (
        [name for name, entry in observed.state.nodes.items() if role in entry.node.roles]
        for role in (ETCD, CONTROL_PLANE)
    )
    return no_quorum(reason, silent, holders, has_data=bool(observed.data_holders))


def _enough_to_start(observed: ObservedState) -> list[str]:
    """The stopped members, if starting them would bring the quorum back."""
    voters = observed.state.holders(ETCD)
    able = [name for name in voters if name in observed.data_holders]
    if len(able) < quorum.majority(len(voters)) or observed.state.is_unfinished(
        "adopt", "restore", "reset"
    ):
        return []
    return [name for name in able if "etcd" not in observed.hosts[name].running]


def powered_off(
    observed: ObservedState, needed: Collection[str], flow: str, arguments: Mapping[str, Any]
) -> list[str]:
    """Return the nodes in `powered_off`. Refuse if any other of `needed` does not answer."""
    named = [
        name for name in arguments.get("powered_off", ()) if name not in observed.state.removed
    ]

    def without(name: str) -> str:
        others = [each for each in arguments["powered_off"] if each != name]
        changed = {**arguments, "powered_off": others}
        return orchestrate(flow, **{key: value for key, value in changed.items() if value})

    for name in named:
        if name not in observed.state.nodes:
            reason = f"powered_off names {values.show(name)}, which is no node."
            raise Refused(reason, values.did_you_mean(name, observed.state.nodes))
        if name in observed.hosts:
            reason = f"powered_off names {name}, but it answers."
            raise Refused(reason, "Leave it out:", without(name))
        if name in observed.members and observed.members[name].reachable:
            reason = f"powered_off names {name}, but its etcd answers."
            raise Refused(reason, "Power it off, or start its minion.")
    if silent := sorted(set(needed) - observed.hosts.keys() - set(named)):
        causes = listed(f"{name} ({observed.seen.silent[name]})" for name in silent)
        everyone = sorted({*silent, *arguments.get("powered_off", ())})
        raise Refused(
            f"no answer from {causes}, where the old cluster may still be running.",
            f"Bring {listed(silent)} back. Or make sure that the power is off, and then:",
            orchestrate(flow, **{**arguments, "powered_off": everyone}),
        )
    return named
