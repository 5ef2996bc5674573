"""Why a kubeadm cluster cannot be adopted, whatever the pillar says."""

from collections.abc import Iterator, Mapping
from typing import Any

from saltern import config
from saltern.common import flags, paths, pki
from saltern.common.errors import InvalidInput
from saltern.common.model import ROLE_LABEL, https_url
from saltern.common.wording import listed
from saltern.flows.adopt.live import Live
from saltern.node.host.kubeadm import MANIFESTS

_SOCKETS = ("/run/containerd/containerd.sock", "/var/run/containerd/containerd.sock")


def of_cluster(live: Live, pillar: Mapping[str, Any]) -> list[str]:
    """`pillar` is the one that describes it."""
    found = [
        problem
        for part in (_nodes, _control_plane, _etcd, _keys, _endpoint)
        for problem in part(live)
    ]
    try:
        cluster = config.load(pillar)
    except InvalidInput as error:
        # With no member of its own, the pillar could only repeat that etcd has no version.
        return [
            *found,
            *(line for line in error.problems if live.etcd or "etcd.version" not in line),
        ]
    return [
        *found,
        *config.obstacles(cluster),
        *_kubelets(live),
    ]


def _nodes(live: Live) -> Iterator[str]:
    for name, node in sorted(live.cluster["nodes"].items()):
        if name not in live.minions:
            yield f"Node {name} at {node['address']} is not matched to one minion that answers."
        elif not node["ready"]:
            yield f"Node {name} is not Ready. Fix it, or delete it."
        elif (
            f"{ROLE_LABEL}control-plane" in live.cluster["labels"][name]
            and live.minions[name] not in live.control_planes
        ):
            yield f"Node {name} is labelled control-plane, and has no kube-apiserver.yaml."


def _control_plane(live: Live) -> Iterator[str]:
    for minion in live.control_planes:
        if lacking := {"controller_manager", "scheduler"} - live.described[minion]["pods"].keys():
            yield f"{minion} has no {listed(MANIFESTS[name] for name in lacking)} among its Pods."
        for name in live.described[minion]["copies"]:
            yield (
                f"{paths.STATIC_PODS}/{name} on {minion} is a copy of a Pod of kubeadm's, which "
                "the kubelet would go on running. Move it out of that directory."
            )
    for flag in ("secure-port", "service-cluster-ip-range"):
        if len({flags.last(given, flag) for given in live.flags("apiserver").values()}) > 1:
            yield f"kube-apiserver's --{flag} differs between the nodes."


def _etcd(live: Live) -> Iterator[str]:
    if outside := set(live.control_planes) - live.flags("etcd").keys():
        yield f"External etcd: {listed(outside)} has no etcd Pod. Only stacked etcd can be adopted."
        return
    if live.etcd is None:
        yield "Could not tell etcd's health: no member answers the API servers' certificate."
        return
    expected = {}
    for minion, given in live.flags("etcd").items():
        if (data := flags.last(given, "data-dir")) != paths.ETCD_DATA:
            yield f"etcd on {minion} keeps its data in {data}, and not in {paths.ETCD_DATA}."
        port = str(live.flag("etcd", "initial-advertise-peer-urls")).rpartition(":")[2]
        expected[(https_url(live.address(minion), int(port)),)] = minion
    for member in live.etcd.members:
        if member.peer_urls not in expected:
            yield f"etcd's member {member.label} at {member.peer_urls[0]} matches no Node."
        elif member.learner or not member.healthy:
            yield f"etcd on {expected[member.peer_urls]} is not a healthy voter: {member.problem}"
    if absent := expected.keys() - {member.peer_urls for member in live.etcd.members}:
        yield f"etcd has no member at the address of {listed(expected[urls] for urls in absent)}."
    if live.etcd.alarms:
        yield f"etcd has the alarm {listed(live.etcd.alarms)}. Clear it first."


def _keys(live: Live) -> Iterator[str]:
    for minion, own in live.pki.items():
        if own["without_key"]:
            yield f"External CA: {minion} lacks the key of the {listed(own['without_key'])} CA."
        elif others := [name for name, text in own["cas"].items() if not pki.is_one_root(text)]:
            yield f"External CA: on {minion}, the {listed(others)} CA is not one self-signed root."
        if len(live.flags("apiserver")[minion]["service-account-key-file"]) > 1:
            yield f"kube-apiserver on {minion} has several service-account keys. Keep one."


def _endpoint(live: Live) -> Iterator[str]:
    for minion, address in live.endpoint_holders.items():
        if minion in live.node_names and address != live.address(minion):
            yield (
                f"The endpoint {address} is a virtual address on {minion}, as of kube-vip or "
                "keepalived, and Saltern's daemons would not listen on it."
            )
    for minion in live.node_names:
        if live.described[minion]["haproxy"] and not live.is_load_balancer(minion):
            yield f"{minion} has a haproxy that does more than serve the API's endpoint."


def _kubelets(live: Live) -> Iterator[str]:
    for minion in live.node_names:
        if (kubelet := live.described[minion]["kubelet"]) is None:
            yield f"{minion} has no kubelet.service that runs."
            continue
        given = kubelet["config"]
        flagged = flags.last(kubelet["flags"], "container-runtime-endpoint")
        runtime = flagged or given.get("containerRuntimeEndpoint") or _SOCKETS[0]
        if runtime.removeprefix("unix://") not in _SOCKETS:
            yield f"The runtime on {minion} is {runtime}. Saltern needs containerd."
        driver = flags.last(kubelet["flags"], "cgroup-driver") or given.get("cgroupDriver")
        if driver != "systemd":
            yield f"The kubelet on {minion} uses cgroupfs. Saltern needs the systemd driver."
