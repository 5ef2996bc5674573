"""Flags and files that a daemon would crash on, or that would break what Saltern promises."""

import ipaddress
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from saltern.common import flags, paths, versions
from saltern.common.errors import InvalidInput
from saltern.common.model import Settings, dex_enabled, is_dual_stack, node_prefixes
from saltern.config import containerd, formats, kubelet, pools, sources, values

DAEMONS = ("etcd", "api", "controller_manager", "scheduler", "kubelet", "kube_proxy")
# The files that Saltern reads, and may add to.
_DOCUMENTS = {"api": ("authentication-config", "authorization-config"), "scheduler": ("config",)}
_ANONYMOUS = (
    "haproxy and the health gates ask /readyz with no credentials. To allow nothing else, give "
    "authentication-config `anonymous: {enabled: true, conditions: [{path: /readyz}]}`."
)
_ETCD_WITHOUT_EXPERIMENTAL = (3, 7)
_LAST_PORT = 65535
_AUDIT_LEVELS = ("None", "Metadata", "Request", "RequestResponse")


def problems(settings: Settings) -> Iterator[str]:
    for name in DAEMONS:
        for key, section in pools.sections(settings, name):
            yield from _missing_files(key, section)
    for key, section in pools.sections(settings, "kubelet"):
        yield from kubelet.obstacles(key, section)
        yield from _max_pods(key, section, settings)
        if settings["coredns"]["managed"] and "clusterDNS" in section["config"]:
            yield (
                f"{key}.config.clusterDNS: follows kubernetes.service_cidr, unless "
                "coredns.managed is false. Remove it."
            )
    for key, section in pools.sections(settings, "containerd"):
        yield from containerd.obstacles(key, section, settings)
    yield from _unmanaged_runtime(settings)
    yield from _etcd(settings)
    yield from _network(settings)
    yield from _audit_levels(settings["api"]["audit_policy"] or {})
    yield from _admission(settings["api"]["extra_args"])
    if unreadable := list(_unreadable(settings)):
        yield from unreadable
    else:
        yield from _authentication(settings)
        yield from _authorization(settings["api"])
        yield from _scheduler(settings["scheduler"])


def input_paths(section: flags.Section) -> Iterator[tuple[str, str]]:
    """Each flag that names a file to read, with a value that is none of the daemon's `files`."""
    for flag in section["extra_args"]:
        if flag.endswith(("config", "-file")) and flag not in (
            "runtime-config",
            "log-file",
            "lock-file",
        ):
            given = flags.each(section["extra_args"], flag)
            yield from (
                (flag, path) for path in given if path and not flags.file_named(section, path)
            )


def _missing_files(key: str, section: flags.Section) -> Iterator[str]:
    for flag, path in input_paths(section):
        if "/" not in path or (path.startswith(paths.CONFIG) and "/files/" in path):
            close = values.nearest(path.rpartition("/")[2], section["files"])
            advice = f"Did you mean '{close}'?" if close else "Add it there."
            yield f"{key}.extra_args.{flag}: {values.show(path)} is not in {key}.files. {advice}"


def _unreadable(settings: Settings) -> Iterator[str]:
    for name, named in _DOCUMENTS.items():
        section = settings[name]
        for flag in named:
            file = flags.file_named(section, flags.last(section["extra_args"], flag) or "")
            if file and not sources.is_unread(text := section["files"][file]):
                try:
                    formats.plain_mapping(file, yaml.safe_load(text) or "")
                except (yaml.YAMLError, InvalidInput, ValueError, RecursionError):
                    yield f"{name}.files.{file}: is not one YAML mapping, as --{flag} needs."


def _unmanaged_runtime(settings: Settings) -> Iterator[str]:
    given = [
        f"{key}.{name}"
        for key, section in pools.sections(settings, "containerd")
        for name in ("version", "config", "files")
        if section[name]
    ]
    given += ["registries"] if settings["registries"] else []
    if given and not settings["containerd"]["managed"]:
        yield (
            f"containerd.managed: is false, so {values.some(given)} would have no effect. "
            "Configure containerd with your own states."
        )


def _etcd(settings: Settings) -> Iterator[str]:
    etcd = settings["etcd"]
    if versions.minor(etcd["version"]) >= _ETCD_WITHOUT_EXPERIMENTAL:
        for flag, value in etcd["extra_args"].items():
            if flag.startswith("experimental-") and value is not None:
                yield f"etcd.extra_args.{flag}: etcd 3.7 has no experimental flags. Remove it."


def _network(settings: Settings) -> Iterator[str]:
    if settings["cni"]["plugin"] != "flannel":
        return
    if settings["kube_proxy"]["mode"] == "none":
        yield "kube_proxy.mode: with 'none' and flannel, no Service works. Use cni.plugin: none."
    is_from_nodes = settings["flannel"]["subnet_manager"] == "kubernetes"
    if not is_from_nodes and ":" in settings["kubernetes"]["pod_cidr"]:
        yield (
            "flannel.subnet_manager: 'etcd' is for IPv4 alone. flannel knows a node by its IPv4 "
            "address there, so IPv6 nodes would get the same subnet. Use 'kubernetes'."
        )
    if "cluster-cidr" in settings["kube_proxy"]["extra_args"]:
        yield "kube_proxy.extra_args.cluster-cidr: with flannel, it is kubernetes.pod_cidr."
    if is_dual_stack(settings) and settings["flannel"]["wireguard_port"] == _LAST_PORT:
        yield "flannel.wireguard_port: the second family takes the next port. Choose a lower one."
    given = {"allocate-node-cidrs": "true", **settings["controller_manager"]["extra_args"]}
    if is_from_nodes and (flags.is_false(given, flag := "allocate-node-cidrs") or not given[flag]):
        yield f"controller_manager.extra_args.{flag}: flannel needs the Nodes' ranges. Remove it."


def _max_pods(key: str, section: flags.Section, settings: Settings) -> Iterator[str]:
    flag = flags.last(section["extra_args"], "max-pods")
    most = str(flag or section["config"].get("maxPods"))
    if settings["cni"]["plugin"] != "flannel" or not most.isdecimal():
        return
    addresses, prefix = min(
        (2 ** (ipaddress.ip_network(cidr).max_prefixlen - prefix), prefix)
        for cidr, prefix in node_prefixes(settings).items()
    )
    if int(most) > addresses:
        yield (
            f"{key}.{'extra_args.max-pods' if flag else 'config.maxPods'}: a node's /{prefix} has "
            f"only {addresses} addresses, so the other Pods would be scheduled and never start. "
            "Lower it, or bootstrap with a smaller kubernetes.node_prefix."
        )


def _audit_levels(policy: Mapping[str, Any]) -> Iterator[str]:
    for index, rule in enumerate(policy.get("rules", ())):
        if (level := rule.get("level") if isinstance(rule, Mapping) else None) not in _AUDIT_LEVELS:
            advice = values.suggestion(str(level), _AUDIT_LEVELS) if level else "Give it one."
            yield f"api.audit_policy.rules[{index}].level: the API server would exit. {advice}"


def _admission(given: flags.Flags) -> Iterator[str]:
    key = "api.extra_args.disable-admission-plugins"
    disabled = set(flags.items(given, "disable-admission-plugins"))
    if "NodeRestriction" in disabled:
        yield f"{key}: without NodeRestriction, a node could make itself a control plane. Keep it."
    elif both := sorted(disabled.intersection(flags.items(given, "enable-admission-plugins"))):
        yield f"{key}: enable-admission-plugins has {values.some(both)} too. Keep one."


def _authentication(settings: Settings) -> Iterator[str]:
    api, given = settings["api"], settings["api"]["extra_args"]
    if flags.is_false(given, "anonymous-auth"):
        yield f"api.extra_args.anonymous-auth: {_ANONYMOUS}"
    if not (path := flags.last(given, "authentication-config")):
        return
    key = "api.extra_args.authentication-config"
    if oidc := [flag for flag, value in given.items() if flag.startswith("oidc-") and value]:
        yield f"{key}: cannot be used with {values.some(oidc)}. Put the provider under its `jwt`."
    if dex_enabled(settings) and not flags.file_named(api, path):
        yield f"{key}: Saltern has to add Dex to this file. Put it in api.files, and name it here."
    name, document = flags.document(api, "authentication-config") or ("", {})
    if not isinstance(document.get("jwt") or [], list):
        yield f"api.files.{name}: `jwt` must be a list."
    if (anonymous := document.get("anonymous")) is None:
        return
    conditions = anonymous.get("conditions") if isinstance(anonymous, Mapping) else None
    is_enabled = isinstance(anonymous, Mapping) and anonymous.get("enabled") is True
    if not is_enabled or (conditions and "/readyz" not in _each("path", conditions)):
        yield f"api.files.{name}: {_ANONYMOUS}"
    elif flags.last(given, "anonymous-auth"):
        yield f"api.extra_args.anonymous-auth: api.files.{name} sets this too. Keep one."


def _authorization(api: flags.Section) -> Iterator[str]:
    given = api["extra_args"]
    if not flags.last(given, "authorization-config"):
        if given.get("authorization-mode", "") is None:
            yield "api.extra_args.authorization-mode: without it, anybody may do anything. Keep it."
        return
    flagged = ("authorization-mode", "authorization-webhook-")
    if clashing := [flag for flag, value in given.items() if flag.startswith(flagged) and value]:
        yield (
            f"api.extra_args.authorization-config: cannot be used with {values.some(clashing)}. "
            "List every authorizer in the file."
        )
    if found := flags.document(api, "authorization-config"):
        name, document = found
        if not all(kind in _each("type", document.get("authorizers")) for kind in ("Node", "RBAC")):
            yield f"api.files.{name}: kubelets and controllers need Node and RBAC in `authorizers`."


def _scheduler(scheduler: flags.Section) -> Iterator[str]:
    name, document = flags.document(scheduler, "config") or ("", {})
    election, connection = (
        document.get(key) or {} for key in ("leaderElection", "clientConnection")
    )
    if not (isinstance(election, Mapping) and isinstance(connection, Mapping)):
        yield f"scheduler.files.{name}: leaderElection and clientConnection must be mappings."
        return
    if election.get("leaderElect") is False:
        yield f"scheduler.files.{name}: with no leader election, the schedulers would race."
    if connection.get("kubeconfig", own := paths.kubeconfig("scheduler")) != own:
        yield f"scheduler.files.{name}: Saltern sets clientConnection.kubeconfig. Remove it."


def _each(field: str, entries: Any) -> list[Any]:
    listed = entries if isinstance(entries, list) else []
    return [entry.get(field) for entry in listed if isinstance(entry, Mapping)]
