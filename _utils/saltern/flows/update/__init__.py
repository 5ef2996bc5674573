"""Plan an update: from what the nodes run to what the pillar says."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from saltern import config, versions
from saltern.checks import etcd as etcd_checks
from saltern.checks import hosts as host_checks
from saltern.checks import inventory, unfinished
from saltern.commands import orchestrate
from saltern.config import nodes as node_config
from saltern.config import values
from saltern.errors import InvalidInput, Refused
from saltern.flows.update import renewal
from saltern.flows.update.patching import Patching
from saltern.model import Node
from saltern.observe.state import ObservedState
from saltern.plan import convergence, steps
from saltern.plan.desired import Change, DesiredState, topology_of
from saltern.plan.membership import Membership
from saltern.plan.plan import Plan, Step
from saltern.plan.rollout import Rollout
from saltern.record.state import Entry, State, Unfinished, settings_id
from saltern.wording import counted, listed

KEY = "update"


def plan(observed: ObservedState, arguments: Mapping[str, Any]) -> Plan:
    try:
        nodes, skipped = _admit(observed, arguments)
    except Refused as obstacle:
        # Whatever stands in the update's way may itself need working certificates to be mended.
        if only_renewal := renewal.plan(observed, arguments, obstacle):
            return only_renewal
        raise
    scope = sorted(_selected(nodes, arguments.get("only")))
    is_whole = len(scope) == len(nodes)
    settings, new_id = observed.pillar.settings, settings_id(observed.pillar.settings)
    _require_reachable_settings(observed, is_whole)
    host_checks.require_fit(observed, (nodes[name] for name in scope), settings)

    patching = Patching(observed, arguments, observed.state.unfinished.get(KEY))
    entries = {name: _entry(observed, nodes[name]) for name in scope}
    state = replace(
        observed.state.with_settings(settings), nodes={**observed.state.nodes, **entries}
    )
    state = state.with_unfinished(KEY, Unfinished(KEY, arguments, patching.progress))
    moved = dict.fromkeys(scope, new_id)
    topology = replace(topology_of(state), old_etcd_ports=_etcd_ports_in_use(observed))
    desired = DesiredState(
        observed, state, topology, moved, renew=arguments.get("renew_certificates", False)
    )
    convergence.require_version_skew(desired, moved)

    changes = [change for name in scope for change in desired.changes(name)]
    restarted = [change.node for change in changes if change.component == "etcd"]
    etcd_checks.require_healthy(observed, joining=(), repaired=restarted)
    members = [node.name for node in topology.etcd_members]
    rollout, etcd_node = Rollout(desired, changes), members[0]
    patches, state_after = patching.steps(desired, scope, KEY)
    risks_data = patches or any(it.live and it.component in ("etcd", "apiserver") for it in changes)
    planned = [
        *rollout.installs(),
        *rollout.etcd_starts(),
        *([Membership(desired).snapshot(etcd_node)] if risks_data else []),
        *rollout.etcd_restarts(),
        *convergence.above_etcd(desired, rollout, scope, skipped, etcd_node),
        *_close_old_etcd_ports(desired, scope),
        *patches,
    ]
    done = _forgetting_old_settings(
        observed, state_after.with_default_settings(settings) if is_whole else state_after
    )
    return Plan(
        headline=f"Update {listed(scope) if not is_whole else 'every node'}."
        if planned
        else "Nothing to change.",
        key=KEY,
        begin=state,
        steps=planned,
        done=done,
        check=steps.check(desired, etcd_node, down=skipped, members=members),
        summary=f"Cluster {state.name} works, with {counted(len(scope), 'node')} up to date.",
        warnings=[
            *config.warnings(observed.pillar),
            *convergence.warnings(desired, skipped),
            *_warnings(desired, changes, is_whole),
        ],
        notes=inventory.edits(observed.pillar, done),
        rolls_back=True,
        settled=moved,
        extra_actions=patching.actions,
    )


def _admit(
    observed: ObservedState, arguments: Mapping[str, Any]
) -> tuple[dict[str, Node], frozenset[str]]:
    unfinished.require_none(observed.state, harmless=[KEY])
    inventory.require_consistent(observed.pillar, observed.state)
    nodes = {name: entry.node for name, entry in observed.state.nodes.items() if entry.node.roles}
    skipped = inventory.skipped(nodes, arguments.get("skip", ()))
    nodes = {name: node for name, node in nodes.items() if name not in skipped}
    inventory.require_answers(observed, nodes, KEY, arguments)
    return nodes, skipped


def _selected(nodes: Mapping[str, Node], only: Collection[str] | None) -> set[str]:
    selected = set() if only else set(nodes)
    for word in only or ():
        if word in nodes:
            selected.add(word)
            continue
        try:
            role = node_config.role("only", word)
        except InvalidInput:
            close = values.nearest(word, nodes)
            reason = (
                f"only names {values.show(word)}, which is neither a role nor a node to update."
            )
            raise Refused(reason, f"Did you mean {close}?" if close else "") from None
        selected.update(name for name, node in nodes.items() if role in node.roles)
    return selected


def _require_reachable_settings(observed: ObservedState, is_whole: bool) -> None:
    old, new = observed.state.settings, observed.pillar.settings
    recorded = {
        component: [
            str(assigned[component].spec.version)
            for assigned in map(observed.record.assigned, observed.state.nodes)
            if component in assigned
        ]
        for component in ("apiserver", "etcd")
    }
    problems = [
        *config.fixed_changes(old, new),
        *versions.upgrade_problems(
            "kubernetes", recorded["apiserver"], new["kubernetes"]["version"]
        ),
        *versions.upgrade_problems("etcd", recorded["etcd"], new["etcd"]["version"]),
    ]
    if not is_whole and _etcd_ports_in_use(observed):
        problems.append(
            "etcd.client_port changes, and all its clients must follow. Leave out only."
        )
    if problems:
        raise Refused("\n".join(problems))


def _entry(observed: ObservedState, node: Node) -> Entry:
    """Labels, taints and zone come from the pillar. Roles are bootstrap's and removal's."""
    written = observed.pillar.nodes[node.name]
    assigned = observed.state.nodes[node.name].assigned - written.roles
    return Entry(replace(written, roles=node.roles), host_checks.machine(observed, node), assigned)


def _etcd_ports_in_use(observed: ObservedState) -> frozenset[int]:
    """The client ports, other than the pillar's, on which some client may still depend."""
    ports = set()
    for node, held in observed.record.assignments.items():
        stamps = observed.hosts[node].stamps if node in observed.hosts else {}
        for name in ("apiserver", "addon_flannel"):
            current, previous = held.current.get(name), held.previous.get(name)
            proven = current and stamps.get(name, {}).get("revision") == current.revision
            for assignment in filter(None, [current] if proven else [current, previous]):
                ports.add(
                    observed.state.all_settings[assignment.settings_id]["etcd"]["client_port"]
                )
    return frozenset(ports - {observed.pillar.settings["etcd"]["client_port"]})


def _close_old_etcd_ports(desired: DesiredState, scope: Collection[str]) -> list[Step]:
    """Members listen on both ports until every client has moved, and then take a second turn."""
    old_ports = desired.topology.old_etcd_ports
    if not old_ports:
        return []
    final = replace(desired, topology=replace(desired.topology, old_etcd_ports=frozenset()))
    reasons = (f"it stops listening on port {listed(map(str, old_ports))}",)
    changes = [
        replace(change, reasons=reasons, proven=True, live=True, renew=False)
        for node in desired.topology.etcd_members
        if node.name in scope
        for change in [final.compare(node.name, "etcd")]
    ]
    return Rollout(final, changes).etcd_restarts()


def _forgetting_old_settings(observed: ObservedState, state: State) -> State:
    held = observed.record.assignments.values()
    used = {
        it.settings_id for each in held for it in (*each.current.values(), *each.previous.values())
    }
    used |= {state.settings_id, settings_id(observed.pillar.settings)}
    return replace(state, all_settings={k: v for k, v in state.all_settings.items() if k in used})


def _warnings(desired: DesiredState, changes: list[Change], is_whole: bool) -> list[str]:
    observed, found = desired.observed, []
    restarts = {change.component for change in changes if change.live}
    for component, name in (("etcd", "etcd member"), ("apiserver", "API server")):
        if any(it.component == component and it.changes_minor for it in changes):
            found.append(
                f"There is no going back once the last {name} runs the new minor version, "
                "except from the snapshot."
            )
    if "etcd" in restarts and len(desired.topology.etcd_members) < 3:
        found.append("etcd has fewer than three voters, so it pauses while one restarts.")
    if "apiserver" in restarts and len(desired.topology.api_servers) < 2:
        found.append("There is one API server, so the API pauses while it restarts.")
    if not is_whole:
        found.append(
            "The other nodes keep their settings, and so do new nodes, until a whole update."
        )
    wanted = inventory.wanted(observed.pillar, observed.state)
    had = {name: entry.node.roles for name, entry in observed.state.nodes.items()}
    if new := [name for name, node in wanted.items() if node.roles - had.get(name, frozenset())]:
        found.append(f"The new roles of {listed(new)} wait for `{orchestrate('bootstrap')}`.")
    return found
