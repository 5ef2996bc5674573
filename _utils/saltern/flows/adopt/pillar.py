"""The pillar that describes a kubeadm cluster, and what no pillar can say of it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import yaml

from saltern import config
from saltern.common import overlay
from saltern.common.model import (
    ADMIN,
    CONTROL_PLANE,
    ETCD,
    ROLE_LABEL,
    WORKER,
    ZONE_LABEL,
    service_issuer,
)
from saltern.common.wording import listed
from saltern.components import apiserver, daemon
from saltern.config import conflicts
from saltern.flows.adopt import carried, network
from saltern.flows.adopt.live import Live
from saltern.node.host.kubeadm import ENCRYPTION

_SECTIONS = {
    "etcd": "etcd",
    "apiserver": "api",
    "controller_manager": "controller_manager",
    "scheduler": "scheduler",
}
# The labels and taints that Kubernetes or Saltern gives a new node too.
_USUAL_MARKS = re.compile(
    r"(beta\.)?kubernetes\.io/(arch|hostname|os)|node\.kubernetes\.io/(not-ready|un\w+|\w+-pressure)"
    rf"|{ROLE_LABEL}({CONTROL_PLANE}|{ETCD}|{WORKER})|{ZONE_LABEL}|saltern/.*"
)


class Described:
    def __init__(self, live: Live) -> None:
        self._live = live
        self.left_out = [
            "Bootstrap tokens are deleted, and no signing request is approved unasked. Those that "
            "you approve are signed by a new CA, which the cluster trusts.",
            "Nothing renews the certificates in /etc/kubernetes, such as admin.conf and those that "
            "backups of etcd use. `saltern.kubeconfig` and `etcdctl` on each member replace them.",
            "etcd's certificates name only each member's address, its Node and localhost.",
            "The control plane's Pods go, so whatever finds it by their labels, such as "
            "Prometheus, loses it. Set metrics.enabled, and scrape Saltern's Services.",
        ]
        kubernetes = {
            "version": version_of(live, "apiserver"),
            **network.ranges(live),
            "dns_domain": live.cluster["dns_domain"],
        }
        self._has_own_dns = bool(network.why_own_dns(live))
        daemons = {key: self._daemon(component) for component, key in _SECTIONS.items()}
        kubelet, pools = self._kubelets()
        settings: dict[str, Any] = {
            "name": live.cluster["name"],
            "nodes": self._nodes(pools),
            "kubernetes": kubernetes,
            **daemons,
            "etcd": {**self._etcd(), **daemons["etcd"]},
            "api": self._api(daemons["api"], kubernetes),
            "kubelet": kubelet,
            "pools": {name: {"kubelet": own} for name, (own, _) in pools.items()},
            "kube_proxy": network.kube_proxy(live, self.left_out),
            "coredns": network.coredns(live, self.left_out),
            "containerd": {"managed": False},
            "cni": {"plugin": "none"},
        }
        if kubernetes["pod_cidr"] and not live.flag("controller_manager", "allocate-node-cidrs"):
            settings["controller_manager"]["extra_args"]["allocate-node-cidrs"] = "false"
        self.pillar = _without_defaults(settings, config.defaults())
        self.left_out += [*network.silenced(live, settings["api"]["extra_sans"]), *self._others()]

    def _nodes(self, pools: Mapping[str, tuple[object, list[str]]]) -> dict[str, Any]:
        live, nodes = self._live, {}
        pool_of = {minion: name for name, (_, minions) in pools.items() for minion in minions}
        for minion, name in sorted(live.node_names.items()):
            pods, is_kept_free = (
                live.described[minion]["pods"],
                (f"{ROLE_LABEL}{CONTROL_PLANE}" in live.cluster["taints"][name]),
            )
            held = {CONTROL_PLANE: "apiserver" in pods, ETCD: "etcd" in pods}
            held[WORKER] = not (held[CONTROL_PLANE] and is_kept_free)
            fields = {
                "address": network.one_or_two(live.addresses(minion)),
                "roles": [role for role, holds in held.items() if holds],
                "node_name": name if name != minion else None,
                "zone": live.cluster["labels"][name].get(ZONE_LABEL),
                "pool": pool_of.get(minion),
            }
            nodes[minion] = overlay.without_nulls(fields)
        balancers = filter(live.is_load_balancer, sorted(live.described))
        admin = next(balancers, live.control_planes[0])
        if admin not in nodes:
            nodes = {admin: {"address": live.endpoint_holders[admin], "roles": []}, **nodes}
        nodes[admin]["roles"].insert(0, ADMIN)
        return nodes

    def _etcd(self) -> dict[str, Any]:
        urls = {"client_port": "advertise-client-urls", "peer_port": "initial-advertise-peer-urls"}
        given = {key: self._live.flag("etcd", flag) for key, flag in urls.items()}
        ports = {key: urlsplit(url.split(",")[0]).port for key, url in given.items() if url}
        return {"version": version_of(self._live, "etcd"), **ports}

    def _api(self, section: dict[str, Any], kubernetes: Mapping[str, Any]) -> dict[str, Any]:
        live, given = self._live, kubernetes["service_cidr"]
        primary = given[0] if isinstance(given, list) else given
        settings = {"kubernetes": {**kubernetes, "service_cidr": primary}}
        host, port = live.endpoint
        if section["extra_args"].get("service-account-issuer") == service_issuer(settings):
            del section["extra_args"]["service-account-issuer"]
        policy = section["files"].pop(section["extra_args"].pop("audit-policy-file", None), None)
        own = {host, *apiserver.service_names(settings), *map(live.address, live.control_planes)}
        return {
            "external_fqdn": host or None,
            "port": int(port),
            "backend_port": int(live.api_port),
            "extra_sans": sorted(
                {name for pki in live.pki.values() for name in pki["names"]} - own
            ),
            "audit_policy": policy and yaml.safe_load(policy),
            **section,
        }

    def _daemon(self, component: str) -> dict[str, Any]:
        """The flags and files that every control-plane node has."""
        live, program = self._live, daemon.program(component) if component != ETCD else ETCD
        pods = {name: live.described[name]["pods"][component] for name in live.flags(component)}
        own = {name: carried.own_flags(component, pod["flags"]) for name, pod in pods.items()}
        if not any(pki["has_other_encryption"] for pki in live.pki.values()):
            for given in own.values():
                given.pop(ENCRYPTION, None)  # an adoption brings its keys into the record
        section: dict[str, Any] = {"extra_args": {}, "files": {}}
        for flag in sorted({flag for given in own.values() for flag in given}):
            first, *others = ((own[name].get(flag), pods[name]["files"].get(flag)) for name in pods)
            value, text = first
            if any(other != first for other in others):
                self.left_out.append(f"{program}'s --{flag} differs between the nodes.")
            elif text is None:
                section["extra_args"][flag] = value
            else:
                name = section["extra_args"][flag] = flag + PurePosixPath(str(value)).suffix
                section["files"][name] = _without_kubeconfig(text) if flag == "config" else text
        for name in sorted({name for pod in pods.values() for name in pod["included"]}):
            texts = [pod["included"].get(name) for pod in pods.values()]
            section["files"][name] = next(filter(None, texts), "")
            if len({*texts}) > 1:
                self.left_out.append(f"{program}'s {name} differs between the nodes. One is kept.")
        self.left_out += _host_files(program, section)
        if extras := {extra for pod in pods.values() for extra in pod["extras"]}:
            self.left_out.append(f"{program}'s Pod has {listed(extras, most=20)}.")
        return section

    def _kubelets(self) -> tuple[dict[str, Any], dict[str, tuple[dict[str, Any], list[str]]]]:
        """The settings that all kubelets share, and a pool for each group that differs."""
        own = {
            name: dict(overlay.leaves(section))
            for name in self._live.node_names
            if (section := kubelet_of(self._live, name, has_own_dns=self._has_own_dns))
        }
        common = {
            path: value
            for path, value in next(iter(own.values()), {}).items()
            if all(path in each and each[path] == value for each in own.values())
        }
        groups = defaultdict(list)
        for name, leaves in sorted(own.items()):
            if rest := _from_leaves({k: v for k, v in leaves.items() if k not in common}):
                groups[json.dumps(rest, sort_keys=True)].append(name)
        pools = {
            f"like-{self._live.node_names[names[0]]}"[:63].rstrip("-."): (json.loads(rest), names)
            for rest, names in groups.items()
        }
        flags = {
            path[1]: v for each in own.values() for path, v in each.items() if path[0] != "config"
        }
        self.left_out += _host_files("kubelet", {"extra_args": flags, "files": {}})
        return _from_leaves(common), pools

    def _others(self) -> Iterator[str]:
        live = self._live
        for name in live.node_names:
            if pods := live.described[name]["other_pods"]:
                yield f"The static Pods {listed(pods)} stay on {name}. A new node lacks them."
        marked = defaultdict(list)
        for name, labels in sorted(live.cluster["labels"].items()):
            keys = (*labels, *live.cluster["taints"][name])
            if own := frozenset(key for key in keys if not _USUAL_MARKS.fullmatch(key)):
                marked[own].append(name)
        for own, names in marked.items():
            yield (
                f"The labels and taints {listed(own, most=20)} stay on {listed(names)}. "
                "A new node gets only those in the pillar."
            )
        if live.endpoint[0] and not any(map(live.is_load_balancer, live.described)):
            yield f"Whatever serves {live.endpoint[0]} is yours to update after a replacement."
        if (registry := live.cluster["registry"]) != "registry.k8s.io":
            yield f"The image repository {registry}. With no internet, see downloads and registry."


def kubelet_of(live: Live, minion: str, *, has_own_dns: bool) -> dict[str, Any] | None:
    """The pillar's section for that one kubelet, if it is kubeadm's."""
    seen = live.described[minion]
    kubelet = seen["kubelet"]
    return kubelet and carried.kubelet(
        kubelet, has_static_pods=bool(seen["other_pods"]), has_own_dns=has_own_dns
    )


def version_of(live: Live, component: str) -> str | None:
    """As etcd says it, or else as the first control-plane node's image does."""
    if component == ETCD:
        return (
            next((member.version for member in live.etcd.members if member.version), None)
            if live.etcd
            else None
        )
    image = live.described[live.control_planes[0]]["pods"][component]["image"]
    return image.partition("@")[0].rpartition(":")[2].removeprefix("v")


def _host_files(program: str, section: Mapping[str, Any]) -> Iterator[str]:
    for flag, path in conflicts.input_paths(section):
        yield (
            f"{program}'s --{flag} names {path}, which may hold a secret. It stays where it is. "
            "For new nodes, put it under `files`."
        )


def _without_kubeconfig(text: str) -> dict[str, Any]:
    """The scheduler's configuration, in which Saltern names its own."""
    given = yaml.safe_load(text)
    return overlay.without_nulls(
        overlay.laid_over(given, {"clientConnection": {"kubeconfig": None}})
    )


def _from_leaves(leaves: Mapping[tuple[str, ...], Any]) -> dict[str, Any]:
    return reduce(overlay.laid_over, (carried.nested(*leaf) for leaf in leaves.items()), {})


def _without_defaults(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    trimmed = {
        key: {name: own for name, own in value.items() if own != defaults[key].get(name, ())}
        if isinstance(defaults[key], Mapping)
        else value
        for key, value in settings.items()
    }
    return {key: value for key, value in trimmed.items() if value}
