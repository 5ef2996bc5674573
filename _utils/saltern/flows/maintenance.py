"""Plan a node's planned absence: take it out of service, or bring it back up to date."""

from collections.abc import Iterator
from dataclasses import replace

from saltern import components
from saltern.checks import etcd as etcd_checks
from saltern.checks import hosts as host_checks
from saltern.checks import inventory, space, unfinished
from saltern.checks import record as record_checks
from saltern.common import quorum
from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.common.model import CONTROL_PLANE, ETCD, Node
from saltern.common.wording import listed
from saltern.config import values
from saltern.engine.flow import Arguments, Flow, from_observation
from saltern.observe.state import ObservedState
from saltern.plan import actions, convergence, final_check, kubernetes, virtual_ip
from saltern.plan.desired import DesiredState
from saltern.plan.gates import Gates
from saltern.plan.plan import Plan
from saltern.plan.rollout import Rollout, step_down
from saltern.plan.steps import Step, in_phases
from saltern.record.rendering import topology_of
from saltern.record.state import State, Unfinished

NAME = "maintenance"


def plan(observed: ObservedState, arguments: Arguments) -> Plan:
    record_checks.require_cluster(observed)
    etcd_checks.require_one_cluster(observed)
    name = inventory.named(observed.state, "target", arguments["target"])
    # An update that has stopped may need the node back.
    unfinished.require_none(observed, ["update"] if "end" in arguments else [])
    space.require_room(observed)
    # The node counts as out from the first step to the last, so this holds up no other flow.
    flow = Unfinished(NAME, arguments, only_check_left=True)
    state = observed.state.with_unfinished(_key(name), flow)
    if "end" in arguments:
        return _end(observed, state, name, arguments)
    return _begin(observed, state, name, arguments)


def _key(node: str) -> str:
    return f"maintenance of {node}"


def _begin(observed: ObservedState, state: State, name: str, arguments: Arguments) -> Plan:
    entry = state.nodes[name]
    _require_dispensable(observed, entry.node)
    state = state.with_entry(name, maintenance=entry.maintenance or state.settings_id)
    others = (node for node in observed.kubectl_nodes if node not in state.in_maintenance)
    observed = replace(observed, kubectl_on=next(others))
    desired, steps = DesiredState(observed, state, topology_of(state)), list[Step]()
    if observed.kube_node(entry.node):
        steps.append(kubernetes.drain(observed, [entry.node], "evict_bare_pods" in arguments))
    if observed.is_intact(name):
        steps += virtual_ip.release(desired, name)
    if observed.is_intact(name) and observed.is_healthy_voter(name):
        title, work = f"move etcd's leadership off {name}", {name: step_down(desired, name)}
        steps.append(Step(title, work, observed.timeout("etcd")))
    faults = final_check.Faults.of(desired)
    end = orchestrate(NAME, target=name, end=True)
    return Plan(
        headline=f"Take {name} out for maintenance.",
        key=_key(name),
        begin=state,
        steps=steps or [Step(f"record that {name} is in maintenance", about=[name])],
        done=state,
        check=final_check.step(desired, observed.etcd_node(leaving=[name]), faults),
        summary=f"{name} is in maintenance, and cluster {state.name} works without it.",
        warnings=[*faults.warnings, *_warnings(observed, state, name)],
        notes=[f"You can switch it off. To bring it back:\n  {end}"],
        cancel=end,
    )


def _require_dispensable(observed: ObservedState, node: Node) -> None:
    state = observed.state
    away = {*state.in_maintenance, node.name}
    if not observed.has_quorum:
        etcd_checks.require_healthy(observed, (), ())
    if ETCD in node.roles:
        voters = state.holders(ETCD)
        dead = {name for name in voters if not observed.is_healthy_voter(name)}
        if dead - away:  # each has a refusal with its own way on
            etcd_checks.require_healthy(observed, joining=(), repaired=away)
        if quorum.can_lose(len(voters), len(away & {*voters})) < 0:
            raise _needed(state, node, "etcd would have no quorum", voters)
    servers = state.holders(CONTROL_PLANE)
    if node.name in servers and not any(map(observed.is_intact, {*servers} - away)):
        raise _needed(state, node, "no API server would be left", servers)


def _needed(state: State, node: Node, consequence: str, peers: list[str]) -> Refused:
    reason = f"{consequence} without {node.name}."
    for other in sorted(state.in_maintenance & {*peers} - {node.name}):
        command = orchestrate(NAME, target=other, end=True)
        return Refused(reason, f"End the maintenance of {other} first:", command)
    return Refused(reason, "Bring back or add other nodes with its roles first.")


def _warnings(observed: ObservedState, state: State, name: str) -> Iterator[str]:
    voters = state.holders(ETCD)
    away = state.in_maintenance & {*voters}
    if name in voters and not quorum.can_lose(len(voters), len(away)):
        yield f"While {listed(away)} is off, etcd cannot lose or restart another member."
    if name == state.main_admin and not state.settings["api"]["virtual_ip"]:
        yield f"Users reach the API through {name}, and cannot while it is off."


def _end(observed: ObservedState, state: State, name: str, arguments: Arguments) -> Plan:
    entry = state.nodes[name]
    if not (entry.maintenance or _key(name) in observed.state.unfinished):
        raise Refused(f"{name} is not in maintenance.")
    inventory.require_answers(observed, {name: entry.node}, NAME, arguments)
    if observed.is_rebuilt(name):
        command = orchestrate("removal", target=name, replacement=name)
        raise Refused(f"{name} was reinstalled.", "It can replace itself:", command)
    host_checks.require_fit(observed, [entry.node], state.settings)
    state = state.with_entry(name, machine=host_checks.machine(observed, entry.node))
    # Only an update that reached every other node counts. The node may be ahead, as a canary.
    has_missed_update = entry.maintenance not in ("", state.settings_id)
    new_settings = {name: state.settings_id} if has_missed_update else {}
    desired = DesiredState(observed, state, topology_of(state), new_settings)
    convergence.require_version_skew(desired, new_settings)
    changes = desired.changes(name)
    repaired = [change.node for change in changes if change.component == "etcd"]
    etcd_checks.require_healthy(observed, joining=(), repaired=repaired)
    rollout, node = Rollout(desired, changes, gated=True), entry.node
    done = state.with_entry(name, maintenance="", fenced=False)
    serving = replace(desired, state=done)
    faults = final_check.Faults.of(serving, newcomers=[name])
    back = [
        *rollout.installs(),
        *rollout.daemons(),
        *rollout.addons(observed.etcd_node(), convergence.not_awaited(desired, faults.down)),
        *convergence.remove_leftovers(desired, [name]),
        *convergence.register(desired, [name]),
        *_gates(desired, name),
        *([kubernetes.uncordon(observed, [node])] if node.runs_kubelet else []),
    ]
    return Plan(
        headline=f"Bring {name} back from maintenance.",
        key=_key(name),
        begin=state,
        steps=in_phases({"return": back}),
        done=done,
        check=final_check.step(serving, observed.etcd_node(), faults, newcomers=[name]),
        summary=f"{name} is up to date and in service, and cluster {state.name} works.",
        warnings=faults.warnings,
        rolls_back=True,
        new_settings=new_settings,
    )


def _gates(desired: DesiredState, name: str) -> Iterator[Step]:
    """The host has been worked on, so even its unchanged daemons must show that they serve."""
    daemons = [each for each in desired.component_names(name) if components.ALL[each].unit]
    work = {name: [actions.Configure(each) for each in daemons]}
    title, timeout = f"wait for the daemons on {name}", desired.observed.timeout("service")
    yield Step(title, work, timeout, kind="configure")
    yield from Gates(desired).of_running([desired.compare(name, each) for each in daemons])


def _validate(arguments: Arguments) -> None:
    if not arguments.get("target"):
        example = orchestrate(NAME, target="NODE")
        raise Refused("maintenance needs a target.", "Name it on the command line:", example)


FLOW = Flow(
    name=NAME,
    phases=("drain", "return", "check"),
    prepare=from_observation(plan, addons=False),
    arguments={"target": values.text, "end": values.flag, "evict_bare_pods": values.flag},
    validate=_validate,
    runs_missed_hooks=True,
)
