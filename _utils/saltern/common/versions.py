"""Which releases may run, which may follow which, and which may run side by side."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from saltern.common.errors import InvalidInput
from saltern.common.model import Settings

Release = tuple[int, int, int]
Minor = tuple[int, int]

OLDEST: Mapping[str, Minor] = {"kubernetes": (1, 29), "etcd": (3, 4), "helm": (4, 0)}
_CORRUPTING_ETCD = ((3, 5, 0), (3, 5, 1), (3, 5, 2))
_RECOMMENDED_ETCD: Mapping[Minor, Release] = {(3, 4): (3, 4, 29), (3, 5): (3, 5, 11)}
# What every member must run before any moves to the next minor.
_ETCD_STEPPING_STONE: Mapping[Minor, Release] = {(3, 5): (3, 5, 32), (3, 6): (3, 6, 11)}
_NFTABLES_SINCE = (1, 31)
# From this Kubernetes on, the oldest containerd that its makers support with it.
_CONTAINERD_FOR: Mapping[Minor, Minor] = {(1, 29): (1, 6), (1, 35): (1, 7), (1, 36): (2, 2)}
CGROUP_V2_SINCE = (1, 35)
ETCD_ON_ARM_SINCE = (3, 5)


def release(version: str) -> Release:
    """Read a version as the pillar or a daemon writes it: 1.33.4, v1.33.4 or v1.33.4+build."""
    found = re.fullmatch(r"v?([0-9]+)\.([0-9]+)\.([0-9]+)(?:[-+].*)?", version.strip())
    if not found:
        raise InvalidInput(f"{version!r} is not a version of the form MAJOR.MINOR.PATCH.")
    return int(found[1]), int(found[2]), int(found[3])


def minor(version: str) -> Minor:
    return release(version)[:2]


def _dotted(parts: Iterable[int]) -> str:
    return ".".join(map(str, parts))


def problems(settings: Settings) -> list[str]:
    """Releases that Saltern does not run. A version that is absent is not judged."""
    found = []
    wanted = {
        component: release(version)
        for component in OLDEST
        if (version := settings.get(component, {}).get("version"))
    }
    for component, chosen in wanted.items():
        oldest = OLDEST[component]
        if chosen[:2] < oldest or chosen[0] != oldest[0]:
            found.append(
                f"{component}.version: {_dotted(chosen)} is not supported. "
                f"Use {_dotted(oldest)} or a later {oldest[0]}.x release."
            )
    if wanted.get("etcd") in _CORRUPTING_ETCD:
        found.append(
            f"etcd.version: {_dotted(wanted['etcd'])} can corrupt data. "
            f"Use {_dotted(_RECOMMENDED_ETCD[3, 5])} or later."
        )
    nftables = settings.get("kube_proxy", {}).get("mode") == "nftables"
    if nftables and wanted.get("kubernetes", _NFTABLES_SINCE) < _NFTABLES_SINCE:
        found.append(
            f"kube_proxy.mode: 'nftables' needs Kubernetes {_dotted(_NFTABLES_SINCE)} or later. "
            "Use 'iptables'."
        )
    return found


def warnings(settings: Settings) -> list[str]:
    etcd = release(settings["etcd"]["version"])
    recommended = _RECOMMENDED_ETCD.get(etcd[:2], etcd)
    if etcd >= recommended:
        return []
    return [
        f"etcd.version: {_dotted(etcd)} is older than {_dotted(recommended)}, "
        "the least that Kubernetes recommends."
    ]


def _least_containerd(settings: Settings) -> Minor:
    kubernetes = minor(settings["kubernetes"]["version"])
    return max(least for since, least in _CONTAINERD_FOR.items() if since <= kubernetes)


def needs_newer_containerd(settings: Settings) -> bool:
    return _least_containerd(settings) > min(_CONTAINERD_FOR.values())


def containerd_problem(settings: Settings, version: str) -> str:
    """Why that containerd cannot serve the cluster's kubelets, if it cannot."""
    if minor(version) >= (least := _least_containerd(settings)):
        return ""
    return (
        f"containerd {version} is too old for Kubernetes {settings['kubernetes']['version']}. "
        f"Set containerd.version to {_dotted(least)} or later."
    )


def etcd_can_bump_revision(version: str) -> bool:
    """Whether its restore takes `--bump-revision` and `--mark-compacted`."""
    return release(version) >= {(3, 4): (3, 4, 27)}.get(minor(version), (3, 5, 10))


def upgrade_problems(
    component: Literal["kubernetes", "etcd"], running: Iterable[str], wanted: str
) -> list[str]:
    """Why the etcd members or API servers cannot go from the running versions to the wanted one.

    Going back a minor is allowed while one of them still runs it: the upgrade never finished.
    """
    target = release(wanted)
    releases = sorted(map(release, running))
    if not releases:
        return []
    oldest, key = releases[0], f"{component}.version"
    if target[:2] < oldest[:2]:
        return [
            f"{key}: going from {_dotted(oldest)} back to {_dotted(target)} is a minor downgrade, "
            f"which the stored data does not allow. Stay on {_dotted(oldest[:2])} or later."
        ]
    if target[0] != oldest[0]:
        return [f"{key}: no path is known from {_dotted(oldest)} to {_dotted(target)}."]
    stops = list(_stops(component, oldest, target))
    if not stops:
        return []
    skips = target[1] - oldest[1] > 1
    cause = "skips a minor version" if skips else f"needs every member on {stops[0]} first"
    return [
        f"{key}: going from {_dotted(oldest)} to {_dotted(target)} {cause}. "
        f"Update to {', then '.join([*stops, _dotted(target)])}."
    ]


def _stops(component: str, start: Release, target: Release) -> Iterator[str]:
    """The releases to run on the way, in order."""
    for number in range(start[1], target[1]):
        line = (start[0], number)
        stone = _ETCD_STEPPING_STONE.get(line) if component == "etcd" else None
        if stone and start < stone:
            yield f"{_dotted(stone)} or a later {_dotted(line)}.x"
        elif line != start[:2]:
            yield f"{_dotted(line)}.x"


def skew_problems(
    running: Mapping[str, Mapping[str, str]], allowed_lag: Mapping[str, int]
) -> list[str]:
    """Breaches of Kubernetes' version skew policy, given component -> node -> version.

    `allowed_lag` is how many minors each component may be behind the newest API server.
    """
    servers = sorted(
        (minor(version), node, version) for node, version in running.get("apiserver", {}).items()
    )
    if not servers:
        return []
    oldest, oldest_node, oldest_version = servers[0]
    newest, newest_node, newest_version = servers[-1]
    found = []
    for component, versions in sorted(running.items()):
        lag = allowed_lag[component]
        for node, version in sorted(versions.items()):
            subject = f"{component.replace('_', '-')} {version} on {node}"
            if component != "apiserver" and minor(version) > oldest:
                found.append(
                    f"{subject} would be newer than the API server on {oldest_node} "
                    f"({oldest_version}). Update every API server first."
                )
            elif minor(version) < (least := (newest[0], newest[1] - lag)):
                found.append(
                    f"{subject} would be too far behind the API server on {newest_node} "
                    f"({newest_version}). Update {node} to {_dotted(least)} first."
                )
    return found
