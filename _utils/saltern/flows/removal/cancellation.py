"""Call off a removal that has stopped: the target serves again, and its replacement is released."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from saltern import removal
from saltern.checks import space, unfinished
from saltern.checks.situation import key_of
from saltern.common.errors import Refused
from saltern.common.model import ETCD
from saltern.common.wording import listed
from saltern.config import values
from saltern.engine.flow import Arguments, targets_of
from saltern.flows.removal import clients
from saltern.flows.removal.records import released
from saltern.node.etcd import safety
from saltern.observe.state import ObservedState
from saltern.plan import access, binaries, convergence, final_check, kubernetes, teardown
from saltern.plan.desired import DesiredState
from saltern.plan.membership import Membership
from saltern.plan.plan import Plan
from saltern.plan.rollout import Rollout
from saltern.plan.steps import Step
from saltern.record.state import State, Unfinished


def plan(observed: ObservedState, arguments: Arguments) -> Plan:
    targets = _checked(observed, targets_of(arguments))
    flows = {name: flow for name in targets if (flow := _open_removal(observed, name))}
    replacements = [
        name
        for name, flow in observed.state.reserved.items()
        if flow in flows.values() and name not in flows
    ]
    key = key_of(targets[0])
    begin, done = _records(observed, targets[0], flows, replacements)
    leaving = [observed.members[name].id for name in _with_new_members(observed, replacements)]
    others = observed.state.reserved.keys() - {*replacements}
    desired = DesiredState(observed, done, clients.topology(observed, done, leaving, (), others))
    etcd_node, faults = observed.etcd_node(leaving=replacements), final_check.Faults.of(desired)
    faults = replace(faults, members=[each for each in faults.members if each not in leaving])

    limit = space.require_room(observed)
    repointed, warnings = clients.repointed(desired, flows) if flows else ([], [])
    repointing = Rollout(desired, repointed)
    steps = [
        *Membership(desired).disarm(etcd_node, limit),
        *_start_again(desired, list(flows)),
        # A target that was silent may have lost its rights.
        *(access.authorize(desired) if flows else ()),
        *convergence.lift_cordons(desired, flows, wait=False),
        *repointing.control_plane(),
        *repointing.pod_hosts(),
        *repointing.addons(etcd_node, convergence.not_awaited(desired, faults.down)),
        *(
            step
            for name in replacements
            for step in _release(desired, name, etcd_node, begin, arguments)
        ),
    ]
    outcome = f"The removal of {listed(flows)} is cancelled"
    if not flows:
        outcome = f"No removal of {listed(targets)} is unfinished"
    gone = [name for name in targets_of(arguments) if name not in targets]
    return Plan(
        headline=f"Cancel the removal of {listed(flows)}." if flows else f"{outcome}.",
        key=key,
        begin=begin,
        steps=steps,
        done=done,
        check=final_check.step(desired, etcd_node, faults),
        summary=f"{outcome}, and cluster {done.name} works.",
        warnings=[
            *faults.warnings,
            *warnings,
            *([f"Gone already: {listed(gone)}."] if gone else []),
        ],
    )


def _open_removal(observed: ObservedState, target: str) -> Unfinished | None:
    flow = observed.state.unfinished.get(key_of(target))
    return flow if flow and not flow.only_check_left else None


def _checked(observed: ObservedState, named: list[str]) -> list[str]:
    """The targets that are still nodes; or a refusal."""
    state = observed.state
    for name in named:
        if name not in {*state.nodes, *state.removed}:
            reason = f"the target {name!r} is not a node of this cluster."
            raise Refused(reason, values.did_you_mean(name, state.nodes))
    targets = [name for name in named if name in state.nodes]
    if not targets:
        reason = f"the removal cannot be cancelled: {named[0]} has left the cluster."
        raise Refused(reason, "To add it again, name it in the pillar and as a bootstrap's target.")
    unfinished.require_no_restore_or_reset(observed)
    for name in targets:
        if flow := _open_removal(observed, name):
            _require_way_back(observed, name, flow)
    return targets


def _require_way_back(observed: ObservedState, target: str, flow: Unfinished) -> None:
    request = removal.Request(target, roles=frozenset(flow.arguments.get("roles", ())))
    finish = request.command() if "cancel" in flow.arguments else flow.command
    if done := unfinished.point_of_no_return(observed, flow):
        raise Refused(f"the removal cannot be cancelled: {done}.", "Finish it:", finish)
    replacement = flow.progress.get("replacement")
    for name in _with_new_members(observed, [replacement] if replacement != target else []):
        assert observed.etcd
        try:
            safety.plan_absent(observed.etcd, observed.members[name].id)
        except Refused as refusal:
            advice = "Bring every voter back, then run the same command again."
            raise Refused(f"{name} cannot leave etcd again: {refusal.reason}", advice) from None


def _with_new_members(observed: ObservedState, replacements: list[Any]) -> list[str]:
    """The replacements that are etcd members only because of the removal."""
    return [
        name
        for name in replacements
        if name in observed.members and ETCD not in observed.state.nodes[name].node.roles
    ]


def _records(
    observed: ObservedState, first: str, flows: Mapping[str, Unfinished], replacements: list[str]
) -> tuple[State, State]:
    """While it runs, the replacements stay reserved, and the command that resumes is a cancel."""
    checking = Unfinished("removal", {"target": first, "cancel": True}, only_check_left=True)
    begin = observed.state.with_unfinished(key_of(first), checking)
    for name, flow in flows.items():
        roles = {key: value for key, value in flow.arguments.items() if key == "roles"}
        cancelling = replace(flow, arguments={"target": name, **roles, "cancel": True})
        begin = begin.with_unfinished(key_of(name), cancelling)
    done = begin.without_unfinished(*map(key_of, flows)).with_unfinished(key_of(first), checking)
    for name in replacements:
        done = released(observed, done, name)
    return begin, done


def _start_again(desired: DesiredState, targets: list[str]) -> list[Step]:
    """What the removal has stopped, or was restarting."""
    observed = desired.observed
    changes = [
        change
        for name in targets
        if observed.is_intact(name)
        for change in desired.changes(name, observed.record.assigned(name))
        if not (change.live and change.stamped)
    ]
    rollout = Rollout(desired, changes)
    return [*rollout.control_plane(), *rollout.pod_hosts()]


def _release(
    desired: DesiredState, name: str, etcd_node: str, record: State, arguments: Arguments
) -> list[Step]:
    observed, steps = desired.observed, []
    node, membership = observed.state.nodes[name].node, Membership(desired)
    seen = observed.kube_node(node)
    is_stopped = name in observed.hosts and "kubelet" not in observed.hosts[name].running
    if seen and seen["ready"] and not (node.runs_kubelet or is_stopped):
        steps.append(kubernetes.drain(observed, [node], "evict_bare_pods" in arguments))
    if _with_new_members(observed, [name]):
        member = observed.members[name].id
        steps += [
            membership.snapshot(etcd_node),
            membership.remove(member, etcd_node, only_if_dead=False),
        ]
    steps += teardown.release(desired, node, f"release {name}", lambda: record, arguments)
    if node.roles and observed.is_ours(name):
        changes = desired.changes(name)
        steps += [
            *Rollout(desired, changes).installs(),
            *convergence.register(desired, [name]),
            *binaries.prune(desired, [name], changes),
        ]
    return steps
