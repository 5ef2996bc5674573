"""The last step of a flow: use the cluster as its users do."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from saltern import components
from saltern.common import images
from saltern.common.model import ADMIN, CONTROL_PLANE, WORKER, dex_enabled, is_dual_stack
from saltern.common.wording import listed
from saltern.components import Stage, addon_values, addons
from saltern.plan import actions
from saltern.plan.desired import DesiredState
from saltern.plan.kubernetes import node_names
from saltern.plan.steps import Converge, Step

_PER_CLIENT = 1  # seconds to make a node's Pod


@dataclass(frozen=True)
class Faults:
    """What was wrong before the flow. The check leaves it out, and the plan says so."""

    down: Collection[str] = ()
    members: Sequence[str] = ()  # the IDs of dead voters
    dex_ok: bool = True
    warnings: Sequence[str] = ()
    takes_writes: bool = True
    issuer_ok: bool = True  # nothing observes it beforehand, so a recovery does not check it

    @classmethod
    def of(cls, desired: DesiredState, newcomers: Collection[str] = ()) -> "Faults":
        observed, warnings = desired.observed, []
        nodes = [entry.node for name, entry in desired.state.nodes.items() if name not in newcomers]
        gone = {
            node.name
            for node in nodes
            if node.name not in observed.hosts or observed.is_rebuilt(node.name)
        }
        # Such as the replacement that another, unfinished removal has reserved.
        gone |= {node.name for node in nodes if not observed.record.assigned(node.name)}
        gone |= desired.state.in_maintenance
        unready = set()
        if api := observed.api:
            ready = {name for name, node in api.nodes.items() if node["ready"]}
            unready = {
                node.name for node in nodes if node.runs_kubelet and node.node_name not in ready
            } - gone
        if unready:
            warnings.append(f"Not Ready before this flow, so not checked: {listed(unready)}.")
        if dex_problem := api.dex_problem if api else "":
            warnings.append(f"Dex failed before this flow, so it is not checked: {dex_problem}")
        joining = {observed.members[name].id for name in newcomers if name in observed.members}
        voters = observed.etcd.voters if observed.etcd else ()
        dead = [voter.id for voter in voters if not voter.healthy and voter.id not in joining]
        return cls(gone | unready, dead, not dex_problem, warnings, issuer_ok=False)

    def excusing(self, desired: DesiredState, nodes: Collection[str]) -> "Faults":
        members = desired.observed.members
        excused = (members[name].id for name in nodes if name in members)
        return replace(self, down={*self.down, *nodes}, members=sorted({*self.members, *excused}))


def has_own_network(desired: DesiredState) -> bool:
    """Whether Pods can start before the site's add-ons are applied."""
    if desired.state.settings["cni"]["plugin"] != "none":
        return True
    if (api := desired.observed.api) is None:
        # As in a restore. To assume that it has none would pass a cluster that runs no Pod.
        return desired.observed.state.established
    return any(node["ready"] for node in api.nodes.values())


def has_pod_network(desired: DesiredState) -> bool:
    """With `cni.plugin: none`, the site's add-ons bring it, or else the user has to."""
    settings = desired.context(desired.state.main_admin, components.SITE_ADDONS).settings
    return has_own_network(desired) or bool(settings["addons"])


def image(desired: DesiredState) -> str:
    """The image of the Pods that the check and the gates run."""
    observed = desired.observed
    settings = desired.context(observed.kubectl_node, components.KUBECTL).settings
    return images.to_pull(settings, observed.pillar.options["check"]["image"])


def step(
    desired: DesiredState,
    etcd_node: str,
    faults: Faults,
    voters: Sequence[str] | None = None,
    newcomers: Collection[str] = (),
    changed: Collection[str] = (),
) -> Step:
    """A Pod is tried on each of the `newcomers` and the `changed` nodes."""
    observed, faults = desired.observed, faults.excusing(desired, desired.state.in_maintenance)
    context = desired.context(observed.kubectl_node, components.KUBECTL)
    settings = context.settings
    nodes = [
        entry.node
        for name, entry in sorted(desired.state.nodes.items())
        if entry.node.runs_kubelet and name not in faults.down
    ]
    nodes.sort(key=lambda node: WORKER not in node.roles)

    work: dict[str, list[actions.Action]] = {
        etcd_node: [actions.VerifyEtcd(voters, faults.members)]
    }
    for name in dict.fromkeys([observed.kubectl_node, *_admins(desired, faults, newcomers)]):
        work.setdefault(name, []).append(actions.VerifyApi())
        if faults.dex_ok and dex_enabled(desired.context(name, components.KUBECTL).settings):
            work[name].append(actions.VerifyDex())
    has_way_in = settings["api"]["virtual_ip"] or desired.state.main_admin not in faults.down
    if faults.issuer_ok and has_way_in and dex_enabled(settings):
        issuer = addon_values.dex_issuer(context.cluster)
        for node in [node for node in nodes if CONTROL_PLANE in node.roles][:1]:
            work.setdefault(node.name, []).append(actions.VerifyIssuer(issuer))
    tried = {*newcomers, *changed}
    clients = node_names([node for node in nodes if node.name in tried])
    if nodes and faults.takes_writes and has_pod_network(desired):
        names, domain = node_names(nodes), settings["kubernetes"]["dns_domain"]
        work[observed.kubectl_node] += [
            actions.AwaitReady(names),
            actions.VerifyPods(
                names, clients, image(desired), domain, is_dual_stack(desired.settings)
            ),
        ]
    title = "check the cluster as its users reach it"
    timeout = observed.timeout("check") + len(clients) * _PER_CLIENT
    return Step(title, work, timeout, kind="verify")


def changed_by(desired: DesiredState, steps: Iterable[Step]) -> set[str]:
    """The nodes whose Pods may have another network after these steps."""
    found = set[str]()
    for step in steps:
        for change in step.changes if isinstance(step, Converge) else ():
            if change.component == addons.FLANNEL.name:
                return set(desired.state.nodes)
            if components.ALL[change.component].stage == Stage.PODS:
                found.add(change.node)
        for node, action in step.all_actions:
            if isinstance(action, actions.Reboot | actions.ApplyUserState):
                found.add(node)
    return found


def _admins(desired: DesiredState, faults: Faults, newcomers: Collection[str]) -> list[str]:
    """The admin nodes that served the API before the flow, and the new ones."""
    hosts = desired.observed.hosts
    return [
        name
        for name in desired.state.holders(ADMIN)
        if name not in faults.down and name in hosts and (hosts[name].api or name in newcomers)
    ]
