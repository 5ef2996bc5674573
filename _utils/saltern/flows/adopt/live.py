"""Ask a kubeadm cluster's hosts what they run."""

import base64
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

from saltern.common import flags
from saltern.common.errors import Refused
from saltern.common.model import family, host_port
from saltern.common.pki import CA, Keyring
from saltern.common.wording import listed
from saltern.node.etcd.survey import Survey
from saltern.node.host.kubeadm import Description, Given, Pki, Proxy
from saltern.node.kube.kubeadm import Cluster
from saltern.observe.fleet import Call, Fleet
from saltern.observe.observation import Host

_ASKING = 120.0
_DEFAULT_PORT = "6443"


class KeyReader(Protocol):
    address: str

    def open(self, encrypted: bytes) -> bytes: ...


@dataclass(frozen=True)
class Live:
    cluster: Cluster
    minions: Mapping[str, str]  # by Node, where one is known
    described: Mapping[str, Description]  # by minion
    hosts: Mapping[str, Host]  # by minion

    @cached_property
    def node_names(self) -> dict[str, str]:
        """Each minion's name in Kubernetes."""
        return {minion: node for node, minion in sorted(self.minions.items())}

    def address(self, minion: str) -> str:
        return self.cluster["nodes"][self.node_names[minion]]["address"]

    def addresses(self, minion: str) -> list[str]:
        """For dual stack, also the Node's second address, or else one of the same interface."""
        own = self.address(minion)
        if "," not in (self.flag("apiserver", "service-cluster-ip-range") or ""):
            return [own]
        host = self.hosts[minion]
        machine = host.machine(own)
        interface = machine and machine.interface_for(own)
        beside = (
            it
            for it in sorted(host.addresses)
            if machine and interface and machine.interface_for(it) == interface
        )
        known = (*self.cluster["addresses"][self.node_names[minion]], *beside)
        return [own, *[address for address in known if family(address) != family(own)][:1]]

    @cached_property
    def control_planes(self) -> list[str]:
        return sorted(
            name for name in self.node_names if "apiserver" in self.described[name]["pods"]
        )

    def flags(self, component: str) -> dict[str, Given]:
        """The flags of that static Pod, by minion."""
        pods = {name: self.described[name]["pods"] for name in self.control_planes}
        return {name: own[component]["flags"] for name, own in pods.items() if component in own}

    def flag(self, component: str, name: str) -> str | None:
        """A flag's value on the first control-plane node."""
        return flags.last(next(iter(self.flags(component).values()), {}), name)

    @property
    def api_port(self) -> str:
        return self.flag("apiserver", "secure-port") or _DEFAULT_PORT

    @property
    def endpoint(self) -> tuple[str, str]:
        """The host and port that kubeconfigs name. With no controlPlaneEndpoint, no host."""
        written = self.cluster["endpoint"]
        host, colon, port = written.rpartition(":")
        has_port = colon and (":" not in host or host.endswith("]"))
        return (host if has_port else written).strip("[]"), port if has_port else self.api_port

    @cached_property
    def pki(self) -> dict[str, Pki]:
        """What each minion reports of its certificates and keys."""
        return {name: own for name in self.control_planes if (own := self.described[name]["pki"])}

    @cached_property
    def etcd(self) -> Survey | None:
        surveys = filter(None, (self.described[name]["etcd"] for name in self.control_planes))
        return next(map(Survey.from_dict, surveys), None)

    def is_load_balancer(self, minion: str) -> bool:
        """Whether its haproxy is the cluster's endpoint and nothing else, as Saltern's would be."""
        servers = (
            host_port(self.address(name), int(self.api_port)) for name in self.control_planes
        )
        is_plain = self.described[minion]["haproxy"] == Proxy(
            ports=[self.endpoint[1]], servers=sorted(servers)
        )
        return is_plain and minion in self.endpoint_holders

    @cached_property
    def endpoint_holders(self) -> dict[str, str]:
        """The minions that have an address of the endpoint, each with that address."""
        return {
            name: address
            for address in self.cluster["endpoint_addresses"]
            for name, host in self.hosts.items()
            if address in host.addresses
        }


def cluster(fleet: Fleet, minion: str) -> Cluster:
    found: Cluster = _ask(fleet, [minion], Call("saltern_kubeadm.cluster"))[minion]
    return found


def described(fleet: Fleet, minions: Collection[str]) -> dict[str, Description]:
    return _ask(fleet, minions, Call("saltern_kubeadm.host"))


def with_keys(keyring: Keyring, live: Live, fleet: Fleet, reader: KeyReader) -> Keyring:
    """That keyring with kubeadm's CAs and keys, on which every control-plane node has to agree."""
    call = Call("saltern_kubeadm.keys", {"reader": reader.address}, bulky=True)
    held = {
        name: json.loads(reader.open(base64.b64decode(encrypted)))
        for name, encrypted in _ask(fleet, live.control_planes, call).items()
    }
    first, keys = next(iter(held.items()))
    if others := [name for name in held if held[name] != keys]:
        raise Refused(
            f"the keys on {listed(others)} are not those on {first}.",
            "Give every control-plane node the same CAs, sa.key and encryption configuration.",
        )
    certificates = live.pki[first]["cas"]
    cas = {name: CA(certificates[name], key) for name, key in keys["cas"].items()}
    adopted = replace(
        keyring,
        authorities={**keyring.authorities, **cas},
        service_account_key=keys["service_account"],
        is_adopted=True,
        adopted_providers=tuple(keys["providers"]),
    )
    try:
        adopted.check()
    except (ValueError, TypeError) as error:
        raise Refused(f"the keys on {first} cannot be used: {error}.") from None
    return adopted


def _ask(fleet: Fleet, minions: Collection[str], call: Call) -> dict[str, Any]:
    replies = fleet.call(dict.fromkeys(minions, call), _ASKING)
    for name, reply in sorted(replies.items()):
        if not reply.ok:
            why = reply.silence or reply.value
            raise Refused(f"could not tell what kubeadm has set up on {name}: {why}")
    return {name: replies[name].value for name in sorted(replies)}
