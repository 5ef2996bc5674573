"""A restore in the middle of an adoption takes over etcd and the control plane, and no more."""

from collections.abc import Sequence
from dataclasses import replace

from saltern.components import HOST
from saltern.flows.adopt import takeover
from saltern.flows.adopt.takeover import KEY
from saltern.observe.state import ObservedState
from saltern.plan import actions
from saltern.plan.desired import Change, DesiredState
from saltern.plan.steps import Converge, Step
from saltern.record.state import State


def is_under_way(observed: ObservedState) -> bool:
    return KEY in observed.state.unfinished and not observed.state.established


def carried_on(observed: ObservedState, state: State) -> tuple[State, dict[str, str]]:
    """With the adoption still to finish, and each node on the settings that suit kubeadm's."""
    flow = observed.state.unfinished[KEY]
    order = [name for name in flow.progress["order"] if name in state.nodes]
    # Every member gets a new ID, and its node's name.
    progress = {"order": order, "members": {name: name for name in order}, "restored": True}
    flow = replace(flow, arguments={}, progress=progress)  # a cancel can no longer be finished
    held = {name: observed.record.assigned(name) for name in state.nodes}
    new_settings = {name: own[HOST].settings_id for name, own in held.items() if HOST in own}
    return state.with_unfinished(KEY, flow), new_settings


def is_due(observed: ObservedState, change: Change) -> bool:
    name = change.component
    return name in (HOST, *takeover.SERVERS) or name in observed.record.assigned(change.node)


def set_aside(desired: DesiredState, changes: Sequence[Change]) -> list[Step]:
    """kubeadm's static Pods stop here, since no unit of Saltern's runs them."""
    due = [change for change in changes if change.component in takeover.SERVERS]
    steps: list[Step] = []
    for node in sorted({change.node for change in due}):
        own = [change for change in due if change.node == node]
        names = [name for name in takeover.SERVERS if any(name == it.component for it in own)]
        aside = actions.SetAside(takeover.with_ports(desired, node, names), ahead=True)
        title, timeout = f"stop what kubeadm runs on {node}", desired.observed.timeout("service")
        steps.append(Converge(title, {node: [aside]}, timeout, changes=own, kind="take-over"))
    return steps
