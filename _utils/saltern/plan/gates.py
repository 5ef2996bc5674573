"""Put the cluster's gates after a restart of daemons that were serving."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

from saltern import components
from saltern.common.model import https_url
from saltern.common.wording import listed
from saltern.components import Gate
from saltern.plan import actions, final_check
from saltern.plan.desired import Change, DesiredState
from saltern.plan.steps import Converge, Gated, Step, Work


class Gates:
    """Takes a rollout's steps in their order, since only the first leader-elected one is tried."""

    def __init__(self, desired: DesiredState) -> None:
        self._desired = desired
        self._observed = desired.observed
        self._image = final_check.image(desired)
        self._has_own_network = final_check.has_own_network(desired)
        self._tried: set[str] = set()

    def after(self, step: Converge) -> Converge:
        """The step with its gates. New certificates alone call for none."""
        due = [
            change
            for change in step.changes
            if change.alters_spec or change.restart or not change.stamped
        ]
        gates = [*self._etcd(due), *self._api(due), *self._leaders(due), *self._pod_hosts(due)]
        if not gates:
            return step
        work = {
            node: [
                replace(action, hold_stamp=True)
                if isinstance(action, actions.Configure)
                else action
                for action in own
            ]
            for node, own in step.work.items()
        }
        same = {each.name: getattr(step, each.name) for each in fields(step)}
        names = {node: self._desired.node(node).node_name for node in work}
        return Gated(**{**same, "work": work}, gates=gates, node_names=names)

    def of_running(self, daemons: Sequence[Change]) -> list[Step]:
        """The gates that need no restart to compare with, and take no lease from another node."""
        return [*self._etcd(daemons), *self._api(daemons), *self._kube_proxies(daemons)]

    def _etcd(self, due: Sequence[Change]) -> Iterator[Step]:
        for change in () if self._observed.is_out_of_space else _with(Gate.WRITE, due):
            yield self._step(_title([change]), {change.node: [actions.GateEtcd()]})

    def _api(self, due: Sequence[Change]) -> Iterator[Step]:
        port = self._desired.state.settings["api"]["backend_port"]
        urls = {
            node.name: https_url(node.address, port) for node in self._desired.topology.api_servers
        }
        for change in _with(Gate.API, due):
            peer = next((urls[name] for name in self._other_servers(change.node)), None)
            gate = actions.GateApiServer(urls[change.node], peer, self._image)
            yield self._with_kubectl(_title([change]), gate)

    def _leaders(self, due: Sequence[Change]) -> Iterator[Step]:
        """Make the changed instance the leader. A standby would pass with any setting."""
        leases, hosts = {}, self._observed.hosts
        for change in due:
            lease = components.ALL[change.component].lease
            if lease and change.component not in self._tried:
                leases[change.component] = lease(
                    self._desired.state.all_settings[change.settings_id]
                )
        if not leases:
            return
        self._tried.update(leases)
        node = self._desired.node(due[0].node)
        hostname = hosts[node.name].hostname
        if others := self._other_servers(node.name):
            title = f"{node.name} takes the lead, while the instances on {listed(others)} stop"
            yield self._step(title, dict.fromkeys(others, (actions.YieldLeases(leases, hostname),)))
        gate = actions.GateLeaders(leases, hostname, node.node_name, self._image)
        yield self._with_kubectl(_title([each for each in due if each.component in leases]), gate)

    def _pod_hosts(self, due: Sequence[Change]) -> Iterator[Step]:
        """The gates of kubelets and kube-proxy. A Node that was not Ready has none."""
        due = [change for change in due if self._ran_pods(change)]
        if changes := _with(Gate.PODS, due):
            unstamped = self._node_names([change for change in changes if not change.stamped])
            gate = actions.GateKubelets(self._node_names(changes), unstamped, self._image)
            yield self._with_kubectl(f"the kubelet {Gate.PODS.value}", gate)
        yield from self._kube_proxies(due)

    def _kube_proxies(self, due: Sequence[Change]) -> Iterator[Step]:
        if self._has_own_network and (changes := _with(Gate.SERVICES, due)):
            proxies = actions.GateKubeProxies(self._node_names(changes), self._image)
            yield self._with_kubectl(f"a Pod there {Gate.SERVICES.value}", proxies)

    def _other_servers(self, node: str) -> list[str]:
        off = self._desired.state.in_maintenance - self._observed.hosts.keys()
        servers = (server.name for server in self._desired.topology.api_servers)
        return [name for name in servers if name != node and name not in off]

    def _ran_pods(self, change: Change) -> bool:
        seen = self._observed.kube_node(self._desired.node(change.node))
        was_unready = seen is not None and not seen["ready"] and change.stamped
        return self._has_own_network and not was_unready

    def _node_names(self, changes: Sequence[Change]) -> list[str]:
        return sorted({self._desired.node(change.node).node_name for change in changes})

    def _with_kubectl(self, title: str, gate: actions.Action) -> Step:
        return self._step(title, {self._observed.kubectl_node: [gate]})

    def _step(self, title: str, work: Work) -> Step:
        return Step(title, work, self._observed.timeout("gate"))


def _with(gate: Gate, changes: Sequence[Change]) -> list[Change]:
    return [change for change in changes if components.ALL[change.component].gate == gate]


def _title(changes: Sequence[Change]) -> str:
    own = (components.ALL[change.component] for change in changes)
    return "; ".join(f"{each.label} {each.gate.value}" for each in own if each.gate)
