"""Which reader each setting has. The defaults themselves are in `pillar/`."""

import copy
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from saltern.common import tree
from saltern.common.errors import InvalidInput
from saltern.config import (
    addons,
    conflicts,
    containerd,
    dex,
    dns,
    extra_args,
    files,
    formats,
    hooks,
    kubelet,
    new_hosts,
    pools,
    ranges,
    registries,
    values,
)
from saltern.config.values import Problems, choice, integer, optional

_seconds = integer(1, 86_400)
_days = integer(1, 36_500)


def _odd_count(key: str, value: object) -> int:
    count = integer(1, 9)(key, value)
    if count % 2 == 0:
        raise InvalidInput(
            f"{key}: {count} members tolerate no more failures than {count - 1}. Use an odd count."
        )
    return count


READERS: Mapping[str, values.Reader[Any]] = {
    "name": values.matching(
        r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}",
        "a cluster's name: a letter or digit, then up to 62 of those or '.', '_' and '-'",
    ),
    "profile": optional(choice("cis")),
    "pools": pools.read,
    "addons": addons.read,
    "helm.version": formats.version,
    "registry": optional(formats.registry),
    "registries": registries.read,
    "proxy.http": registries.proxy_url,
    "proxy.https": registries.proxy_url,
    "proxy.no_proxy": registries.no_proxy,
    "downloads.mirror": optional(formats.mirror),
    "downloads.checksums": formats.checksums,
    "downloads.allow_unverified": values.flag,
    "kubernetes.version": formats.version,
    "kubernetes.pod_cidr": optional(ranges.read),
    "kubernetes.node_prefix": ranges.read_prefixes,
    "kubernetes.service_cidr": ranges.read,
    "kubernetes.dns_domain": formats.dns_name,
    "kubernetes.pause_image": formats.image,
    "etcd.version": formats.version,
    "etcd.members": optional(_odd_count),
    "etcd.on_workers": values.flag,
    "etcd.client_port": formats.port,
    "etcd.peer_port": formats.port,
    "etcd.proxy": values.flag,
    "api.external_fqdn": optional(formats.host),
    "api.virtual_ip": optional(formats.address),
    "api.virtual_router_id": optional(integer(1, 255)),
    "api.port": formats.port,
    "api.backend_port": formats.port,
    "api.extra_sans": values.set_of(formats.certificate_name),
    "api.audit_policy": optional(formats.audit_policy),
    "kube_proxy.mode": choice("iptables", "nftables", "none"),
    "metrics.enabled": values.flag,
    "containerd.managed": values.flag,
    "cni.plugin": choice("flannel", "none"),
    "cni.version": formats.version,
    "flannel.image": formats.image,
    "flannel.cni_image": formats.image,
    "flannel.backend": choice("vxlan", "host-gw", "wireguard"),
    "flannel.port": formats.port,
    "flannel.wireguard_port": formats.port,
    "flannel.healthz_port": formats.port,
    "flannel.log_level": integer(0, 10),
    "flannel.interface": optional(formats.interface),
    "flannel.mtu": optional(integer(576, 65_535)),
    "flannel.subnet_manager": choice("kubernetes", "etcd"),
    "flannel.give_every_node_full_etcd_access": values.flag,
    "coredns.managed": values.flag,
    "coredns.image": formats.image,
    "coredns.replicas": integer(1, 1000),
    "coredns.upstreams": dns.servers,
    "coredns.zones": dns.zones,
    "dex.image": formats.image,
    "dex.node_port": formats.port,
    "dex.client_id": values.matching(
        r"[A-Za-z0-9][A-Za-z0-9._:@-]*", "a client ID, of letters, digits and any of . _ : @ -"
    ),
    "dex.connectors": dex.connectors,
    "dex.clients": dex.clients,
    "dex.static_users": dex.static_users,
    "dex.groups": dex.groups,
    "certificates.days": _days,
    "certificates.renew_days": _days,
    "certificates.authority_days": _days,
    "update.max_unavailable": formats.count_or_share,
    "heal.enabled": values.flag,
    "heal.fence_after": _seconds,
    "heal.replace_after": optional(integer(1, 366 * 86_400)),
    "timeouts.silence": _seconds,
    "timeouts.install": _seconds,
    "timeouts.service": _seconds,
    "timeouts.gate": _seconds,
    "timeouts.etcd": _seconds,
    "timeouts.drain": _seconds,
    "timeouts.addons": _seconds,
    "timeouts.check": _seconds,
    "timeouts.reboot": _seconds,
    "timeouts.hook": _seconds,
    "timeouts.step": _seconds,
    "preflight.max_clock_skew": _seconds,
    "snapshots.keep": integer(1, 10_000),
    "snapshots.warn_days": _days,
    "check.image": formats.image,
    "user_data.master": optional(formats.host),
    "user_data.ssh_keys": new_hosts.ssh_keys,
    "user_data.journal_size": new_hosts.journal_size,
    "user_data.salt_repository": optional(new_hosts.repository),
    "user_data.salt_repository_key": optional(new_hosts.repository_key),
    "user_data.salt_version": optional(new_hosts.salt_version),
    "user_data.subnets": new_hosts.subnets,
    **{f"hooks.{name}": hooks.entries for name in hooks.NAMES},
    **{f"{section}.extra_args": extra_args.reader(section) for section in extra_args.RESERVED},
    **{f"{section}.files": files.read for section in conflicts.DAEMONS},
    **{f"kubelet.{name}": reader for name, reader in kubelet.READERS.items()},
    **{f"containerd.{name}": reader for name, reader in containerd.READERS.items()},
}
REQUIRED = ("kubernetes.version", "etcd.version")
# The sections that only steer a flow. Every other one is recorded, and rolled out by an update.
OPTIONS = (
    "certificates",
    "check",
    "downloads",
    "heal",
    "hooks",
    "preflight",
    "snapshots",
    "timeouts",
    "update",
)
_UNRECORDED = (*OPTIONS, "name", "user_data")


def defaults() -> dict[str, Any]:
    """Every key of the `saltern:` pillar with its default. A required key has None."""
    return copy.deepcopy(_read_defaults())


@functools.cache
def _read_defaults() -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for path in sorted((tree.root() / "pillar").glob("*.yaml")):
        merged.update(yaml.safe_load(path.read_text(encoding="utf-8")))
    return merged


def over_defaults(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Recorded settings, with today's default for each key that their release did not have."""
    known, flat = defaults(), {}
    for key, reader in READERS.items():
        section, _, name = key.rpartition(".")
        if (section or name) not in _UNRECORDED:
            given, default = (
                (recorded.get(section, {}), known[section]) if section else (recorded, known)
            )
            flat[key] = given[name] if name in given else reader(key, default[name])
    return nested(flat)


def read(given: Mapping[str, object], problems: Problems) -> dict[str, Any]:
    """Dotted key -> value, for each setting that is valid by itself."""
    flat = {}
    for key, value in _given_or_default(given, problems):
        if value is None and key in REQUIRED:
            problems.append(f"{key}: is required. Name a release, as 'MAJOR.MINOR.PATCH'.")
            continue
        try:
            flat[key] = READERS[key](key, value)
        except InvalidInput as error:
            problems += error.problems
    return flat


def _given_or_default(
    given: Mapping[str, object], problems: Problems
) -> Iterator[tuple[str, object]]:
    known = defaults()
    problems += _unknown("", given, known)
    del known["nodes"]
    for section, default in known.items():
        if section in READERS:
            yield section, given.get(section, default)
            continue
        entries = problems.read(values.mapping, section, given.get(section))
        if entries is not None:
            problems += _unknown(section, entries, default)
            for name, value in default.items():
                yield f"{section}.{name}", entries.get(name, value)


def _unknown(section: str, given: Mapping[str, object], known: Mapping[str, object]) -> list[str]:
    """Name each unknown key, with the place where it belongs if it is only misplaced."""
    problems = []
    for name in given:
        if name in known:
            continue
        homes = [key for key in READERS if name in (key, key.rpartition(".")[2])]
        if len(homes) == 1 and ("." in name or not values.nearest(name, known)):
            place = "`{}` under `{}:`".format(*reversed(f"saltern.{homes[0]}".split(".")[-2:]))
            problems.append(f"{values.child(section, name)}: unknown key. Did you mean {place}?")
        else:
            problems += values.unknown_keys(section, [name], known)
    return problems


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in sorted(flat.items()):
        section, _, name = key.rpartition(".")
        (settings.setdefault(section, {}) if section else settings)[name] = value
    return settings
