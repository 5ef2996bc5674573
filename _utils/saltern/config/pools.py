"""`pools`: labels, taints and daemon settings that a group of nodes shares."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from saltern.common import flags, overlay
from saltern.common.errors import InvalidInput
from saltern.common.model import Node, Settings
from saltern.config import containerd, kubelet, labels_and_taints, values


def _kubelet(key: str, value: object) -> dict[str, Any]:
    if misplaced := sorted(values.mapping(key, value).keys() & kubelet.FIELDS):
        raise InvalidInput(f"{key}: put {values.some(misplaced)} under `config:`.")
    return values.fields(kubelet.READERS)(key, value)


_POOL: Mapping[str, values.Reader[Any]] = {
    "labels": labels_and_taints.labels,
    "taints": labels_and_taints.taints,
    "kubelet": _kubelet,
    "containerd": values.fields(containerd.READERS),
}

read = values.mapping_of(labels_and_taints.word, values.fields(_POOL))


def joined(node: Node, pools: Mapping[str, Any], problems: values.Problems) -> Node:
    """The node with its pool's labels and taints. The node's own take precedence."""
    if node.pool is None:
        return node
    if node.pool not in pools:
        advice = values.suggestion(node.pool, pools) if pools else "Describe it under `pools:`."
        problems.append(f"nodes.{node.name}.pool: no pool is named '{node.pool}'. {advice}")
        return node
    pool = pools[node.pool]
    taints = {
        labels_and_taints.key_and_effect(taint): taint
        for taint in (*pool.get("taints", ()), *node.taints)
    }
    labels = {**pool.get("labels", {}), **node.labels}
    return replace(node, labels=labels, taints=tuple(sorted(taints.values())))


def sections(settings: Settings, name: str) -> Iterator[tuple[str, flags.Section]]:
    """A daemon's settings with their key: the cluster's, and those of each pool that has any."""
    yield name, settings[name]
    for pool, own in settings["pools"].items():
        if name in own:
            yield f"pools.{pool}.{name}", overlay.section(settings, name, pool)
