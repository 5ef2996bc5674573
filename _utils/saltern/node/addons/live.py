"""What the cluster holds of an add-on's objects."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from saltern.common.addon_manifest import Reference
from saltern.common.deadline import Deadline
from saltern.node.addons import manifest
from saltern.node.kube.kubectl import Kubectl, KubectlFailed, Object
from saltern.node.kube.manifests import substance
from saltern.node.kube.objects import terminating, title, uid

UNKNOWN_KIND = "no matches for kind"


class Live:
    """The objects that exist, of those that were asked for."""

    def __init__(self, items: Iterable[Object]) -> None:
        self.items = list(items)
        self._by_name = {_key(manifest.reference(item)): item for item in self.items}

    @classmethod
    def read(cls, kubectl: Kubectl, deadline: Deadline, wanted: Sequence[Reference]) -> "Live":
        """A kind that the cluster lacks has none."""
        if not wanted:
            return cls([])
        options = ("--ignore-not-found", "--filename=-")
        try:
            return cls(kubectl.objects(deadline, "get", *options, stdin=stubs(wanted)))
        except KubectlFailed as error:
            unknown = of_unknown_kind(wanted, error.output)
            if not unknown:
                raise
        return cls.read(kubectl, deadline, [item for item in wanted if item not in unknown])

    def get(self, wanted: Reference) -> Object | None:
        """A cluster-wide object has no namespace, whatever its manifest says."""
        namespaces = (wanted.namespace or "default", "")
        found = (self._by_name.get(_key(wanted._replace(namespace=each))) for each in namespaces)
        return next(filter(None, found), None)


def drift(
    kubectl: Kubectl, deadline: Deadline, items: Sequence[Object]
) -> tuple[list[str], list[Object]]:
    """The titles of those that differ in the cluster, and the objects that exist.

    Jobs are left out, since they run once and may delete themselves.
    """
    wanted = {manifest.reference(item): item for item in items if not manifest.is_job(item)}
    found = Live.read(kubectl, deadline, list(wanted)).items
    live = Live(item for item in found if not terminating(item))
    if lost := [each.title for each in wanted if not live.get(each)]:
        return lost, live.items
    # Only the server knows its defaults and which fields belong to others, so ask it. But it takes
    # seconds to validate a large CRD.
    unsure = [
        item
        for each, item in wanted.items()
        if not (each.kind == manifest.CRD and _is_within({**item, "status": None}, live.get(each)))
    ]
    old = {uid(item): substance(item) for item in live.items}
    outcome = kubectl.apply(deadline, unsure, "--dry-run=server") if unsure else []
    return [title(item) for item in outcome if old.get(uid(item)) != substance(item)], live.items


def of_unknown_kind(wanted: Sequence[Reference], complaint: str) -> set[Reference]:
    kinds = {(each.kind, each.api_version) for each in wanted}
    unknown = {it for it in kinds if f'{UNKNOWN_KIND} "{it[0]}" in version "{it[1]}"' in complaint}
    return {each for each in wanted if (each.kind, each.api_version) in unknown}


def delete(kubectl: Kubectl, deadline: Deadline, item: Reference) -> None:
    """By manifest, since two API groups may each have a kind of that name."""
    options = ("--ignore-not-found", "--filename=-", "--wait=false")
    kubectl.run(deadline, "delete", *options, stdin=stubs([item]))


def stub(item: Reference) -> Object:
    metadata = {"name": item.name, "namespace": item.namespace}
    return {"apiVersion": item.api_version, "kind": item.kind, "metadata": metadata}


def stubs(items: Iterable[Reference]) -> str:
    return "\n".join(json.dumps(stub(item)) for item in items)


def _key(item: Reference) -> tuple[str, str, str, str]:
    return item.group, item.kind, item.namespace, item.name


def _is_within(wanted: Any, held: Any) -> bool:
    """The API adds defaults, and leaves out what is empty."""
    if isinstance(wanted, dict) and isinstance(held, dict):
        return all(_is_within(value, held.get(key)) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(held, list):
        return len(wanted) == len(held) and all(map(_is_within, wanted, held))
    return wanted is None or wanted == held or (held is None and not wanted)
