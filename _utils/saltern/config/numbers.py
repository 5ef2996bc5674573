"""Names that reached Saltern as numbers. Salt's YAML reads 01 as 1, and keeps no spelling."""

from collections.abc import Iterator, Mapping
from typing import Any

from saltern.common import overlay
from saltern.config import values


def warnings(given: Mapping[str, Any]) -> Iterator[str]:
    """For a valid pillar, the names, IDs and labels that were read as numbers."""
    if keys := [key for key, value in _names(given) if _has_lost_spelling(value)]:
        yield (
            f"{values.some(keys, 4)}: YAML read a number, which drops leading zeros. "
            "Put each in quotes."
        )


def obstacles(given: Mapping[str, Any]) -> Iterator[str]:
    """`zone: 01` and `zone: '01'` are two zones, and etcd would be spread over them."""
    zones = {name: node.get("zone") for name, node in given["nodes"].items()}
    quoted = {zone.lstrip("0") or "0": zone for zone in map(str, zones.values()) if zone[:1] == "0"}
    for name, zone in zones.items():
        if _has_lost_spelling(zone) and quoted.get(str(zone), str(zone)) != str(zone):
            yield (
                f"nodes.{name}.zone: YAML read the number {zone}, and another node's zone is "
                f"'{quoted[str(zone)]}'. Put it in quotes."
            )


def _has_lost_spelling(value: object) -> bool:
    return type(value) is int


def _names(given: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    yield "name", given.get("name")
    dex = given.get("dex") or {}
    yield "dex.client_id", dex.get("client_id")
    for kind in ("connectors", "clients", "static_users"):
        for index, entry in enumerate(dex.get(kind) or ()):
            for field in ("id", "user_id", "username"):
                yield f"dex.{kind}[{index}].{field}", entry.get(field)
    yield from ((f"dex.groups.{name}", name) for name in dex.get("groups") or ())
    for section in ("nodes", "pools"):
        for name, entry in (given.get(section) or {}).items():
            yield f"{section}.{name}", name
            for path, value in overlay.leaves(entry or {}):
                if path[0] not in ("kubelet", "containerd"):
                    yield ".".join(map(str, (section, name, *path))), value
