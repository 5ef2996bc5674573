"""Correct the nodes and roles of an outdated record from release 0.1.0 or earlier.

A node cannot promote itself this way. The evidence is the member list, as known members give it,
and the role labels that no kubelet can set.
"""

from dataclasses import replace

from saltern.common.model import ETCD, KUBELET_ROLES, Node
from saltern.common.wording import listed
from saltern.observe.state import ObservedState
from saltern.record.state import Entry, State


def corrected(observed: ObservedState) -> ObservedState:
    state = observed.state
    if not state.nodes:
        return observed
    known = {**state.removed, **observed.pillar.nodes}
    known |= {name: entry.node for name, entry in state.nodes.items()}
    new_voters = _unrecorded_voters(observed, known)
    found = _unrecorded_labels(observed, known, new_voters)
    for name in new_voters:
        found.setdefault(name, set()).add(ETCD)
    if not found:
        return observed

    entries = {name: _entry(observed, known[name], roles) for name, roles in found.items()}
    replaced = _replaced(observed, found) if new_voters else {}
    state = replace(
        state,
        nodes={
            name: entry
            for name, entry in {**state.nodes, **entries}.items()
            if name not in replaced
        },
        removed={
            name: node for name, node in {**state.removed, **replaced}.items() if name not in found
        },
        etcd_founded=True,
    )
    said = [f"{name} runs as {listed(entry.node.roles)}" for name, entry in sorted(entries.items())]
    said += [f"{name} has left" for name in sorted(replaced)]
    held = {name: each for name, each in observed.record.assignments.items() if name in state.nodes}
    record = replace(observed.record, state=state, assignments=held)
    return replace(observed, record=record, corrections=said)


def _roles(state: State, name: str) -> frozenset[str]:
    """A node's roles, including those that an unfinished removal is giving it."""
    held = state.nodes[name].node.roles if name in state.nodes else frozenset[str]()
    removal = state.reserved.get(name)
    return held.union(removal.progress["roles"]) if removal else held


def _unrecorded_voters(observed: ObservedState, known: dict[str, Node]) -> list[str]:
    found = []
    for member in observed.etcd.voters if observed.etcd else ():
        name = member.name
        if name not in known or ETCD in _roles(observed.state, name):
            continue
        is_foreign = member.reachable and name in observed.hosts and not observed.is_ours(name)
        # Without a quorum the list may be an old one, from before that node was removed.
        is_doubtful = name in observed.state.removed and not (
            observed.has_quorum or member.reachable
        )
        if observed.is_at_url(known[name], member) and not (is_foreign or is_doubtful):
            found.append(name)
    return found


def _unrecorded_labels(
    observed: ObservedState, known: dict[str, Node], new_voters: list[str]
) -> dict[str, set[str]]:
    state = observed.state
    if state.is_unfinished("restore", "reset"):
        return {}  # the Nodes may be those of an old snapshot

    def claim(name: str) -> tuple[bool, bool, bool]:
        """A replacement can have both the address and the node_name of its target."""
        return name in new_voters, bool(_roles(state, name)), name in observed.pillar.nodes

    departed = state.leaving & state.removed.keys()  # under NOSPACE, their Nodes outlive them
    labelled = (
        name
        for name, node in known.items()
        if name not in departed and observed.labelled_roles(node)
    )
    owners = {known[name].node_name: name for name in sorted(labelled, key=claim)}
    return {
        name: roles
        for name in owners.values()
        if name in new_voters or name not in observed.hosts or observed.is_ours(name)
        if (roles := _gained(observed, known[name], name in new_voters))
    }


def _gained(observed: ObservedState, node: Node, is_new_voter: bool) -> set[str]:
    held = _roles(observed.state, node.name)
    gained = (observed.labelled_roles(node) & KUBELET_ROLES) - held
    if held & KUBELET_ROLES and not is_new_voter:
        # Only the pillar adds to these, so the right to label Nodes earns a worker no secret.
        written = observed.pillar.nodes.get(node.name)
        gained &= written.roles if written else frozenset()
    return gained


def _entry(observed: ObservedState, node: Node, found: set[str]) -> Entry:
    state = observed.state
    written = observed.pillar.nodes[node.name].roles if node.name in observed.pillar.nodes else ()
    assigned = frozenset(found).difference(written)
    if entry := state.nodes.get(node.name):
        node = replace(node, roles=node.roles | found)
        return replace(entry, node=node, assigned=entry.assigned | assigned)
    machine = (
        observed.hosts[node.name].machine(node.address) if node.name in observed.hosts else None
    )
    # A silent host's is unknown until an update reaches it. Another's changes nothing meanwhile.
    machine = machine or max((each.machine for each in state.nodes.values()), key=lambda m: m.mtu)
    return Entry(replace(node, roles=frozenset(found)), machine, assigned)


def _replaced(observed: ObservedState, found: dict[str, set[str]]) -> dict[str, Node]:
    """The recorded members that have left etcd and Kubernetes, as a replaced node does."""
    state = observed.state
    if not observed.has_quorum:
        return {}
    busy = {*state.leaving, *found, *observed.admins}
    busy.update(
        name for flow in state.unfinished.values() for name in flow.progress.get("learners", ())
    )
    taken = {
        observed.pillar.nodes[name].node_name for name in found if name in observed.pillar.nodes
    }
    return {
        name: entry.node
        for name, entry in state.nodes.items()
        if ETCD in entry.node.roles and name not in observed.members and name not in busy
        if entry.node.node_name in taken or not observed.labelled_roles(entry.node)
    }
