"""Plan an update: from what the nodes run to what the pillar says."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from saltern import components, config
from saltern.checks import etcd as etcd_checks
from saltern.checks import hosts as host_checks
from saltern.checks import inventory, pending, space, unfinished
from saltern.checks import record as record_checks
from saltern.common import versions
from saltern.common.commands import orchestrate, runner
from saltern.common.errors import InvalidInput, Refused
from saltern.common.model import BEFORE_UPGRADE, Node, dex_enabled
from saltern.common.pki import CA, SIGNER
from saltern.common.wording import counted, listed
from saltern.config import hooks, values
from saltern.config import nodes as node_config
from saltern.engine.flow import Arguments, Flow, from_observation
from saltern.flows import renew
from saltern.flows.update import canary, cancellation, dual_stack, etcd_port, quota, restarts
from saltern.flows.update.cancellation import KEY
from saltern.flows.update.patching import Patching, require_no_minor, require_same_patching
from saltern.observe.state import ObservedState
from saltern.plan import binaries, convergence, final_check
from saltern.plan.desired import Change, DesiredState
from saltern.plan.membership import Membership
from saltern.plan.plan import Plan
from saltern.plan.rollout import Rollout
from saltern.plan.steps import SaveKeyring, in_phases
from saltern.record.rendering import topology_of
from saltern.record.state import Entry, State, Unfinished, settings_id

_VIRTUAL_IP = ("virtual_ip", "virtual_router_id")


def plan(observed: ObservedState, arguments: Arguments) -> Plan:
    record_checks.require_cluster(observed)
    etcd_checks.require_one_cluster(observed)
    if arguments.get("cancel"):
        return cancellation.plan(observed)
    try:
        nodes, skipped = _checked(observed, arguments)
    except Refused as obstacle:
        # Whatever stands in the way may itself need working certificates, or room in etcd.
        if part := renew.instead_of_update(observed, arguments, obstacle) or quota.plan(
            observed, obstacle
        ):
            return part
        raise
    inventory.require_in_service(observed.state, arguments.get("only", ()))
    scope = sorted(_selected(nodes, arguments.get("only")))
    is_whole = len(scope) == len(nodes)
    _require_reachable_settings(observed, is_whole, skipped)
    earlier = observed.state.unfinished.get(KEY)
    patching = Patching(observed, arguments, earlier)
    progress = {**patching.progress, **restarts.progress(observed, arguments, scope, earlier)}
    upgrades = _upgrades(observed, scope, earlier)
    if earlier and "drained" in earlier.progress and dual_stack.is_asked(observed):
        progress["drained"] = earlier.progress["drained"]
    flow = Unfinished(KEY, arguments, {**progress, "upgrades": upgrades})
    new_signer = _new_signer(observed) if is_whole else []
    for step in new_signer:
        observed = replace(observed, record=replace(observed.record, keyring=step.keyring))
    desired = _desired(observed, [nodes[name] for name in scope], flow, is_whole)

    changes = [change for name in scope for change in desired.changes(name)]
    require_no_minor(observed, arguments, earlier, changes)
    etcd_specs = {change.node: change.spec for change in changes if change.component == "etcd"}
    etcd_checks.require_healthy(observed, joining=(), repaired=etcd_specs)
    limit = space.require_room(observed, etcd_specs)
    members = [node.name for node in desired.topology.etcd_members]
    members.sort(key=skipped.__contains__)
    due = (change for change in changes if not patching.restarts(change))
    rollout, membership = Rollout(desired, due, gated=True), Membership(desired)
    held = [name for name in convergence.held(desired, scope) if not patching.keeps_drained(name)]
    patches, done = patching.steps(desired, scope, KEY)
    risks_data = patches or any(
        change.live and change.component in ("etcd", "apiserver") for change in changes
    )
    # Once a component runs the new version everywhere, only an earlier snapshot undoes that.
    label = BEFORE_UPGRADE if upgrades and changes and not unfinished.new_minors(observed) else ""
    steps = in_phases(
        {
            "install": [*new_signer, *rollout.installs()],
            "etcd": [
                *rollout.etcd_starts(),
                *([membership.snapshot(members[0], label)] if risks_data or label else []),
                *rollout.etcd_restarts(),
                *membership.disarm(members[0], limit),
                *convergence.delete_departed(desired),
            ],
            "control-plane": rollout.control_plane(),
            "kubelets": [
                *rollout.pod_hosts(held, evict_bare_pods="evict_bare_pods" in arguments),
                *convergence.register(desired, scope),
            ],
            "addons": [
                *rollout.addons(members[0], convergence.not_awaited(desired, skipped)),
                *dual_stack.replace_pods(desired, KEY, "evict_bare_pods" in arguments),
                *convergence.remove_leftovers(desired, scope),
                *etcd_port.close_old(desired, scope),
            ],
            "patch": [*patches, *binaries.prune(desired, scope, changes)],
        }
    )
    changed = final_check.changed_by(desired, steps)
    check = final_check.step(desired, members[0], final_check.Faults(skipped), members, (), changed)

    if is_whole:
        done = done.with_default_settings(observed.pillar.settings)
    headline = f"Update {'every node' if is_whole else listed(scope)}."
    return Plan(
        headline=headline if steps else "Nothing to change.",
        key=KEY,
        is_rollout=True,
        begin=desired.state,
        steps=cancellation.marked(desired, steps),
        done=_without_unused_settings(desired, done),
        check=check,
        summary=f"Cluster {done.name} works, with {counted(len(scope), 'node')} up to date.",
        warnings=[
            *config.warnings(observed.pillar),
            *convergence.warnings(desired, skipped),
            *(list(dual_stack.warnings(observed)) or convergence.mtu_warnings(changes)),
            *_warnings(desired, changes, is_whole),
            *patching.warnings,
        ],
        notes=[
            *([canary.note(observed, scope)] if desired.held_back else []),
            *inventory.edits(observed.pillar, done),
        ],
        cancel=unfinished.cancel_command(observed, flow),
        upgrades=upgrades,
        rolls_back=True,
        new_settings=desired.new_settings,
        held_back=desired.held_back,
    )


def _new_signer(observed: ObservedState) -> list[SaveKeyring]:
    keyring = observed.record.keyring
    if SIGNER in keyring.authorities:
        return []
    days = observed.pillar.options["certificates"]["authority_days"]
    signer = CA.create(f"{SIGNER} CA of {observed.state.name}", observed.now, days)
    keyring = replace(keyring, authorities={**keyring.authorities, SIGNER: signer})
    return [SaveKeyring("record a CA for signing requests", keyring=keyring)]


def _upgrades(observed: ObservedState, scope: Collection[str], earlier: Unfinished | None) -> bool:
    """Whether only a restore undoes it. The last run of that update may only be a check."""
    was_one = earlier and earlier.only_check_left and earlier.progress.get("upgrades")
    return bool(was_one or unfinished.new_minors(observed, scope))


def _checked(
    observed: ObservedState, arguments: Arguments
) -> tuple[dict[str, Node], frozenset[str]]:
    """The nodes that an update can reach and those to skip, or a refusal."""
    unfinished.require_none(observed, harmless=[KEY])
    require_same_patching(observed, arguments, observed.state.unfinished.get(KEY))
    inventory.require_consistent(observed, observed.state)
    nodes = {name: entry.node for name, entry in observed.state.nodes.items() if entry.node.roles}
    skipped = inventory.skipped(observed.state, nodes, arguments.get("skip", ()))
    nodes = {name: node for name, node in nodes.items() if name not in skipped}
    inventory.require_answers(observed, nodes, KEY, arguments)
    return nodes, skipped


def _desired(
    observed: ObservedState, nodes: list[Node], flow: Unfinished, is_whole: bool
) -> DesiredState:
    settings = observed.pillar.settings
    reaches_all = is_whole and not observed.state.in_maintenance
    if not (reaches_all or observed.state.settings["etcd"]["proxy"]):
        # It needs a new certificate on every member.
        settings = {**settings, "etcd": {**settings["etcd"], "proxy": False}}
    written = observed.pillar.nodes
    nodes = [replace(node, second_address=written[node.name].second_address) for node in nodes]
    host_checks.require_fit(observed, nodes, settings)
    entries = {node.name: _entry(observed, node) for node in nodes}
    state = replace(
        observed.state.with_settings(settings), nodes={**observed.state.nodes, **entries}
    )
    desired = DesiredState(
        observed,
        state.with_unfinished(KEY, flow),
        replace(topology_of(state), old_etcd_ports=etcd_port.old_in_use(observed)),
        new_settings=dict.fromkeys(entries, settings_id(settings)),
        held_back=() if is_whole else canary.held_back(observed, entries),
        renew=flow.arguments.get("renew_certificates", False),
        restart=frozenset(flow.progress.get("restart", ())),
    )
    convergence.require_version_skew(desired, entries)
    return desired


def _selected(nodes: Mapping[str, Node], only: Collection[str] | None) -> set[str]:
    selected = set() if only else set(nodes)
    for word in only or ():
        if word in nodes:
            selected.add(word)
            continue
        try:
            role = node_config.role("only", word)
        except InvalidInput:
            reason = (
                f"`only` names {values.show(word)}, which is neither a role nor a node to update."
            )
            raise Refused(reason, values.did_you_mean(word, nodes)) from None
        selected.update(name for name, node in nodes.items() if role in node.roles)
    return selected


def _require_reachable_settings(
    observed: ObservedState, is_whole: bool, skipped: Collection[str]
) -> None:
    old, new = observed.state.settings, observed.pillar.settings
    recorded = {name: observed.record.versions(name).values() for name in unfinished.ONE_WAY}
    problems = [
        *config.obstacles(observed.pillar),
        *dual_stack.fixed_changes(observed),
        *config.unsafe_changes(old, new, observed.record.keyring.encryption_key),
        *versions.upgrade_problems(
            "kubernetes", recorded["apiserver"], new["kubernetes"]["version"]
        ),
        *versions.upgrade_problems("etcd", recorded["etcd"], new["etcd"]["version"]),
    ]
    away = observed.state.in_maintenance
    cure = f"End the maintenance of {listed(away)}." if away else "Leave out `only`."
    if (away or not is_whole) and etcd_port.old_in_use(observed):
        problems.append(f"etcd.client_port changes, and all its clients must follow. {cure}")
    if (away or not is_whole) and any(old["api"][key] != new["api"][key] for key in _VIRTUAL_IP):
        problems.append(f"api.virtual_ip changes, and every node must follow. {cure}")
    if (skipped or not is_whole) and dual_stack.is_asked(observed):
        cure = cure if away or not is_whole else f"Bring {listed(skipped)} back, or remove it."
        problems.append(f"the cluster turns to dual stack, and every node must follow. {cure}")
    if problems:
        raise Refused("\n".join(problems))


def _entry(observed: ObservedState, node: Node) -> Entry:
    """Labels, taints and zone come from the pillar. Roles are bootstrap's and removal's."""
    written = observed.pillar.nodes[node.name]
    held = observed.state.nodes[node.name]
    return Entry(
        replace(written, roles=node.roles),
        host_checks.machine(observed, node),
        assigned=held.assigned - written.roles,
        withdrawn=held.withdrawn & written.roles,
    )


def _without_unused_settings(desired: DesiredState, state: State) -> State:
    held = desired.observed.record.assignments.values()
    used = {
        assignment.settings_id
        for each in held
        for assignment in (*each.current.values(), *each.previous.values())
    }
    used |= {state.settings_id, *desired.new_settings.values()}
    return replace(state, all_settings={k: v for k, v in state.all_settings.items() if k in used})


def _warnings(desired: DesiredState, changes: list[Change], is_whole: bool) -> list[str]:
    observed, found = desired.observed, []
    restarted = {change.component for change in changes if change.live and change.needs_restart}
    for component, name in (("etcd", "etcd member"), ("apiserver", "API server")):
        is_changed = any(each.component == component and each.changes_minor for each in changes)
        if is_changed and component in unfinished.new_minors(observed, desired.new_settings):
            found.append(
                f"Once the last {name} runs the new minor version, the only way back is a "
                "restore. The result prints that command."
            )
    if "etcd" in restarted and len(desired.topology.etcd_members) < 3:
        found.append("etcd has fewer than three voters, so it pauses while one restarts.")
    if "apiserver" in restarted and len(desired.topology.api_servers) < 2:
        found.append("There is one API server, so the API pauses while it restarts.")
    before = observed.state.as_cluster(observed.state.settings_id, {})
    after = replace(before, settings=observed.pillar.settings)
    if before.external_name != after.external_name and dex_enabled(before.settings):
        found.append(
            f"Dex's issuer moves from {before.external_name} to {after.external_name}, so "
            f"everybody needs a new `{runner('kubeconfig')}`, and logs in again."
        )
    if desired.held_back:
        found.append(canary.warning(observed, desired.new_settings))
    if not is_whole:
        found.append(
            "Other nodes and new nodes keep the old settings until an update without `only`."
        )
    if new := pending.new_roles(observed):
        found.append(f"The new roles of {listed(new)} wait for `{orchestrate('bootstrap')}`.")
    return found


def _daemon(key: str, value: object) -> str:
    """Find a daemon by its name in plans, in the pillar or in the record."""
    daemons = {name: each.label for name, each in components.ALL.items() if each.unit}
    aliases = {**daemons, "api": daemons["apiserver"]}
    return values.choice(*daemons.values(), aliases=aliases)(key, value)


def _validate(arguments: Arguments) -> None:
    if not arguments.get("only", True):
        raise Refused("only is empty.", "Name nodes or roles, or leave it out to update them all.")


FLOW = Flow(
    name="update",
    phases=("install", "etcd", "control-plane", "kubelets", "addons", "patch", "check"),
    prepare=from_observation(plan),
    arguments={
        "only": values.names,
        "skip": values.names,
        "renew_certificates": values.flag,
        "apply": partial(values.names, reader=hooks.sls),
        "reboot": values.flag,
        "restart": partial(values.names, reader=_daemon),
        "evict_bare_pods": values.flag,
        "plan": values.matching(r"d[0-9a-f]+", "the digest of a preview"),
        "cancel": values.flag,
    },
    validate=_validate,
    runs_missed_hooks=True,
)
