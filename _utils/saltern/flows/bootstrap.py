"""Plan a new cluster, or the addition of nodes and roles to one that runs."""

from collections.abc import Mapping
from dataclasses import replace

from saltern import components, config
from saltern.checks import etcd as etcd_checks
from saltern.checks import hosts as host_checks
from saltern.checks import inventory, pending, space, unfinished
from saltern.checks import record as record_checks
from saltern.common.commands import orchestrate
from saltern.common.errors import Refused
from saltern.common.model import ETCD, Node
from saltern.common.wording import counted, listed
from saltern.config import values
from saltern.engine.flow import Arguments, Flow, from_observation
from saltern.observe.state import ObservedState
from saltern.plan import convergence, final_check
from saltern.plan.desired import Change, DesiredState
from saltern.plan.membership import Membership
from saltern.plan.plan import Plan
from saltern.plan.rollout import Rollout
from saltern.plan.steps import Step, in_phases
from saltern.record.rendering import topology_of
from saltern.record.state import Entry, State, Unfinished
from saltern.removal.placement import next_etcd_host, pick_etcd_members

KEY = "bootstrap"


def plan(observed: ObservedState, arguments: Arguments) -> Plan:
    state, nodes, skipped = _checked(observed, arguments)
    desired = _desired(observed, state, nodes, arguments)
    state, scope = desired.state, sorted(nodes)
    progress = state.unfinished[KEY].progress

    changes = [change for name in scope for change in desired.changes(name)]
    rollout = Rollout(desired, changes)
    members = [node.name for node in desired.topology.etcd_members]
    etcd_node = min(members, key=lambda name: name in progress["learners"] or name in skipped)
    steps = in_phases(
        {
            "install": rollout.installs(),
            "etcd": [
                *_etcd_steps(desired, changes, progress, etcd_node),
                *Membership(desired).disarm(etcd_node, space.require_room(observed)),
            ],
            "control-plane": rollout.control_plane(),
            "kubelets": [*rollout.pod_hosts(), *convergence.register(desired, scope)],
            "addons": [
                *rollout.addons(etcd_node, convergence.not_awaited(desired, skipped)),
                *convergence.lift_cordons(desired, scope),
                *convergence.remove_leftovers(desired, scope),
            ],
        }
    )
    check = final_check.step(
        desired, etcd_node, final_check.Faults(skipped), members, progress["newcomers"]
    )

    has_worked = steps or KEY in observed.state.unfinished
    done = replace(state, etcd_founded=True, established=True)
    return Plan(
        headline=_headline(state, progress["newcomers"], bool(steps)),
        key=KEY,
        is_rollout=True,
        begin=state,
        steps=steps,
        done=done,
        check=check,
        summary=(
            f"Cluster {state.name} works: {counted(len(state.nodes), 'node')}, "
            f"etcd on {listed(members, most=7)}. Use kubectl as root on {state.main_admin}."
        ),
        warnings=[*_warnings(observed, state), *convergence.warnings(desired, skipped)],
        notes=inventory.edits(observed.pillar, done),
        new_settings=desired.new_settings,
        after=[Membership(desired).snapshot(etcd_node)] if has_worked else [],
    )


def _checked(
    observed: ObservedState, arguments: Arguments
) -> tuple[State, dict[str, Node], frozenset[str]]:
    """The record to start from, the nodes to work on and those to skip; or a refusal."""
    record_checks.require_record(observed)
    etcd_checks.require_one_cluster(observed)
    unfinished.require_none(observed, harmless=[KEY])
    state = _readmit(observed, _starting_point(observed), arguments.get("target"))
    inventory.require_consistent(observed, state)
    if not state.established and (problems := config.obstacles(observed.pillar)):
        raise Refused("\n".join(problems))
    nodes = state.wanted_by(observed.pillar)
    skipped = inventory.skipped(state, nodes, arguments.get("skip", ()))
    # A member in maintenance still counts.
    nodes = {name: it for name, it in nodes.items() if name not in skipped or ETCD in it.roles}
    nodes = _with_etcd_picked(observed, state, {name: it for name, it in nodes.items() if it.roles})
    nodes = {name: node for name, node in nodes.items() if name not in skipped}
    _require_recorded_pools(state, nodes)
    inventory.require_answers(observed, nodes, KEY, arguments)
    host_checks.require_fit(observed, nodes.values(), state.settings)
    return state, nodes, skipped


def _require_recorded_pools(state: State, nodes: Mapping[str, Node]) -> None:
    """A new node takes the recorded settings, and would lack those of a newer pool."""
    for node in nodes.values():
        if node.pool and node.pool not in state.settings["pools"] and node.name not in state.nodes:
            reason = f"{node.name} is in the pool {node.pool}, which the cluster does not have yet."
            raise Refused(reason, "Record it first, then run this again:", orchestrate("update"))


def _desired(
    observed: ObservedState, state: State, nodes: Mapping[str, Node], arguments: Arguments
) -> DesiredState:
    progress = _progress(observed, state, nodes)
    entries = {name: _entry(observed, state, node) for name, node in nodes.items()}
    state = replace(state, nodes={**state.nodes, **entries}, first_admin=state.main_admin)
    state = replace(state, first_admin=state.main_admin)  # of a new cluster
    if not state.main_admin:
        raise Refused("a cluster needs an admin node.", "Leave one out of skip.")
    state = state.with_unfinished(KEY, Unfinished(KEY, arguments, progress))
    # Until it has been whole once, a cluster follows the pillar: a wrong setting can be put right.
    new_settings = {} if state.established else dict.fromkeys(sorted(nodes), state.settings_id)
    desired = DesiredState(observed, state, topology_of(state), new_settings)
    convergence.require_version_skew(desired, nodes)
    return desired


def _starting_point(observed: ObservedState) -> State:
    state, settings = observed.state, observed.pillar.settings
    if state.established:
        return state
    if not any("etcd" in observed.record.assigned(name) for name in state.nodes):
        # Nothing has started, so even the nodes may still change.
        return replace(state.with_default_settings(settings), nodes={}, unfinished={})
    network = {key: settings[key] for key in ("cni", "flannel")}  # no Pod has used it yet
    if problems := config.fixed_changes({**state.settings, **network}, settings):
        raise Refused("\n".join(problems))
    return state.with_default_settings(settings)


def _readmit(observed: ObservedState, state: State, target: str | None) -> State:
    if target is None:
        return state
    if target not in observed.pillar.nodes:
        reason = f"the target {values.show(target)} is not the minion ID of a node in the pillar."
        raise Refused(reason, values.did_you_mean(target, observed.pillar.nodes))
    if target in state.nodes:
        return state.with_entry(target, withdrawn=frozenset())
    return inventory.readmitted(observed, state, target)


def _with_etcd_picked(
    observed: ObservedState, state: State, nodes: dict[str, Node]
) -> dict[str, Node]:
    """When the pillar leaves it open, grow etcd along with the cluster, and never shrink it."""
    count = observed.pillar.settings["etcd"]["members"]
    placed = any(ETCD in node.roles for node in observed.pillar.nodes.values())
    growing = nodes.keys() - state.nodes.keys() or count
    if placed or not growing:
        return nodes
    on_workers = observed.pillar.settings["etcd"]["on_workers"]
    picked = pick_etcd_members(nodes, count, on_workers=on_workers)
    members = [node for node in nodes.values() if ETCD in node.roles]
    free = [nodes[name] for name in picked if ETCD not in nodes[name].roles]
    while len(members) < len(picked) and (host := next_etcd_host(free, members)):
        free.remove(host)
        members.append(replace(host, roles=host.roles | {ETCD}))
    return nodes | {node.name: node for node in members}


def _entry(observed: ObservedState, state: State, node: Node) -> Entry:
    written = observed.pillar.nodes[node.name].roles
    if node.name in state.nodes and state.established:
        node = replace(state.nodes[node.name].node, roles=node.roles)  # labels are update's job
    machine = host_checks.machine(observed, node)
    return Entry(node, machine, assigned=node.roles - written, withdrawn=written - node.roles)


def _progress(
    observed: ObservedState, state: State, nodes: Mapping[str, Node]
) -> dict[str, list[str]]:
    """Who founds etcd, who joins it later, and who is new: fixed by the run that first saw them."""
    earlier = state.unfinished[KEY].progress if KEY in state.unfinished else {}
    had = {name: entry.node.roles for name, entry in state.nodes.items()}
    gains = {name: node.roles - had.get(name, frozenset()) for name, node in nodes.items()}
    new_members = [name for name, roles in gains.items() if ETCD in roles]
    founding = not state.etcd_founded and not earlier
    found = {
        "founders": new_members if founding else [],
        "learners": [] if founding else new_members,
        "newcomers": [name for name, roles in gains.items() if roles or observed.is_rebuilt(name)],
    }
    return {
        key: sorted({*names, *(name for name in earlier.get(key, ()) if name in nodes)})
        for key, names in found.items()
    }


def _etcd_steps(
    desired: DesiredState, changes: list[Change], progress: Mapping[str, list[str]], etcd_node: str
) -> list[Step]:
    observed, membership = desired.observed, Membership(desired)
    joining = [
        name
        for name in progress["learners"]
        if name not in observed.members or observed.members[name].learner
    ]
    changes = [
        change for change in changes if change.component == "etcd" and change.node not in joining
    ]
    if desired.state.etcd_founded:
        etcd_checks.require_healthy(observed, joining, [change.node for change in changes])
        if joining and not observed.has_quorum:
            reason = f"{listed(joining)} cannot join while etcd has no quorum."
            raise Refused(reason, "Start etcd on its members again, then run the same command.")
        rollout = Rollout(desired, changes)
        steps = [*rollout.etcd_starts(), *rollout.etcd_restarts()]
    else:
        founded = replace(desired.state, etcd_founded=True)
        start = membership.found(progress["founders"], changes) or [Step("record that etcd runs")]
        steps = [replace(step, records=lambda: founded) for step in start]
    for name in joining:
        steps += _join(observed, membership, name, etcd_node)
    return steps


def _join(observed: ObservedState, membership: Membership, name: str, etcd_node: str) -> list[Step]:
    steps, member = [membership.snapshot(etcd_node)], observed.members.get(name)
    if member and observed.has_lost_data(name):  # the leader believes that it has its log
        steps.append(membership.remove(member.id, etcd_node, only_if_dead=False))
        member = None
    if member is None:
        steps += [membership.clear(name)] if observed.hosts[name].etcd_data else []
        steps.append(membership.add_learner(name, etcd_node))
    return [*steps, *membership.start(name), membership.promote(name, etcd_node)]


def _headline(state: State, newcomers: list[str], has_work: bool) -> str:
    if not state.established:
        versions = {key: state.settings[key]["version"] for key in ("kubernetes", "etcd")}
        return "Bootstrap Kubernetes {kubernetes} with etcd {etcd}.".format(**versions)
    if newcomers:
        return f"Add {listed(newcomers)}."
    return "No node is new. Repair the existing ones." if has_work else "Nothing to change."


def _warnings(observed: ObservedState, state: State) -> list[str]:
    found = config.warnings(observed.pillar)
    if state.settings != observed.pillar.settings:
        found.append(
            f"The pillar's settings have changed. Bootstrap keeps the recorded ones: "
            f"`{orchestrate('update')}` applies the new ones."
        )
    if state.established and (templates := pending.templates(observed)):
        found.append(
            f"This release has new templates for {listed({*map(components.label, templates)})}. "
            f"Running nodes keep the old ones until `{orchestrate('update')}`."
        )
    found += [
        f"{name} was removed, and stays out until a bootstrap names it as its target."
        for name in sorted(state.removed)
        if name in observed.pillar.nodes
    ]
    return found


FLOW = Flow(
    name="bootstrap",
    phases=("install", "etcd", "control-plane", "kubelets", "addons", "check"),
    prepare=from_observation(plan),
    arguments={"target": values.optional(values.text), "skip": values.names},
)
