"""Compare the pillar's nodes with the record's. Where they differ, the record is right."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

from saltern.checks import fencing
from saltern.checks.situation import removal_command
from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.common.model import ADMIN, SURVIVOR, WORKER, Cluster, Node, is_dual_stack
from saltern.common.wording import listed
from saltern.config import values
from saltern.observe.state import ObservedState
from saltern.record import uncleaned
from saltern.record.state import State

_SKIPPABLE = frozenset({ADMIN, WORKER})
_SKIPPING = ("bootstrap", "update")  # the flows that take `skip`


def contradictions(observed: ObservedState, state: State) -> Iterator[Refused]:
    """Edits to the pillar that no flow can follow."""
    nodes = state.wanted_by(observed.pillar)
    for name, entry in sorted(state.nodes.items()):
        was, now = entry.node, nodes.get(name)
        removal = partial(removal_command, observed, name)
        if not was.roles:
            continue
        if now is None:
            reason = f"the pillar no longer lists {name}, which is a node of the cluster."
            yield Refused(reason, "Put it back, or remove it first:", removal())
        elif dropped := was.roles - now.roles:
            reason = f"the pillar takes {listed(dropped)} from {name}, which still has it."
            if dropped == was.roles:
                yield Refused(reason, "Put it back, or remove the node:", removal())
            else:
                yield Refused(reason, "Put it back, or take it off the node:", removal(dropped))
        elif change := _new_identity(was, now, state):
            reason = f"{name}'s {change}."
            advice = (
                "Put it back, and remove the node with the command below. Then make the change, "
                f"and add the node again with `{orchestrate('bootstrap', target=name)}`."
            )
            yield Refused(reason, advice, removal())


def _new_identity(was: Node, now: Node, state: State) -> str:
    pairs = [("address", was.address, now.address), ("node_name", was.node_name, now.node_name)]
    if is_dual_stack(state.settings) and was.runs_kubelet and now.second_address:
        pairs.append(("address", str(was.second_address), now.second_address))
    return next((f"{key} changes from {old} to {new}" for key, old, new in pairs if old != new), "")


def require_consistent(observed: ObservedState, state: State) -> None:
    for refusal in contradictions(observed, state):
        raise refusal


def named(state: State, argument: str, name: str) -> str:
    if name not in state.nodes:
        reason = f"{argument} names {values.show(name)}, which is no node."
        raise Refused(reason, values.suggestion(name, state.nodes))
    return name


def readmitted(observed: ObservedState, state: State, name: str) -> State:
    """The record without its removal of that host, which may then join again."""
    if name in state.removed and observed.is_ours(name):
        raise Refused(
            f"{name} was removed while it was down, and still holds its old data.",
            "Clean it first:",
            orchestrate("removal", target=name),
        )
    removed = {other: node for other, node in state.removed.items() if other != name}
    return uncleaned.cleaned(replace(state, removed=removed), name)


def require_in_service(state: State, nodes: Collection[str]) -> None:
    for name in sorted(state.in_maintenance & {*nodes}):
        command = orchestrate("maintenance", target=name, end=True)
        raise Refused(
            f"{name} is in maintenance.", "Start it if it is off, and bring it back:", command
        )


def skipped(state: State, nodes: Mapping[str, Node], skip: Collection[str]) -> frozenset[str]:
    """The nodes that a rollout goes round: those named, and those in maintenance."""
    for name in sorted({*skip} - state.in_maintenance):
        if name not in nodes:
            advice = values.suggestion(name, nodes) if values.nearest(name, nodes) else ""
            raise Refused(f"skip names {values.show(name)}, which is no node.", advice)
        if nodes[name].roles - _SKIPPABLE:
            raise Refused(
                f"only workers and admin nodes can be skipped, and {name} runs as "
                f"{listed(nodes[name].roles)}.",
                "Bring it back, or remove it. If it is out for a repair:",
                orchestrate("maintenance", target=name),
            )
    return state.in_maintenance.union(skip)


def require_answers(
    observed: ObservedState, nodes: Mapping[str, Node], flow: str, arguments: Mapping[str, object]
) -> None:
    silent = sorted(name for name in nodes if name not in observed.hosts)
    if not silent:
        return
    reason = (
        "no answer from "
        + listed(f"{name} ({observed.seen.silent[name]})" for name in silent)
        + "."
    )

    def is_skippable(name: str) -> bool:
        is_needed = ADMIN in nodes[name].roles and not observed.state.established
        return flow in _SKIPPING and nodes[name].roles <= _SKIPPABLE and not is_needed

    vital = [name for name in silent if not is_skippable(name)]
    if not vital:
        left_out = sorted({*silent, *values.names("skip", arguments.get("skip"))})
        command = orchestrate(flow, **{**arguments, "skip": left_out})
        raise Refused(reason, f"Bring {listed(silent)} back, or go on without:", command)
    has_lost_quorum = observed.data_holders and observed.etcd and not observed.has_quorum
    if flow == "adopt" and not observed.state.established and not has_lost_quorum:
        raise _in_adoption(observed, reason, vital)
    if vital[0] in observed.members and not observed.has_quorum:
        raise fencing.restore_needed(observed, f"{reason} etcd has no quorum.")
    if vital[0] in observed.state.in_maintenance:
        raise Refused(reason, f"Bring {vital[0]} back, then run the same command again.")
    if vital[0] in observed.members or (flow not in _SKIPPING and vital[0] in observed.state.nodes):
        command = removal_command(observed, vital[0])
        raise Refused(reason, f"Bring {vital[0]} back, or remove it:", command)
    raise Refused(reason, f"Bring {listed(vital)} back, then run the same command again.")


def _in_adoption(observed: ObservedState, reason: str, silent: list[str]) -> Refused:
    """Advice for a dead node in an adoption, when no removal can run and a cancel is unsafe."""
    again = f"Bring {listed(silent)} back, then run the same command again."
    off = [name for name in fencing.servers(observed) if name not in observed.hosts]
    if off and observed.data_holders:
        advice = f"{again} Or make sure that the power is off on {listed(off)}, and restore etcd:"
        command = orchestrate("restore", snapshot=SURVIVOR, powered_off=sorted(off))
        return Refused(reason, advice, command)
    cancel = orchestrate("adopt", cancel=True) if observed.state.nodes else ""
    return Refused(reason, again, cancel=cancel)


def edits(pillar: Cluster, state: State) -> list[str]:
    """What to write in the pillar so that it says what the record says."""
    gone = [f"delete {name}" for name in sorted(state.removed) if name in pillar.nodes]
    given = [
        f"give {name} roles: [{', '.join(sorted(entry.node.roles))}]"
        for name, entry in sorted(state.nodes.items())
        if name in pillar.nodes and entry.in_pillar(written := pillar.nodes[name].roles) != written
    ]
    changes = "; ".join([*gone, *given])
    return [f"The record overrides the pillar. To make them agree: {changes}."] if changes else []
