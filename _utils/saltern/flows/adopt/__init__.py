"""Plan an adoption: take over a kubeadm cluster's nodes in turn, and then turn on protections."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from saltern import config
from saltern.checks import etcd as etcd_checks
from saltern.checks import hosts as host_checks
from saltern.checks import inventory, unfinished
from saltern.checks import record as record_checks
from saltern.common import encryption
from saltern.common.commands import orchestrate
from saltern.common.model import ADMIN, CONTROL_PLANE, Settings, https_url
from saltern.common.pki import Keyring
from saltern.common.wording import counted, listed
from saltern.components import HOST, apiserver
from saltern.components.spec import Assignment
from saltern.config import values
from saltern.engine.flow import Arguments, Flow, Invocation, Prepared
from saltern.flows.adopt import cancellation, preflight
from saltern.flows.adopt import live as asking
from saltern.flows.adopt.takeover import KEY, TAKEN_OVER, Takeover
from saltern.node.host.kubeadm import ENCRYPTION
from saltern.observe.fleet import Fleet
from saltern.observe.observation import Api
from saltern.observe.state import ObservedState
from saltern.plan import actions, convergence, final_check, kubernetes
from saltern.plan.desired import Change, DesiredState, differences
from saltern.plan.plan import Plan
from saltern.plan.rollout import Rollout
from saltern.plan.steps import DownloadSnapshot, SaveKeyring, Step, in_phases
from saltern.record.rendering import topology_of
from saltern.record.state import Entry, State, Unfinished, settings_id

_INTERIM_ENCRYPTION = "adoption-encryption.yaml"


def plan(
    observed: ObservedState, arguments: Arguments, fleet: Fleet, reader: asking.KeyReader
) -> Plan:
    record_checks.require_record(observed)
    if arguments.get("cancel"):
        return cancellation.plan(observed)
    unfinished.require_none(observed, harmless=[KEY])
    if observed.state.established:
        return _after_takeover(observed)

    nodes = preflight.nodes(observed)
    inventory.require_answers(observed, nodes, "adopt", arguments)
    live = preflight.looked_at(observed, nodes, fleet)
    keyring, warnings = observed.record.keyring, list[str]()
    if preflight.is_untouched(observed):
        warnings = preflight.require_adoptable(observed, live)
        keyring = asking.with_keys(keyring, live, fleet, reader)
    else:
        preflight.require_same_cluster(observed)
    settings = observed.pillar.settings
    host_checks.require_fit(
        observed, nodes.values(), settings, lambda node: preflight.adopted(live, node)
    )

    entries = {
        name: Entry(node, host_checks.machine(observed, node)) for name, node in nodes.items()
    }
    state = replace(observed.state, nodes=entries, etcd_founded=True)
    state = replace(state, first_admin=state.main_admin).with_default_settings(settings)
    flow = Unfinished("adopt", arguments, _progress(observed, state, live))
    interim = _interim(settings, keyring)
    state = state.with_settings(interim).with_unfinished(KEY, flow)
    outside = set(state.holders(ADMIN)) - set(state.holders(CONTROL_PLANE))
    observed = replace(
        observed,
        record=replace(observed.record, keyring=keyring),
        kubectl_on=min(outside, default=flow.progress["order"][0]),
        kubeadm_api=Api(live.cluster["nodes"], {}, "", None, None),
    )
    before, after = (_desired(observed, state, each) for each in (interim, settings))
    convergence.require_version_skew(after, nodes)
    taken = replace(state, established=True)
    steps = [
        SaveKeyring("record the cluster's CAs and keys", keyring=keyring),
        *Takeover(before, after, live).steps(),
        Step("record that Saltern runs every node", records=lambda: taken).past_return(),
    ]
    found = _plan(replace(after, state=taken), steps, list(_later(before, after)), warnings)
    return replace(found, begin=state, cancel=orchestrate("adopt", cancel=True))


def _progress(observed: ObservedState, state: State, live: asking.Live) -> Mapping[str, Any]:
    """The order of the control-plane nodes, and their members' IDs, since names change."""
    if not preflight.is_untouched(observed):
        return observed.state.unfinished[KEY].progress
    assert live.etcd
    port = state.settings["etcd"]["peer_port"]
    ids = {member.peer_urls[0]: member.id for member in live.etcd.members}
    members = {name: ids[https_url(live.address(name), port)] for name in live.control_planes}
    admins, leader = state.holders(ADMIN), live.etcd.leader
    order = sorted(members, key=lambda name: (name not in admins, members[name] == leader))
    return {"order": order, "members": members}


def _interim(settings: Settings, keyring: Keyring) -> Settings:
    """The settings during a takeover, without the protections that kubeadm's daemons fail."""
    api, etcd = settings["api"], settings["etcd"]
    flags, files = {**api["extra_args"], "kubelet-certificate-authority": None}, dict(api["files"])
    if not config.has_own_encryption(settings):
        flags[ENCRYPTION] = _INTERIM_ENCRYPTION
        files[_INTERIM_ENCRYPTION] = apiserver.encryption(keyring, as_adopted=True)
    return {
        **settings,
        "api": {**api, "extra_args": flags, "files": files},
        "etcd": {**etcd, "extra_args": {**etcd["extra_args"], "peer-cert-allowed-cn": None}},
    }


def _desired(observed: ObservedState, state: State, settings: Settings) -> DesiredState:
    new_settings = dict.fromkeys(state.nodes, settings_id(settings))
    return DesiredState(observed, state, topology_of(state), new_settings)


def _later(before: DesiredState, after: DesiredState) -> Iterator[Change]:
    """The changes that are left once every node has been taken over."""
    for node in sorted(after.state.nodes):
        names = after.component_names(node)
        old, new = before.specs(node, names), after.specs(node, names)
        yield from after.changes(node, [name for name in names if name not in (HOST, *TAKEN_OVER)])
        for name in filter(new.__contains__, TAKEN_OVER):
            if reasons := tuple(differences(old[name], new[name])):
                had, key = (
                    Assignment(old[name], before.new_settings[node], {}, ""),
                    after.new_settings[node],
                )
                yield Change(node, name, new[name], key, reasons, had, stamped=True, live=True)


def _after_takeover(observed: ObservedState) -> Plan:
    """The rest of an adoption that has passed its point of no return, or only a check."""
    state, earlier = observed.state, observed.state.unfinished.get(KEY)
    nodes = {name: entry.node for name, entry in state.nodes.items() if entry.node.roles}
    etcd_checks.require_one_cluster(observed)
    inventory.require_answers(observed, nodes, "adopt", {})
    state = state.with_unfinished(KEY, earlier or Unfinished("adopt", {}, only_check_left=True))
    if earlier is None or earlier.only_check_left:
        desired = DesiredState(observed, state, topology_of(state))
        whole, warnings = _plan(desired, [], [], []), config.warnings(observed.pillar)
        return replace(whole, headline="Nothing to adopt.", steps=[], notes=[], warnings=warnings)
    preflight.require_same_cluster(observed)
    settings = observed.pillar.settings
    desired = _desired(observed, state.with_default_settings(settings), settings)
    changes = [change for name in sorted(nodes) for change in desired.changes(name)]
    etcd_checks.require_healthy(
        observed, (), [change.node for change in changes if change.component == "etcd"]
    )
    return _plan(desired, [], changes, [])


def _plan(
    desired: DesiredState, takeover: Sequence[Step], changes: Sequence[Change], left_out: list[str]
) -> Plan:
    observed, state = desired.observed, desired.state
    members = [node.name for node in desired.topology.etcd_members]
    rollout, title = Rollout(desired, changes, gated=True), "delete kubeadm's ways to join a node"
    keyring, servers = observed.record.keyring, state.holders(CONTROL_PLANE)
    has_own_key = config.has_own_encryption(desired.settings)
    steps = [
        Step(title, {members[0]: [actions.RetireKubeadm()]}, observed.timeout("step")),
        *rollout.installs(),
        *rollout.daemons(),
        *convergence.register(desired, sorted(desired.new_settings)),
        *rollout.addons(members[0], ()),
        *([] if has_own_key else kubernetes.rewrite_secrets(observed, keyring, members[0])),
        DownloadSnapshot("take a snapshot of the adopted cluster", member=members[0], prunes=False),
        Step(
            f"delete the keys of kubeadm's CAs from {listed(servers)}",
            dict.fromkeys(servers, (actions.DeleteCaKeys(),)),
            observed.timeout("step"),
        ),
    ]
    admins = state.holders(ADMIN)
    return Plan(
        headline=f"Adopt Kubernetes {state.settings['kubernetes']['version']} from kubeadm.",
        key=KEY,
        is_rollout=True,
        begin=state,
        steps=in_phases({"take-over": takeover, "protect": (step.past_return() for step in steps)}),
        done=state,
        check=final_check.step(
            desired, members[0], final_check.Faults(), members, admins, desired.new_settings
        ),
        summary=(
            f"Cluster {state.name} works, and Saltern runs its {counted(len(state.nodes), 'node')}."
        ),
        warnings=[
            *config.warnings(observed.pillar),
            *(f"Not carried over: {each}" for each in left_out),
            *_pauses(desired),
        ],
        notes=[
            "Do not run kubeadm again. The certificates that it issued, such as admin.conf, stay "
            f"valid until they expire, or until `{orchestrate('rotate')}`."
        ],
        rolls_back=True,
        new_settings=desired.new_settings,
    )


def _pauses(desired: DesiredState) -> Iterator[str]:
    if len(desired.topology.etcd_members) < 3:
        yield "With fewer than three etcd voters, each restart pauses the API."


def _prepare(call: Invocation) -> Prepared:
    observed, fleet = call.observe(), call.master.fleet
    return Prepared(observed, lambda: plan(observed, call.arguments, fleet, encryption.Reader()))


FLOW = Flow(
    name="adopt",
    phases=("take-over", "protect", "check"),
    prepare=_prepare,
    arguments={"cancel": values.flag},
    runs_beside_kubeadm=True,
    joins_hosts=False,
)
