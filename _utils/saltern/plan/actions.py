"""What a step can ask of a node.

An action's `sls` carries it out, and reads its fields as `node.step`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from saltern import components
from saltern.common import paths

# Calls an execution function with its arguments, on the node that has the action.
Ask = Callable[[str, Mapping[str, Any]], Any]


@dataclass(frozen=True)
class Action:
    key: ClassVar[str]

    @property
    def name(self) -> str:
        return self.key

    @property
    def sls(self) -> str:
        raise NotImplementedError

    @property
    def arguments(self) -> Mapping[str, Any]:
        return vars(self)

    def with_baseline(self, ask: Ask) -> "Action":
        """For a gate: with what it has to know of the time before the change."""
        return self


@dataclass(frozen=True)
class Configure(Action):
    """Give a component what the record assigns to it, and wait for its health gate."""

    component: str
    join: str | None = None  # etcd's environment for its first start
    ignore_nodes: Sequence[str] = ()  # where an add-on's Pods are not waited for
    wait: bool = True  # for an add-on's Pods anywhere
    hold_stamp: bool = False  # a gate follows, and `Stamp` after it
    no_restart: Sequence[str] = ()  # the nodes whose daemon notices the change by itself

    @property
    def name(self) -> str:
        return self.component

    @property
    def sls(self) -> str:
        return components.ALL[self.component].sls

    @property
    def arguments(self) -> Mapping[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "component"}


@dataclass(frozen=True)
class Stamp(Action):
    key = "stamp"
    sls = "saltern.stamped"
    passed: Mapping[str, Sequence[str]]  # by node, its components


@dataclass(frozen=True)
class GateEtcd(Action):
    key = "gate-etcd"
    sls = "saltern.gates.etcd"


@dataclass(frozen=True)
class GateApiServer(Action):
    key = "gate-apiserver"
    sls = "saltern.gates.apiserver"
    server: str
    peer: str | None
    image: str


@dataclass(frozen=True)
class YieldLeases(Action):
    """Stop these components until their instances on the host `to` lead."""

    key = "yield-leases"
    sls = "saltern.gates.leases_yielded"
    leases: Mapping[str, str]  # by component
    to: str


@dataclass(frozen=True)
class GateLeaders(Action):
    key = "gate-leaders"
    sls = "saltern.gates.leaders"
    leases: Mapping[str, str]  # by component
    hostname: str
    node: str
    image: str


@dataclass(frozen=True)
class GateKubelets(Action):
    key = "gate-kubelets"
    sls = "saltern.gates.kubelets"
    nodes: Sequence[str]
    unproven: Sequence[str]  # the change may have harmed these already, so they have no excuse
    image: str
    before: Mapping[str, Any] = field(default_factory=dict)

    def with_baseline(self, ask: Ask) -> "GateKubelets":
        before = ask("saltern_host.baseline", {"names": self.nodes})
        for name in before.keys() & set(self.unproven):
            before[name] |= {"pressures": [], "allocatable": {}}
        return replace(self, before=before)


@dataclass(frozen=True)
class GateKubeProxies(Action):
    key = "gate-kube-proxies"
    sls = "saltern.gates.kube_proxies"
    nodes: Sequence[str]
    image: str


@dataclass(frozen=True)
class Prune(Action):
    key = "prune"
    sls = "saltern.host.pruned"
    directories: Sequence[str]


@dataclass(frozen=True)
class ApplyUserState(Action):
    state: str

    @property
    def name(self) -> str:
        return f"apply {self.state}"

    @property
    def sls(self) -> str:
        return self.state


@dataclass(frozen=True)
class RunHook(Action):
    key = "hook"
    state: str
    pillar: Mapping[str, Any]  # every minion can read it

    @property
    def sls(self) -> str:
        return self.state


@dataclass(frozen=True)
class AddLearner(Action):
    key = "etcd-add-learner"
    sls = "saltern.etcd.learner"
    member: str
    peer_url: str


@dataclass(frozen=True)
class Promote(Action):
    key = "etcd-promote"
    sls = "saltern.etcd.voter"
    member: str
    peer_url: str


@dataclass(frozen=True)
class MoveLeader(Action):
    key = "etcd-move-leader"
    sls = "saltern.etcd.leader"
    member: str


@dataclass(frozen=True)
class RemoveMember(Action):
    key = "etcd-remove"
    sls = "saltern.etcd.removed"
    member: str  # its ID
    only_if_dead: bool


@dataclass(frozen=True)
class StepDown(Action):
    """Wait until etcd can do without this member for a moment, and take leadership from it."""

    key = "etcd-step-down"
    sls = "saltern.etcd.dispensable"
    member: str
    endpoints: Sequence[str]


@dataclass(frozen=True)
class ReleaseClients(Action):
    key = "etcd-release-clients"
    sls = "saltern.etcd.clients_released"


@dataclass(frozen=True)
class ReleaseVirtualIp(Action):
    key = "release-virtual-ip"
    sls = "saltern.keepalived.released"
    port: int


@dataclass(frozen=True)
class Defragment(Action):
    key = "etcd-defragment"
    sls = "saltern.etcd.defragmented"
    programs: str


@dataclass(frozen=True)
class Disarm(Action):
    key = "etcd-disarm"
    sls = "saltern.etcd.disarmed"
    quota: int


@dataclass(frozen=True)
class WriteFlannelNetwork(Action):
    key = "flannel-network"
    sls = "saltern.flannel.network"
    network: Mapping[str, Any]


@dataclass(frozen=True)
class Register(Action):
    key = "register"
    sls = "saltern.admin.registered"
    labels_and_taints: Mapping[str, Mapping[str, Any]]  # by Node


@dataclass(frozen=True)
class AwaitReady(Action):
    key = "ready"
    sls = "saltern.admin.ready"
    nodes: Sequence[str]


@dataclass(frozen=True)
class Drain(Action):
    key = "drain"
    sls = "saltern.admin.drained"
    nodes: Sequence[str]
    evict_bare_pods: bool = False


@dataclass(frozen=True)
class AwaitWorkloads(Action):
    """Wait for what was drained from these nodes to be ready again, or else only forget it."""

    key = "workloads-ready"
    sls = "saltern.admin.workloads_ready"
    nodes: Sequence[str]
    wait: bool = True


@dataclass(frozen=True)
class Uncordon(Action):
    key = "uncordon"
    sls = "saltern.admin.uncordoned"
    nodes: Sequence[str]


@dataclass(frozen=True)
class Authorize(Action):
    key = "authorize"
    sls = "saltern.apiserver.authorized"
    admins: Sequence[str]  # the users of the nodes' kubectl
    removed: Mapping[str, str]  # each kubelet's user that stays out, with its successor's group


@dataclass(frozen=True)
class MayLeave(Action):
    """Fail if the Node has what the operator has not agreed to lose, or to have started again."""

    key = "may-leave"
    sls = "saltern.admin.may_leave"
    host: str
    node: str
    address: str
    may_be_running: bool  # its host is silent, and nobody has said that it is off
    abandon_volumes: bool
    powered_off: Sequence[str]  # all that the removal names, for the command in a refusal


@dataclass(frozen=True)
class DeleteNode(Action):
    key = "delete-node"
    sls = "saltern.admin.node_absent"
    node: str
    address: str
    only_if_dead: bool


@dataclass(frozen=True)
class Stop(Action):
    key = "stop"
    sls = "saltern.stopped"
    units: Sequence[str]


@dataclass(frozen=True)
class EndPods(Action):
    """Stop the kubelet and end its Pods, once the API confirms that its Node is gone."""

    key = "end-pods"
    sls = "saltern.kubelet.pods_ended"
    cluster_id: str
    kube_node: Mapping[str, Any] | None  # None for a node that leaves, and could not be drained


@dataclass(frozen=True)
class Clean(Action):
    """Delete components, once etcd and the API confirm that this host has left them."""

    key = "clean"
    sls = "saltern.absent"
    components: Sequence[str]  # in the order in which they go
    cluster_id: str
    etcd_endpoints: Sequence[str] | None = None
    kube_node: Mapping[str, Any] | None = None
    addons: Sequence[str] = ()  # only their manifests go


@dataclass(frozen=True)
class Reboot(Action):
    key = "reboot"
    sls = "saltern.host.rebooted"
    boot_ids: Sequence[str]  # a host with another has rebooted already


@dataclass(frozen=True)
class PowerOff(Action):
    key = "power-off"
    sls = "saltern.host.off"


@dataclass(frozen=True)
class Receive(Action):
    key = "restore-receive"
    sls = "saltern.etcd.received"
    offset: int = 0
    piece: str = ""  # a chunk of the snapshot, in base64
    directory: str = paths.RESTORE


@dataclass(frozen=True)
class Unpack(Action):
    key = "restore-unpack"
    sls = "saltern.etcd.unpacked"
    sha256: str
    peers: Mapping[str, str]
    programs: Mapping[str, str]
    cluster_token: str
    least_revision: int | None
    directory: str = paths.RESTORE


@dataclass(frozen=True)
class Halt(Action):
    key = "restore-halt"
    sls = "saltern.halted"
    units: Sequence[str]
    stamps: Sequence[str]


@dataclass(frozen=True)
class Swap(Action):
    key = "restore-swap"
    sls = "saltern.etcd.swapped"
    directory: str = paths.RESTORE


@dataclass(frozen=True)
class PublishKeys(Action):
    key = "publish-keys"
    sls = "saltern.rotation.published"
    key_id: str  # of the service-account key


@dataclass(frozen=True)
class ReplacePods(Action):
    key = "replace-pods"
    sls = "saltern.rotation.pods_replaced"
    nodes: Sequence[str]


@dataclass(frozen=True)
class RewriteSecrets(Action):
    key = "rewrite-secrets"
    sls = "saltern.rotation.secrets_rewritten"


@dataclass(frozen=True)
class VerifySecrets(Action):
    key = "verify-secrets"
    sls = "saltern.rotation.secrets_encrypted"
    key_name: str


@dataclass(frozen=True)
class VerifyVolumes(Action):
    key = "verify-volumes"
    sls = "saltern.rotation.volumes_current"
    key_id: str
    ca: str  # its fingerprint


@dataclass(frozen=True)
class ConfigureEtcdClient(Action):
    """Of the member's files, only those that a client needs."""

    key = "etcd-client"
    sls = "saltern.etcd.client"


@dataclass(frozen=True)
class SetAside(Action):
    key = "kubeadm-set-aside"
    sls = "saltern.kubeadm.set_aside"
    displacing: Sequence[tuple[str, Sequence[int]]]  # components, each with its ports
    ahead: bool = False  # also those that start in a later step


@dataclass(frozen=True)
class PutBack(Action):
    key = "kubeadm-put-back"
    sls = "saltern.kubeadm.put_back"
    displacing: Sequence[tuple[str, Sequence[int]]]


@dataclass(frozen=True)
class ProxyPods(Action):
    key = "kubeadm-proxy-pods"
    sls = "saltern.kubeadm.proxy_pods"
    nodes: Sequence[str]
    wanted: bool


@dataclass(frozen=True)
class BindAdmins(Action):
    """With kubeadm's `admin.conf`, as no API server is Saltern's yet."""

    key = "kubeadm-bind-admins"
    sls = "saltern.kubeadm.admins"
    admins: Sequence[str]


@dataclass(frozen=True)
class RetireKubeadm(Action):
    key = "kubeadm-retire"
    sls = "saltern.kubeadm.retired"


@dataclass(frozen=True)
class VerifyKubeadm(Action):
    key = "verify-kubeadm"
    sls = "saltern.kubeadm.working"
    servers: Mapping[str, str]  # by node
    nodes: Sequence[str]


@dataclass(frozen=True)
class VerifyEtcd(Action):
    key = "verify-etcd"
    sls = "saltern.etcd.healthy"
    members: Sequence[str] | None
    dead_members: Sequence[str]


@dataclass(frozen=True)
class VerifyApi(Action):
    key = "verify-api"
    sls = "saltern.apiserver.wait"


@dataclass(frozen=True)
class VerifyDex(Action):
    key = "verify-dex"
    sls = "saltern.dex.wait"


@dataclass(frozen=True)
class VerifyIssuer(Action):
    key = "verify-issuer"
    sls = "saltern.dex.reachable"
    issuer: str


@dataclass(frozen=True)
class VerifyPods(Action):
    key = "verify-pods"
    sls = "saltern.admin.pods_connect"
    nodes: Sequence[str]
    newcomers: Sequence[str]
    image: str
    dns_domain: str


@dataclass(frozen=True)
class VerifyGone(Action):
    """Warn if a removed host that no flow could stop still serves the API."""

    key = "verify-gone"
    sls = "saltern.admin.server_gone"
    host: str
    address: str


@dataclass(frozen=True)
class VerifyVacant(Action):
    key = "verify-vacant"
    sls = "saltern.host.vacant"
