"""Read `nodes`."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from saltern.common.errors import InvalidInput
from saltern.common.model import ADMIN, CONTROL_PLANE, ROLES, WORKER, Node, is_member_name
from saltern.config import formats, labels_and_taints, ranges, values
from saltern.config.limits import MAX_NODES
from saltern.config.values import Problems, child, show

# The name is also the value of the node's hostname label.
_MAX_NODE_NAME = 63

_ROLE_ALIASES = {
    **dict.fromkeys(["controlplane", "control_plane", "kube-master"], CONTROL_PLANE),
    "kube-minion": WORKER,
}

role = values.choice(*ROLES, aliases=_ROLE_ALIASES)
_plain_id = values.matching(
    r"\w[\w.@+:-]{0,254}", "a plain minion ID, of letters, digits and any of . _ - @ + :"
)


def minion_id(key: str, value: object) -> str:
    """Any node may come to run etcd, so its ID has to be able to name a member."""
    if not is_member_name(name := values.text(key, value)):
        raise InvalidInput(
            f"{key}: {show(name)} is not a plain minion ID: etcd takes no such name."
        )
    return _plain_id(key, name)


def _addresses(key: str, value: object) -> list[str]:
    if value is None:
        raise InvalidInput(f"{key}: is required. Give the IP address that other nodes reach.")
    return ranges.one_of_each_family(key, value, formats.address)


def _node_name(key: str, value: object) -> str:
    name = values.text(key, value)
    if len(name) > _MAX_NODE_NAME or not re.fullmatch(formats.DNS_NAME, name):
        raise InvalidInput(
            f"{key}: {show(name)} cannot name a node in Kubernetes. Set node_name to at most "
            f"{_MAX_NODE_NAME} lower-case letters, digits, '-' and '.'."
        )
    return name


FIELDS: Mapping[str, values.Reader[Any]] = {
    "address": _addresses,
    "roles": values.set_of(role),
    "zone": values.optional(labels_and_taints.word),
    "node_name": _node_name,
    "pool": values.optional(labels_and_taints.word),
    "labels": labels_and_taints.labels,
    "taints": labels_and_taints.taints,
}


def read(raw: object, problems: Problems) -> dict[str, Node]:
    """The nodes, as far as they can be read. They are complete only if no problem was added."""
    given = problems.read(values.mapping, "nodes", raw)
    if given is None:
        return {}
    if not given:
        problems.append("nodes: is required. Map each minion ID to its address and roles.")
        return {}
    if len(given) > MAX_NODES:
        raise InvalidInput(f"nodes: {len(given):,} nodes are past the limit of {MAX_NODES:,}.")
    fields = {name: _read_fields(name, entry, problems) for name, entry in given.items()}
    problems += _shared(fields, "address") + _shared(fields, "node_name")
    if all(node["roles"] is not None for node in fields.values()):
        problems += _missing_roles(fields)
    return {
        name: Node(
            name=name,
            address=node["address"][0],
            second_address=next(iter(node["address"][1:]), None),
            node_name=node["node_name"],
            roles=frozenset(node["roles"] or ()),
            zone=node["zone"],
            labels=node["labels"] or {},
            taints=tuple(node["taints"] or ()),
            pool=node["pool"],
        )
        for name, node in fields.items()
        if node["address"]
    }


def _read_fields(name: str, raw: object, problems: Problems) -> dict[str, Any]:
    key = child("nodes", name)
    if problems.read(minion_id, "nodes", name) not in (name, None):
        problems.append(f"nodes: {show(name)} has space around it. Remove the space.")
    given = problems.read(values.mapping, key, raw)
    if given is None:
        return dict.fromkeys(FIELDS)
    problems += values.unknown_keys(key, given, FIELDS)
    if given.get("node_name") is None:
        given["node_name"] = name
    return {
        field: problems.read(reader, f"{key}.{field}", given.get(field))
        for field, reader in FIELDS.items()
    }


def _shared(nodes: Mapping[str, Mapping[str, Any]], field: str) -> list[str]:
    holders = defaultdict(list)
    for name, node in nodes.items():
        given = node[field] if isinstance(node[field], list) else [node[field]]
        for value in filter(None, given):
            holders[value].append(name)
    return [
        f"nodes: {values.some(names)} have the same {field}, {value}. Give each its own."
        for value, names in holders.items()
        if len(names) > 1
    ]


def _missing_roles(nodes: Mapping[str, Mapping[str, Any]]) -> list[str]:
    return [
        f"nodes: no node has the {role} role. Give it to at least one."
        for role in (ADMIN, CONTROL_PLANE)
        if not any(role in node["roles"] for node in nodes.values())
    ]
