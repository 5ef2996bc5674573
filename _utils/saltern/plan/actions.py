"""What a step can ask of a node. An action's `sls` reads its fields as `node.step`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from saltern import components
from saltern.common import paths

Displacing = tuple[str, str | None, Sequence[int]]  # a component, its unit and its ports


@dataclass(frozen=True)
class Action:
    @property
    def key(self) -> str:
        """Its name in results and in the node's pillar."""
        raise NotImplementedError

    @property
    def sls(self) -> str:
        raise NotImplementedError

    def for_pillar(self) -> dict[str, Any]:
        return {"key": self.key, "arguments": vars(self)}


@dataclass(frozen=True)
class SingleState(Action):
    """Its fields are the arguments of `function`. One job may have several, but only in a row."""

    sls = "saltern.step"
    function: ClassVar[str]
    not_passed: ClassVar[Sequence[str]] = ()  # of its fields and the step's `timeout`

    def for_pillar(self) -> dict[str, Any]:
        passed = [name for name in (*vars(self), "timeout") if name not in self.not_passed]
        state = {"function": self.function, "passed": passed}
        return {**super().for_pillar(), "state": state}


@dataclass(frozen=True)
class Configure(Action):
    """Give a component what the record assigns to it, and wait for its health gate."""

    component: str
    join: str | None = None  # etcd's environment for its first start
    ignore_nodes: Sequence[str] = ()  # where an add-on's Pods are not waited for
    wait: bool = True  # for an add-on's Pods anywhere
    hold_stamp: bool = False  # a gate follows, and `Stamp` after it
    restart: bool = True  # or its daemon notices the change by itself

    @property
    def key(self) -> str:
        return self.component

    @property
    def sls(self) -> str:
        return components.ALL[self.component].sls


@dataclass(frozen=True)
class Stamp(Action):
    key = "stamp"
    sls = "saltern.stamped"
    passed: Sequence[str]  # components


class GateEtcd(SingleState):
    key = "gate-etcd"
    function = "saltern_etcd.writable"


@dataclass(frozen=True)
class GateApiServer(SingleState):
    key = "gate-apiserver"
    function = "saltern_gate.api_server"
    name: str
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
class GateKubelets(SingleState):
    key = "gate-kubelets"
    function = "saltern_gate.kubelets"
    not_passed = ("nodes", "unstamped")
    nodes: Sequence[str]
    unstamped: Sequence[str]  # the change may have harmed these already, so they have no excuse
    image: str
    before: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class GateKubeProxies(SingleState):
    key = "gate-kube-proxies"
    function = "saltern_gate.kube_proxies"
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
    def key(self) -> str:
        return f"apply {self.state}"

    @property
    def sls(self) -> str:
        return self.state


@dataclass(frozen=True)
class RunHook(Action):
    key = "hook"
    state: str
    pillar: Mapping[str, Any]  # every minion can read it
    is_proof: bool = False  # any other hook may well have no state for this flow or this node

    @property
    def sls(self) -> str:
        return self.state


@dataclass(frozen=True)
class AddLearner(Action):
    key = "etcd-add-learner"
    sls = "saltern.etcd.add_learner"
    member: str
    peer_url: str


@dataclass(frozen=True)
class Promote(Action):
    key = "etcd-promote"
    sls = "saltern.etcd.promote"
    member: str
    peer_url: str


@dataclass(frozen=True)
class MoveLeader(Action):
    key = "etcd-move-leader"
    sls = "saltern.etcd.move_leader"
    member: str


@dataclass(frozen=True)
class RemoveMember(Action):
    key = "etcd-remove"
    sls = "saltern.etcd.remove"
    member: str  # its ID
    only_if_dead: bool


@dataclass(frozen=True)
class StepDown(Action):
    """Wait until etcd can do without this member for a moment, and take leadership from it."""

    key = "etcd-step-down"
    sls = "saltern.etcd.step_down"
    member: str
    endpoints: Sequence[str]
    ignore: Sequence[str] = ()  # the members in maintenance


class ReleaseClients(SingleState):
    key = "etcd-release-clients"
    function = "saltern_etcd.clients_released"


@dataclass(frozen=True)
class ReleaseVirtualIp(Action):
    key = "release-virtual-ip"
    sls = "saltern.keepalived.released"
    port: int


@dataclass(frozen=True)
class Defragment(SingleState):
    key = "etcd-defragment"
    function = "saltern_etcd.defragmented"
    programs: str


@dataclass(frozen=True)
class Disarm(SingleState):
    key = "etcd-disarm"
    function = "saltern_etcd.disarmed"
    quota: int


@dataclass(frozen=True)
class WriteFlannelNetwork(Action):
    key = "flannel-network"
    sls = "saltern.flannel.network"
    network: Mapping[str, Any]


@dataclass(frozen=True)
class Register(SingleState):
    key = "register"
    function = "saltern_kube.registered"
    nodes: Mapping[str, Mapping[str, Any]]  # by Node


@dataclass(frozen=True)
class AwaitReady(SingleState):
    key = "ready"
    function = "saltern_kube.ready"
    nodes: Sequence[str]


@dataclass(frozen=True)
class Drain(SingleState):
    key = "drain"
    function = "saltern_kube.drained"
    nodes: Sequence[str]
    evict_bare_pods: bool = False


@dataclass(frozen=True)
class AwaitWorkloads(SingleState):
    """Wait for what was drained from these nodes to be ready again, or else only forget it."""

    key = "workloads-ready"
    function = "saltern_kube.workloads_ready"
    nodes: Sequence[str]
    wait: bool = True


@dataclass(frozen=True)
class Uncordon(SingleState):
    key = "uncordon"
    function = "saltern_kube.uncordoned"
    nodes: Sequence[str]


@dataclass(frozen=True)
class OutOfService(SingleState):
    key = "out-of-service"
    function = "saltern_kube.out_of_service"
    name: str


@dataclass(frozen=True)
class Authorize(Action):
    key = "authorize"
    sls = "saltern.apiserver.authorized"
    admins: Sequence[str]  # the users of the nodes' kubectl
    removed: Mapping[str, str]  # each kubelet's user that stays out, with its successor's group


@dataclass(frozen=True)
class MayLeave(SingleState):
    """Fail if the Node has what the operator has not agreed to lose, or to have started again."""

    key = "may-leave"
    function = "saltern_kube.may_leave"
    not_passed = ("host", "powered_off")
    host: str
    name: str
    address: str
    may_be_running: bool  # its host is silent, and nobody has said that it is off
    abandon_volumes: bool
    powered_off: Sequence[str]  # all that the removal names, for the command in a refusal


@dataclass(frozen=True)
class DeleteNode(SingleState):
    key = "delete-node"
    function = "saltern_kube.node_absent"
    name: str
    address: str
    only_if_dead: bool


@dataclass(frozen=True)
class AddPodCidrs(SingleState):
    key = "add-pod-cidrs"
    function = "saltern_kube.pod_cidrs_added"
    nodes: Sequence[str]
    prefixes: Sequence[tuple[str, int]]  # each Pod range, with the length of a node's subnet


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
    # In the order in which they go, each with its unit and whether Saltern has written that.
    components: Sequence[tuple[str, str | None, bool]]
    cluster_id: str
    etcd_endpoints: Sequence[str] | None = None
    kube_node: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Reboot(Action):
    key = "reboot"
    sls = "saltern.host.rebooted"
    boot_ids: Sequence[str]  # a host with another has rebooted already


class PowerOff(Action):
    key = "power-off"
    sls = "saltern.host.off"


@dataclass(frozen=True)
class Receive(SingleState):
    key = "restore-receive"
    function = "saltern_etcd.received"
    not_passed = ("offset", "piece", "timeout")
    offset: int = 0
    piece: str = ""  # a chunk of the snapshot, in base64
    name: str = paths.RESTORE


@dataclass(frozen=True)
class Unpack(SingleState):
    key = "restore-unpack"
    function = "saltern_etcd.unpacked"
    sha256: str
    peers: Mapping[str, str]
    member: str
    programs: str
    token: str
    least_revision: int | None
    name: str = paths.RESTORE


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
class PublishKeys(SingleState):
    key = "publish-keys"
    function = "saltern_rotation.published"
    key_id: str  # of the service-account key
    signers: Sequence[str]  # the fingerprints of those CAs


@dataclass(frozen=True)
class ReplacePods(SingleState):
    key = "replace-pods"
    function = "saltern_rotation.pods_replaced"
    nodes: Sequence[str]


@dataclass(frozen=True)
class RewriteSecrets(SingleState):
    key = "rewrite-secrets"
    function = "saltern_rotation.secrets_rewritten"
    key_name: str


@dataclass(frozen=True)
class VerifySecrets(SingleState):
    key = "verify-secrets"
    function = "saltern_rotation.secrets_encrypted"
    key_name: str


@dataclass(frozen=True)
class VerifyVolumes(SingleState):
    key = "verify-volumes"
    function = "saltern_rotation.volumes_current"
    key_id: str
    ca: str  # its fingerprint


class ConfigureEtcdClient(Action):
    """Of the member's files, only those that a client needs."""

    key = "etcd-client"
    sls = "saltern.etcd.client"


@dataclass(frozen=True)
class SetAside(Action):
    key = "kubeadm-set-aside"
    sls = "saltern.kubeadm.set_aside"
    displacing: Sequence[Displacing]
    ahead: bool = False  # also those that start in a later step


@dataclass(frozen=True)
class PutBack(Action):
    key = "kubeadm-put-back"
    sls = "saltern.kubeadm.put_back"
    displacing: Sequence[Displacing]


@dataclass(frozen=True)
class ProxyPods(SingleState):
    key = "kubeadm-proxy-pods"
    function = "saltern_kubeadm.proxy_pods"
    node_names: Sequence[str]
    wanted: bool


@dataclass(frozen=True)
class BindAdmins(SingleState):
    """With kubeadm's `admin.conf`, as no API server is Saltern's yet."""

    key = "kubeadm-bind-admins"
    function = "saltern_kubeadm.admins_bound"
    admins: Sequence[str]


class RetireKubeadm(SingleState):
    key = "kubeadm-retire"
    function = "saltern_kubeadm.retired"


class DeleteCaKeys(SingleState):
    key = "kubeadm-delete-ca-keys"
    function = "saltern_kubeadm.ca_keys_absent"
    not_passed = ("timeout",)


@dataclass(frozen=True)
class VerifyKubeadm(SingleState):
    key = "verify-kubeadm"
    function = "saltern_kubeadm.working"
    name: str  # its URL
    node_names: Sequence[str]


@dataclass(frozen=True)
class VerifyEtcd(Action):
    key = "verify-etcd"
    sls = "saltern.etcd.healthy"
    members: Sequence[str] | None
    dead_members: Sequence[str]


class VerifyApi(Action):
    key = "verify-api"
    sls = "saltern.apiserver.wait"


class VerifyDex(Action):
    key = "verify-dex"
    sls = "saltern.dex.wait"


@dataclass(frozen=True)
class VerifyIssuer(Action):
    key = "verify-issuer"
    sls = "saltern.dex.reachable"
    issuer: str


@dataclass(frozen=True)
class VerifyPods(SingleState):
    key = "verify-pods"
    function = "saltern_kube.pod_network_works"
    nodes: Sequence[str]
    also: Sequence[str]
    image: str
    dns_domain: str
    dual_stack: bool


@dataclass(frozen=True)
class VerifyGone(SingleState):
    """Warn if a removed host that no flow could stop still serves the API."""

    key = "verify-gone"
    function = "saltern_kube.server_gone"
    not_passed = ("timeout",)
    name: str
    address: str


@dataclass(frozen=True)
class VerifyVacant(SingleState):
    key = "verify-vacant"
    function = "saltern_host.vacant"
    not_passed = ("timeout",)
    components: Sequence[str]
    units: Sequence[str]
