"""Which host has which subnet, as the Node objects or etcd tell it."""

import argparse
import base64
import itertools
import json
import os
import random
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from ipaddress import IPv4Network, ip_network
from pathlib import Path
from typing import Any

from ..client import READ_TIMEOUT, Client, Silent, in_cluster
from ..process import Fatal, Unavailable, patiently
from .settings import Config, Network, parse_config


@dataclass(frozen=True)
class Host:
    """What a host tells the others. `data` belongs to the backend."""

    address: str
    backend: str
    data: dict[str, Any] | None


Leases = dict[Network, Host]

# By IP version: the annotations that hold the fields of a `Host`.
HOST_ANNOTATIONS = {
    4: ("public-ip", "backend-type", "backend-data"),
    6: ("public-ipv6", "backend-type", "backend-v6-data"),
}


SYNC_TIMEOUT = 600
LEASE_SECONDS = 24 * 3600


class KubernetesLeases:
    def __init__(self, flags: argparse.Namespace) -> None:
        # Given a URL, client-go does not fall back on the service account.
        self._api = Client(flags.kube_api_url) if flags.kube_api_url else in_cluster()
        self._flags = flags
        try:
            self.config = parse_config(Path(flags.net_config_path).read_text())
        except OSError as error:
            raise Fatal(f"failed to read net conf: {error}") from error
        self._node = f"/api/v1/nodes/{os.environ.get('NODE_NAME') or self._node_of_pod()}"
        self._nodes: dict[str, Any] = {}
        self._known: dict[str, Leases] = {}  # by Node
        patiently(lambda: self._api.request("GET", "/api/v1/nodes?limit=1"), SYNC_TIMEOUT)

    def _node_of_pod(self) -> Any:
        """flanneld asks only once."""
        pod, namespace = os.environ.get("POD_NAME"), os.environ.get("POD_NAMESPACE")
        if not pod or not namespace:
            raise Fatal("env variables POD_NAME and POD_NAMESPACE must be set")
        path = f"/api/v1/namespaces/{namespace}/pods/{pod}"
        return self._api.request("GET", path)["spec"]["nodeName"]

    def previous(self, version: int, address: str) -> Host | None:
        return self._host(self._api.request("GET", self._node), version)

    def acquire(self, hosts: Mapping[int, Host], previous: Network | None) -> dict[int, Network]:
        node = self._api.request("GET", self._node)
        subnets, annotations = _subnets(node), {self._annotation("kube-subnet-manager"): "true"}
        for version, host in hosts.items():
            network, subnet = self.config.networks[version], subnets.get(version)
            if subnet is None:
                raise Fatal(f"node {node['metadata']['name']} IPv{version} pod cidr not assigned")
            if subnet[0] not in network or subnet[-1] not in network:
                raise Fatal(f"the network {network} does not contain the PodCIDR {subnet}")
            fields = (host.address, host.backend, json.dumps(host.data, separators=(",", ":")))
            annotations |= zip(self._host_annotations(version), fields, strict=True)
        patch: dict[str, object] = {"metadata": {"annotations": annotations}}
        if self._flags.set_node_network_unavailable:
            condition = {"type": "NetworkUnavailable", "status": "False", "reason": "FlannelIsUp"}
            patch["status"] = {"conditions": [condition]}
        self._api.request("PATCH", f"{self._node}/status", patch)
        return {version: subnets[version] for version in hosts}

    def follow(self) -> Iterator[Leases]:
        """Every lease, now and after each event, until the API server is lost."""
        listing = self._api.request("GET", "/api/v1/nodes")
        listed = {node["metadata"]["name"]: node for node in listing["items"]}
        for name in {*self._nodes, *listed}:
            self.see(name, listed.get(name))
        version = listing["metadata"]["resourceVersion"]
        # The server ends each watch before the client would, so silence always means trouble.
        watch = f"/api/v1/nodes?watch=1&allowWatchBookmarks=1&timeoutSeconds={READ_TIMEOUT - 1}"
        while True:
            yield self.leases
            for event in self._api.stream("GET", f"{watch}&resourceVersion={version}"):
                node = event["object"]
                if event["type"] == "ERROR":
                    raise Unavailable(f"the watch ended: {node.get('message')}")
                version = node["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self.see(node["metadata"]["name"], None if event["type"] == "DELETED" else node)
                yield self.leases

    @property
    def leases(self) -> Leases:
        return {subnet: host for own in self._known.values() for subnet, host in own.items()}

    def see(self, name: str, node: Any) -> None:
        """As flanneld does, skip a Node that lacks a family, and a change that leaves one out."""
        old, versions = self._nodes.pop(name, None), self.config.networks
        if node is None:
            self._known.pop(name, None)
            return
        self._nodes[name], subnets = node, _subnets(node)
        if old and any(self._host(old, it) == self._host(node, it) for it in versions):
            return
        own = {
            subnets[it]: host for it in versions if it in subnets and (host := self._host(node, it))
        }
        if len(own) == len(versions):
            self._known[name] = own

    def _host(self, node: Any, version: int) -> Host | None:
        annotations = node["metadata"].get("annotations", {})
        address, backend, data = map(annotations.get, self._host_annotations(version))
        return Host(address, backend, json.loads(data)) if address and backend and data else None

    def _host_annotations(self, version: int) -> list[str]:
        return [self._annotation(name) for name in HOST_ANNOTATIONS[version]]

    def _annotation(self, name: str) -> str:
        return f"{self._flags.kube_annotation_prefix}/{name}"


def _subnets(node: Any) -> dict[int, Network]:
    return {it.version: it for it in map(ip_network, node["spec"].get("podCIDRs", ()))}


class EtcdLeases:
    def __init__(self, flags: argparse.Namespace) -> None:
        try:
            tls = ssl.create_default_context(cafile=flags.etcd_cafile or None)
            if flags.etcd_certfile:
                tls.load_cert_chain(flags.etcd_certfile, flags.etcd_keyfile)
        except OSError as error:
            raise Fatal(f"cannot load the etcd certificates: {error}") from error
        self._members = itertools.cycle(Client(url, tls) for url in flags.etcd_endpoints.split(","))
        self._member = next(self._members)
        prefix = flags.etcd_prefix.rstrip("/")
        self._subnets = f"{prefix}/subnets/"
        self._range = {"key": _encode(self._subnets), "range_end": _encode(f"{prefix}/subnets0")}
        self._own: Network | None = None
        self.config = patiently(lambda: self._config(f"{prefix}/config"))
        if 6 in self.config.networks:
            raise Fatal("the stand-in runs IPv6 only with --kube-subnet-mgr")

    def previous(self, version: int, address: str) -> Host | None:
        return next((host for host in self._read()[0].values() if host.address == address), None)

    def acquire(self, hosts: Mapping[int, Host], previous: Network | None) -> dict[int, Network]:
        (leases, revision), host = self._read(), hosts[4]
        subnet = choose_subnet(self.config, leases, host.address, previous)
        lease = self._member.request("POST", "/v3/lease/grant", {"TTL": LEASE_SECONDS})["ID"]
        key = _encode(self._subnets + str(subnet).replace("/", "-"))
        value = {"PublicIP": host.address, "BackendType": host.backend, "BackendData": host.data}
        transaction = {
            "compare": [
                {"key": key, "target": "MOD", "result": "LESS", "mod_revision": revision + 1}
            ],
            "success": [
                {"request_put": {"key": key, "value": _encode(json.dumps(value)), "lease": lease}}
            ],
        }
        if not self._call("txn", transaction).get("succeeded"):
            raise Unavailable(f"another host took {subnet} first")
        self._own = subnet
        return {4: subnet}

    def follow(self) -> Iterator[Leases]:
        """Every lease, now and after each event or silence, until etcd is lost."""
        while True:
            leases, revision = self._read()
            if self._own not in leases:
                raise Fatal("Lease has been revoked. Shutting down daemon.")
            yield leases
            watch = {"create_request": {**self._range, "start_revision": revision + 1}}
            replies = self._member.stream("POST", "/v3/watch", watch)
            with suppress(Silent), closing(replies):
                for reply in replies:
                    if not reply.get("result", {}).get("created"):
                        break

    def _config(self, key: str) -> Config:
        found = self._call("range", {"key": _encode(key)}).get("kvs")
        if not found:
            raise Unavailable(f"etcd has no network config at {key}")
        return parse_config(_decode(found[0]["value"]))

    def _read(self) -> tuple[Leases, int]:
        reply = self._call("range", self._range)
        leases: Leases = {}
        for pair in reply.get("kvs", []):
            subnet = _decode(pair["key"]).removeprefix(self._subnets).replace("-", "/")
            value = json.loads(_decode(pair["value"]))
            host = Host(value["PublicIP"], value["BackendType"], value.get("BackendData"))
            leases[IPv4Network(subnet)] = host
        return leases, int(reply["header"]["revision"])

    def _call(self, method: str, body: object) -> Any:
        try:
            return self._member.request("POST", f"/v3/kv/{method}", body)
        except Unavailable:
            self._member = next(self._members)
            raise


def choose_subnet(
    config: Config, leases: Leases, address: str, previous: Network | None
) -> Network:
    """The one that `address` holds or had, or else any of the first hundred free ones."""
    network = config.networks[4]
    if not network.prefixlen + 2 <= config.subnet_length <= 30:
        raise Fatal(f"SubnetLen {config.subnet_length} does not suit {network}")
    held = [subnet for subnet, host in leases.items() if host.address == address]
    if previous and previous not in leases and previous[0] in network:
        held.append(previous)
    subnets: Iterator[Network] = network.subnets(new_prefix=config.subnet_length)
    usable = (subnet for subnet in itertools.islice(subnets, 1, None) if subnet not in leases)
    free = list(itertools.islice(usable, 100))
    random.shuffle(free)
    chosen = next(iter([*held, *free]), None)
    if chosen is None:
        raise Fatal(f"out of subnets in {network}")
    return chosen


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _decode(text: str) -> str:
    return base64.b64decode(text).decode()
