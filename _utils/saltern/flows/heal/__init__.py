"""Plan one repair: fence a node that is down, replace it, or return it to service."""

from collections.abc import Sequence
from dataclasses import replace

from saltern.checks import etcd as etcd_checks
from saltern.checks import fencing, inventory, space, unfinished
from saltern.checks import record as record_checks
from saltern.checks.situation import spare_for
from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.config import values
from saltern.engine.flow import Arguments, Flow, Invocation, Prepared
from saltern.flows import removal
from saltern.flows.heal import rules
from saltern.flows.heal.situation import health_of, held_up_by, situation_of
from saltern.observe.state import ObservedState
from saltern.plan import final_check, hooks, kubernetes
from saltern.plan.desired import DesiredState
from saltern.plan.plan import Plan
from saltern.plan.steps import Step, in_phases, row_beside
from saltern.record.rendering import topology_of
from saltern.record.state import State, Unfinished

NAME = "heal"


def prepare(call: Invocation) -> Prepared:
    observed, arguments = call.observe(addons=False), call.arguments
    record_checks.require_cluster(observed)
    etcd_checks.require_one_cluster(observed)
    if "target" in arguments:
        decision = _by_hand(observed, arguments)
    else:
        decision = _by_the_rules(call, observed)
    if decision.action != "replace":
        return Prepared(observed, lambda: _plan(observed, decision, arguments))
    request = {"target": decision.node, "replacement": spare_for(observed, decision.node)}
    return Prepared(observed, lambda: _replacement(observed, request), runs=("removal", request))


def _by_the_rules(call: Invocation, observed: ObservedState) -> rules.Decision:
    if not observed.pillar.options["heal"]["enabled"]:
        advice = "Set it, or name the node to fence:"
        raise Refused("heal.enabled is false.", advice, orchestrate(NAME, target="NODE"))
    watch = call.master.store_of(call.pillar).watch().current(observed.now)
    decision = rules.decide(situation_of(observed, watch.silent_since))
    if decision.due_in or not (decision.action or decision == rules.NOTHING_TO_DO):
        raise Refused(explained(observed, decision))
    return decision


def explained(observed: ObservedState, decision: rules.Decision) -> str:
    """Why nothing is done now, with the way on if that needs a person."""
    if decision.action:
        verb = "fenced" if decision.action == "fence" else "replaced"
        return f"{decision.why} It is {verb} in {decision.due_in:.0f} s, unless it comes back."
    keys = held_up_by(observed.state) if decision != rules.NOTHING_TO_DO else []
    commands = [f"Finish it: {observed.state.unfinished[key].command}" for key in keys[:1]]
    return " ".join([decision.why, *commands])


def _by_hand(observed: ObservedState, arguments: Arguments) -> rules.Decision:
    """The operator has decided, so no clock counts, and nor do the other nodes."""
    name = inventory.named(observed.state, "target", arguments["target"])
    if not observed.has_quorum:
        raise fencing.restore_needed(observed, "etcd has no quorum.")
    unfinished.require_no_restore_or_reset(observed)
    fencing.powered_off(observed, (), NAME, arguments)
    health = health_of(observed, name, observed.now)
    if health.is_down:
        return rules.Decision(f"{name} is down.", "fence", name)
    if health.is_back:
        unfinished.require_none(observed, ())
        inventory.require_in_service(observed.state, [name])
        return rules.Decision(f"{name} is back.", "return", name)
    if _key(name) in observed.state.unfinished:
        return rules.Decision(f"{name} needs no fence.", node=name)
    if health.answers:
        raise Refused(f"{name} is not down: its minion answers.")
    if health.alive:
        advice = "A host that has just died looks like this for about a minute."
        raise Refused(f"{name} is not down: its Node is Ready, or its member answers.", advice)
    raise Refused(f"could not tell whether {name} is down.", "Status says what is known of it.")


def _key(node: str) -> str:
    return f"repair of {node}" if node else NAME


def _begun(state: State, node: str, arguments: Arguments) -> State:
    """If it stops, the rules wait for a person. No other flow has to."""
    arguments = {**arguments, "target": node} if node else arguments
    return state.with_unfinished(_key(node), Unfinished(NAME, arguments, only_check_left=True))


def _plan(observed: ObservedState, decision: rules.Decision, arguments: Arguments) -> Plan:
    space.require_room(observed)
    name, steps = decision.node, list[Step]()
    begin = done = _begun(observed.state, name, arguments)
    headline = summary = decision.why
    if decision.action:
        node, is_fence = begin.nodes[name].node, decision.action == "fence"
        done = begin.with_entry(name, fenced=is_fence)
        if is_fence:
            steps = _last_recording(_proof(observed, name, arguments), done)
            steps += [kubernetes.out_of_service(observed, node)] if node.runs_kubelet else []
        elif observed.kube_node(node):
            steps = [kubernetes.uncordon(observed, [node])]
        else:
            steps = [Step(f"record that {name} is back", about=[name])]
        headline += " Fence it." if is_fence else " Return it to service."
        summary = f"{name} is {'fenced' if is_fence else 'in service again'}."
    desired = DesiredState(observed, begin, topology_of(begin))
    faults = final_check.Faults.of(desired)
    return Plan(
        headline=headline,
        key=_key(name),
        begin=begin,
        steps=steps,
        done=done,
        check=final_check.step(desired, observed.etcd_node(), faults),
        summary=f"{summary} Cluster {begin.name} works.",
        warnings=faults.warnings,
    )


def _replacement(observed: ObservedState, request: Arguments) -> Plan:
    """The ordinary removal. It is recorded, with `powered_off`, once the fence has passed."""
    name = request["target"]
    plan = removal.plan(observed, {**request, "powered_off": [name]})
    hook = _last_recording(_proof(observed, name, {}), plan.begin)
    fence = row_beside(plan.steps[0], f"fence {name} again", hook, "it may have been switched on")
    steps = in_phases({"fence": [fence], "replace": plan.steps})
    return replace(plan, begin=_begun(observed.state, name, {}), steps=steps)


def _proof(observed: ObservedState, name: str, arguments: Arguments) -> Sequence[Step]:
    """The steps after which the node is known to be off."""
    if name in arguments.get("powered_off", ()):
        return [Step(f"record that {name} is off", about=[name])]
    if steps := hooks.fence(observed, name):
        return steps
    raise Refused(
        f"hooks.fence has no entry that could make sure that {name} is off.",
        "Make sure of it yourself, and then:",
        orchestrate(NAME, target=name, powered_off=[name]),
    )


def _last_recording(steps: Sequence[Step], state: State) -> list[Step]:
    return [*steps[:-1], steps[-1].recording(state)]


def _validate(arguments: Arguments) -> None:
    if arguments.get("powered_off") and arguments["powered_off"] != [arguments.get("target")]:
        example = orchestrate(NAME, target="NODE", powered_off=["NODE"])
        raise Refused("powered_off must name the target, and no other node.", "", example)


FLOW = Flow(
    name=NAME,
    phases=("fence", "replace", "check"),
    prepare=prepare,
    arguments={"target": values.optional(values.text), "powered_off": values.names},
    validate=_validate,
)
