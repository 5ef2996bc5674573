"""Which flows may run beside one that has not finished, and which of those can be cancelled."""

from collections.abc import Collection

from saltern import components
from saltern.common import versions
from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.common.model import ADMIN, Settings, is_dual_stack
from saltern.observe.state import ObservedState
from saltern.record.state import State, Unfinished

# Once every instance of one of these runs a new minor version, so does the data. With its section.
ONE_WAY = {"etcd": "etcd", "apiserver": "kubernetes"}


def blocking(state: State, harmless: Collection[str]) -> list[str]:
    return [
        key
        for key, flow in sorted(state.unfinished.items())
        if key not in harmless and not flow.only_check_left
    ]


def require_none(observed: ObservedState, harmless: Collection[str]) -> None:
    for key in blocking(observed.state, harmless):
        reason = f"the {key} has not finished, and this flow is not safe until it has."
        raise finish_first(observed, observed.state.unfinished[key], reason)


def require_no_restore_or_reset(observed: ObservedState) -> None:
    flows = observed.state.unfinished
    require_none(observed, [key for key in flows if flows[key].flow not in ("restore", "reset")])


def require_no_takeover(observed: ObservedState) -> None:
    """While kubeadm still runs some of the nodes, no other flow knows how to stop their daemons."""
    for flow in observed.state.unfinished.values():
        if flow.flow == "adopt" and not observed.state.established:
            require_no_restore_or_reset(observed)
            raise finish_first(observed, flow, "kubeadm still runs part of this cluster.")


def finish_first(observed: ObservedState, flow: Unfinished, reason: str) -> Refused:
    return Refused(reason, "Finish it first:", flow.command, cancel=cancel_command(observed, flow))


def cancel_command(observed: ObservedState, flow: Unfinished) -> str:
    """Empty if it cannot be cancelled."""
    if flow.flow not in _POINTS_OF_NO_RETURN or flow.arguments.get("cancel"):
        return ""
    if flow.only_check_left or point_of_no_return(observed, flow):
        return ""
    target = {"target": flow.arguments["target"]} if "target" in flow.arguments else {}
    return orchestrate(flow.flow, **target, cancel=True)


def point_of_no_return(observed: ObservedState, flow: Unfinished) -> str:
    """What a flow that takes `cancel` has done that cannot be undone, if anything."""
    return _POINTS_OF_NO_RETURN[flow.flow](observed, flow)


def _of_adoption(observed: ObservedState, flow: Unfinished) -> str:
    if flow.progress.get("restored"):
        return "a restore has replaced the etcd that kubeadm ran"
    return "every node has been taken over" if observed.state.established else ""


def _of_removal(observed: ObservedState, flow: Unfinished) -> str:
    state, target = observed.state, flow.arguments["target"]
    if target not in state.nodes:
        return f"{target} has left the cluster"
    node, replacement = state.nodes[target].node, flow.progress.get("replacement")
    member = flow.progress.get("old_member")
    if member and observed.etcd and all(member != each.id for each in observed.etcd.members):
        return f"{target} has left etcd"
    if replacement == target and observed.is_intact(target):
        return f"{target} has been set up anew"
    if ADMIN in node.roles and not observed.record.assigned(target):
        return f"{target} has been cleaned"
    if flow.progress.get("cleaning"):
        return f"{target} has lost what its roles ran"
    if not node.runs_kubelet:
        return ""
    if observed.api and not observed.kube_node(node):
        return f"{target}'s Node is gone"
    if (
        replacement in state.nodes.keys() - {target}
        and state.nodes[replacement].node.node_name == node.node_name
        and "kubelet" in observed.record.assigned(replacement)
    ):
        return f"{replacement} has taken over {target}'s Node"
    return ""


def new_minors(observed: ObservedState, updated: Collection[str] = ()) -> list[str]:
    """The components of `ONE_WAY` that run a new minor version on every node.

    The nodes in `updated` count with the pillar's version.
    """
    found = []
    for name, section in ONE_WAY.items():
        old, new = (each.settings[section]["version"] for each in (observed.state, observed.pillar))
        running = observed.record.versions(name).items()
        minors = [versions.minor(new if node in updated else own) for node, own in running]
        if minors and min(minors) > versions.minor(old):
            found.append(name)
    return found


def begun_dual_stack(observed: ObservedState) -> Settings | None:
    """The dual-stack settings of an API server, in a cluster that is still single stack."""
    state = observed.state
    held = (observed.record.assigned(node).get("apiserver") for node in state.nodes)
    running = (state.all_settings[each.settings_id] for each in held if each)
    return None if is_dual_stack(state.settings) else next(filter(is_dual_stack, running), None)


def _of_update(observed: ObservedState, _: Unfinished) -> str:
    for name in new_minors(observed):
        return f"every {components.label(name)} runs the new minor version"
    if begun_dual_stack(observed):
        return "an API server has turned to dual stack"
    state = observed.state
    held = [observed.record.assigned(node) for node in state.nodes]
    settings = (state.all_settings[each["etcd"].settings_id] for each in held if "etcd" in each)
    if any(
        each["etcd"]["client_port"] != state.settings["etcd"]["client_port"] for each in settings
    ):
        return "etcd has begun to move to its new client port"
    return ""


# Not in the flows' descriptors, because status prints the command that cancels one too.
_POINTS_OF_NO_RETURN = {"adopt": _of_adoption, "removal": _of_removal, "update": _of_update}
