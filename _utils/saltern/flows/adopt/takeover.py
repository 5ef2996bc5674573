"""The steps that take each node from kubeadm, and those that give it back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from saltern import components
from saltern.common import paths
from saltern.common.model import CONTROL_PLANE
from saltern.common.wording import listed
from saltern.components import KUBECTL, etcd, render
from saltern.components.addons import ROLE_BINDINGS
from saltern.flows.adopt import carried
from saltern.flows.adopt.live import Live
from saltern.flows.adopt.pillar import kubelet_of
from saltern.node.host.kubeadm import MANIFESTS
from saltern.observe.state import ObservedState
from saltern.plan import access, actions, kubernetes
from saltern.plan.desired import NEW, Change, DesiredState, changed_values
from saltern.plan.gates import Gates
from saltern.plan.rollout import Rollout, batches, converge
from saltern.plan.steps import Converge, DownloadSnapshot, Step

KEY = "adoption"
# kubeadm's API server knows only its own host's etcd member, so it goes before that restarts. And
# it has every address, so a haproxy on its port can only follow it.
_API = ("etcd_proxy", "apiserver", "haproxy", KUBECTL, ROLE_BINDINGS.name)
_ETCD = ("etcd",)
_CONTROLLERS = ("controller_manager", "scheduler")
_PODS = ("kubelet", "kube_proxy")
SERVERS = (*_API, *_ETCD, *_CONTROLLERS)
TAKEN_OVER = (*SERVERS, *_PODS)


@dataclass(frozen=True)
class Takeover:
    desired: DesiredState  # with the settings that work beside kubeadm's daemons
    final: DesiredState
    live: Live
    _shown: set[tuple[str, str]] = field(default_factory=set, init=False)

    def steps(self) -> Iterator[Step]:
        desired, state = self.desired, self.desired.state
        order = state.unfinished[KEY].progress["order"]
        others = sorted(state.nodes.keys() - set(order))
        due = (change for node in state.nodes for change in desired.changes(node))
        yield from Rollout(desired, due).installs()
        yield from self._snapshot(order)
        admins = access.admins(desired.observed, map(desired.node, state.nodes))
        yield bind_admins(desired.observed, order[0], admins)
        yield from self._part(others, _API)
        for node in order:
            for names in (_API, _ETCD, _CONTROLLERS, _PODS):
                yield from self._part([node], names)
        for batch in batches(desired, [name for name in others if desired.node(name).runs_kubelet]):
            yield from self._part(batch, _PODS)

    def _snapshot(self, members: Sequence[str]) -> Iterator[Step]:
        observed = self.desired.observed
        waiting = [name for name in members if "etcd" in self.live.described[name]["pods"]]
        if waiting:
            yield Converge(
                f"give {listed(waiting)} a client certificate for etcd",
                dict.fromkeys(waiting, (actions.ConfigureEtcdClient(),)),
                observed.timeout("step"),
                changes=[
                    replace(self.desired.compare(name, "etcd"), reasons=NEW) for name in waiting
                ],
            )
        if waiting == members:
            first = members[0]
            yield DownloadSnapshot("take a snapshot", member=first, about=[first], prunes=False)

    def _part(self, nodes: Sequence[str], names: Sequence[str]) -> Iterator[Step]:
        desired, observed = self.desired, self.desired.observed
        changes = [
            self._explained(change)
            for node in nodes
            for change in desired.changes(node, _own(desired, node, names))
        ]
        if not changes:
            return
        nodes = sorted({change.node for change in changes})
        # Outside the control plane, a node has passed its haproxy's gate long before its kubelet's.
        is_whole = CONTROL_PLANE in desired.node(nodes[0]).roles
        has_unit = "etcd" in observed.hosts[nodes[0]].running or names != _API
        undone = TAKEN_OVER if is_whole else names
        back = list(rollback(desired, nodes, undone, stops_etcd=is_whole and has_unit))
        if any(change.component == "kube_proxy" for change in changes):
            title = f"take kube-proxy's Pod off {listed(nodes)}"
            yield replace(_proxy_pods(desired, nodes, title, wanted=False), rollback=back)
        labels = listed({components.label(change.component) for change in changes}, most=6)
        [step] = converge(f"take over {labels} on {{nodes}}", changes, observed.timeout("service"))
        first = [_step_down(desired, nodes[0])] if names == _ETCD else []
        aside = actions.SetAside(with_ports(desired, nodes[0], names))
        work = {node: [*first, aside, *own] for node, own in step.work.items()}
        step = replace(step, work=work, rollback=back, kind="take-over")
        # Leadership could only be forced by stopping static Pods, so the final check tries these.
        yield step if names == _CONTROLLERS else Gates(desired).after(step)

    def _explained(self, change: Change) -> Change:
        """With each flag that will differ from kubeadm's, unless an earlier step has shown it."""
        node, name = change.node, change.component
        if (old := self._flags(node, name)) is None:
            return change
        new = self.final.specs(node, [name])[name].shown
        lines = [line for line in _flag_changes(old, new) if (name, line) not in self._shown]
        self._shown.update((name, line) for line in lines)
        # It has served until now, so its gate compares with that.
        return replace(change, reasons=tuple(lines) or NEW, stamped=change.recorded is None)

    def _flags(self, node: str, name: str) -> dict[str, str] | None:
        """The flags that kubeadm runs the component with, if it still does on that node."""
        seen, proxy = self.live.described[node], self.live.cluster["kube_proxy"]
        if name in seen["pods"]:
            return render.shown_flags(seen["pods"][name]["flags"])
        has_own_dns = not self.final.settings["coredns"]["managed"]
        if name == "kubelet" and seen["kubelet"]:
            section = kubelet_of(self.live, node, has_own_dns=has_own_dns) or {}
            flags = render.shown_flags(seen["kubelet"]["flags"])
            return flags | render.shown_config(section["config"])
        if name == "kube_proxy" and seen["kubelet"] and proxy:
            local = {"cluster-cidr": proxy.get("clusterCIDR") or None}
            return render.shown_flags({**carried.proxy_flags(proxy), **local})
        return None


def _flag_changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    """Those that only follow their files come last, on one line."""
    moved = {
        flag: value
        for flag, value in new.items()
        if value.startswith(paths.CONFIG) and old.get(flag, "").startswith("/")
    }
    yield from changed_values({**old, **moved}, new)
    if moved:
        yield f"{listed(moved, most=len(moved))}: files in {paths.CONFIG}"


def bind_admins(observed: ObservedState, server: str, admins: Sequence[str]) -> Step:
    title = (
        "give Saltern's kubectl its rights" if admins else "revoke the rights of Saltern's kubectl"
    )
    return Step(title, {server: [actions.BindAdmins(admins)]}, observed.timeout("step"))


def rollback(
    desired: DesiredState, nodes: Sequence[str], names: Sequence[str], *, stops_etcd: bool
) -> Iterator[Step]:
    """Give these components back to kubeadm."""
    observed, first = desired.observed, nodes[0]
    # The kubelet comes first, to start the static Pods. haproxy goes before the API server.
    order = [name for name in (*_PODS, *_CONTROLLERS, *_ETCD, *reversed(_API)) if name in names]
    own = {node: _own(desired, node, order) for node in nodes}
    timeout = observed.timeout("service")
    if stops_etcd:
        yield Step(
            f"wait until etcd can do without {first}",
            {first: [_step_down(desired, first)]},
            timeout,
        )
    put_back = actions.PutBack(with_ports(desired, first, order))
    title = f"give {listed(nodes)} back to kubeadm"
    yield Step(title, dict.fromkeys(nodes, (put_back,)), timeout)
    yield Step(f"record that kubeadm runs {listed(nodes)}", drops=own)
    if "kube_proxy" in own[first]:
        yield _proxy_pods(
            desired, nodes, f"let kube-proxy's Pod return to {listed(nodes)}", wanted=True
        )


def _own(desired: DesiredState, node: str, names: Sequence[str]) -> list[str]:
    held = desired.component_names(node)
    return [name for name in names if name in held]


def with_ports(desired: DesiredState, node: str, names: Sequence[str]) -> list[actions.Displacing]:
    """Add the ports to wait for, which only a static Pod has."""
    own, settings = desired.node(node), desired.state.settings
    return [
        (each.name, each.unit, each.ports(own, settings) if each.name in MANIFESTS else [])
        for each in (components.ALL[name] for name in names)
    ]


def _step_down(desired: DesiredState, node: str) -> actions.StepDown:
    settings = desired.state.settings
    urls = [etcd.client_url(member, settings) for member in desired.topology.etcd_members]
    return actions.StepDown(desired.state.unfinished[KEY].progress["members"][node], urls)


def _proxy_pods(desired: DesiredState, nodes: Sequence[str], title: str, *, wanted: bool) -> Step:
    """With kubeadm's `admin.conf`, since Saltern's kubectl may have gone back with its node."""
    observed = desired.observed
    server = next(node.name for node in desired.topology.api_servers if node.name in observed.hosts)
    action = actions.ProxyPods(kubernetes.node_names(list(map(desired.node, nodes))), wanted)
    return Step(title, {server: [action]}, observed.timeout("step"), about=nodes)
