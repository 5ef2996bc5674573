"""Node objects: what they report, and the labels, taints and cordons that Saltern gives them."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict

from saltern.common.deadline import Deadline, until
from saltern.common.errors import InvalidInput, NotYet
from saltern.node.kube.kubectl import POLL, Conflict, Kubectl, Object
from saltern.node.kube.objects import annotations, condition, is_ready, labels, name_of

# Which labels and taints are Saltern's to change. All others are left alone.
MANAGED = "saltern/managed"
# Tells Saltern's cordon from an operator's, which it must not lift.
CORDONED = "saltern/cordoned"
# What a drain took off the node, until that is back. See `evicted.py`.
EVICTED = "saltern/evicted"
FIELD_MANAGER = "saltern"
# Kubernetes ignores its value, which tells Saltern's taint from an operator's.
_OUT_OF_SERVICE = {
    "key": "node.kubernetes.io/out-of-service",
    "value": "saltern",
    "effect": "NoExecute",
}

TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


class KubeNode(TypedDict):
    ready: bool
    ready_changed: float  # when, in seconds since the epoch
    fenced: bool  # it has Saltern's out-of-service taint
    address: str
    unschedulable: bool
    cordoned_by_saltern: bool
    evicted: bool  # a drain's workloads have not been seen ready again
    version: str  # the kubelet's, without the leading v
    boot_id: str
    labels: dict[str, str]
    taints: list[str]


def observe(kubectl: Kubectl, timeout: float) -> dict[str, KubeNode]:
    """Every Node, with only those labels and taints that Saltern manages."""
    return {name: observation(node) for name, node in read(kubectl, Deadline(timeout)).items()}


def read(kubectl: Kubectl, deadline: Deadline) -> dict[str, Object]:
    found = kubectl.objects(deadline, "get", "nodes", "--show-managed-fields")
    return {name_of(node): node for node in found}


def address_of(node: Object) -> str:
    """Empty until its kubelet has reported one."""
    return next(iter(addresses_of(node)), "")


def addresses_of(node: Object) -> list[str]:
    listed = node["status"].get("addresses", [])
    return [entry["address"] for entry in listed if entry["type"] == "InternalIP"]


def is_at(reported: str, address: str) -> bool:
    """Whether a Node that reports this address may be that of the host at `address`."""
    return reported in ("", address)


def wait_registered(kubectl: Kubectl, deadline: Deadline, names: Iterable[str]) -> None:
    def attempt() -> None:
        if missing := sorted(set(names) - read(kubectl, deadline).keys()):
            raise NotYet(f"no Node named {', '.join(missing)}; see the kubelet's journal there")

    until(deadline, "the nodes to register", attempt, POLL)


def wait_ready(kubectl: Kubectl, deadline: Deadline, names: Sequence[str]) -> None:
    def attempt() -> None:
        if problems := not_ready(read(kubectl, deadline), names):
            raise NotYet("\n".join(problems))

    until(deadline, "the nodes to be Ready", attempt, POLL)


def not_ready(live: Mapping[str, Object], names: Iterable[str]) -> list[str]:
    """A sentence for each of `names` that is not Ready."""
    problems = []
    for name in names:
        if name not in live:
            problems.append(f"{name} is not registered")
        elif not is_ready(live[name]):
            why = condition(live[name], "Ready").get("message", "its kubelet has given no reason")
            problems.append(f"{name} is not Ready: {why}")
    return problems


def label_and_taint_differences(node: Object, wanted: Mapping[str, Any]) -> dict[str, Any]:
    """How a Node's managed labels and taints differ from the `labels` and `taints` in `wanted`."""
    old = observation(node)
    new_labels = dict(wanted.get("labels") or {})
    new_taints = sorted(_taint_text(_taint(text)) for text in wanted.get("taints") or ())
    pairs = {"labels": (old["labels"], new_labels), "taints": (old["taints"], new_taints)}
    return {key: {"old": was, "new": now} for key, (was, now) in pairs.items() if was != now}


def set_labels_and_taints(
    kubectl: Kubectl, deadline: Deadline, name: str, wanted: Mapping[str, Any]
) -> None:
    new_labels = dict(wanted.get("labels") or {})
    new_taints = [_taint(text) for text in wanted.get("taints") or ()]
    managed = {"labels": sorted(new_labels), "taints": sorted(map(_taint_id, new_taints))}

    def patch(node: Object) -> Object:
        before = _managed(node)
        ours = {*before["taints"], *managed["taints"]}
        others = [taint for taint in node["spec"].get("taints", []) if _taint_id(taint) not in ours]
        return {
            "metadata": {
                "annotations": {MANAGED: json.dumps(managed)},
                "labels": {**dict.fromkeys(before["labels"]), **new_labels},
            },
            "spec": {"taints": others + new_taints},
        }

    _edit(kubectl, deadline, name, patch)


def cordon(kubectl: Kubectl, deadline: Deadline, name: str) -> None:
    def patch(node: Object) -> Object | None:
        if node["spec"].get("unschedulable"):
            return None
        return {"metadata": {"annotations": {CORDONED: "true"}}, "spec": {"unschedulable": True}}

    _edit(kubectl, deadline, name, patch)


def has_our_cordon(node: Object) -> bool:
    """The mark alone does not tell: it outlives an operator's `kubectl uncordon` and `cordon`."""
    return CORDONED in annotations(node) and not any(
        entry["manager"] != FIELD_MANAGER
        and "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
        for entry in node["metadata"].get("managedFields", [])
    )


def uncordon(kubectl: Kubectl, deadline: Deadline, name: str) -> None:
    """Lift Saltern's own cordon, and no other."""

    def patch(node: Object) -> Object | None:
        if CORDONED not in annotations(node):
            return None
        lift = {"spec": {"unschedulable": None}} if has_our_cordon(node) else {}
        return {"metadata": {"annotations": {CORDONED: None}}, **lift}

    _edit(kubectl, deadline, name, patch)


def without_cordon(node: Object) -> Object:
    kept = {key: value for key, value in annotations(node).items() if key != CORDONED}
    metadata = {**node["metadata"], "annotations": kept}
    return {**node, "metadata": metadata, "spec": {**node["spec"], "unschedulable": False}}


def fill_in(kubectl: Kubectl, deadline: Deadline, copy: Object, manager: str) -> None:
    """Give a Node the labels, annotations, taints and cordon that only its earlier `copy` has."""

    def patch(node: Object) -> Object:
        taints = [*copy["spec"].get("taints", []), *node["spec"].get("taints", [])]
        cordon = {"unschedulable": True} if copy["spec"].get("unschedulable") else {}
        return {
            "metadata": {
                "labels": {**labels(copy), **labels(node)},
                "annotations": {**annotations(copy), **annotations(node)},
            },
            "spec": {"taints": list({_taint_id(it): it for it in taints}.values()), **cordon},
        }

    _edit(kubectl, deadline, name_of(copy), patch, manager)


def is_fenced(node: Object) -> bool:
    return _taint_text(_OUT_OF_SERVICE) in map(_taint_text, node["spec"].get("taints", []))


def set_out_of_service(kubectl: Kubectl, deadline: Deadline, name: str, wanted: bool) -> None:
    """Saltern's taint is never put on a Node that is Ready, and replaces an operator's own."""

    def patch(node: Object) -> Object | None:
        if is_fenced(node) == wanted or (wanted and is_ready(node)):
            return None
        taints = node["spec"].get("taints", [])
        others = [taint for taint in taints if _taint_id(taint) != _taint_id(_OUT_OF_SERVICE)]
        return {"spec": {"taints": [*others, _OUT_OF_SERVICE] if wanted else others}}

    _edit(kubectl, deadline, name, patch)


def annotate(kubectl: Kubectl, deadline: Deadline, name: str, key: str, value: str | None) -> None:
    """None takes the annotation off."""

    def patch(node: Object) -> Object | None:
        is_set = annotations(node).get(key) == value
        return None if is_set else {"metadata": {"annotations": {key: value}}}

    _edit(kubectl, deadline, name, patch)


def joining(name: str, wanted: Mapping[str, Any]) -> Object:
    """The Node that a host will have, with the `labels` and `taints` in `wanted`."""
    own = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
    return {
        "metadata": {"name": name, "labels": {**own, **wanted["labels"]}},
        "spec": {"taints": [_taint(text) for text in wanted["taints"]]},
    }


def delete(kubectl: Kubectl, deadline: Deadline, node: Object) -> None:
    kubectl.delete(deadline, node)

    def attempt() -> None:
        if left := kubectl.get(deadline, "node", name_of(node)):
            finalizers = ", ".join(left["metadata"].get("finalizers", []))
            raise NotYet(f"it is held by {finalizers}" if finalizers else "it registered again")

    until(deadline, f"Node {name_of(node)} to go", attempt, POLL)


def _edit(
    kubectl: Kubectl,
    deadline: Deadline,
    name: str,
    patch_for: Callable[[Object], Object | None],
    manager: str = FIELD_MANAGER,
) -> None:
    """Patch a Node only if it is still as it was read: controllers write its taints too."""

    def attempt() -> None:
        node = kubectl.get(deadline, "node", name)
        if node and (patch := patch_for(node)):
            version = node["metadata"]["resourceVersion"]
            patch.setdefault("metadata", {})["resourceVersion"] = version
            options = ("--type=merge", f"--field-manager={manager}", "--patch-file=/dev/stdin")
            try:
                kubectl.run(
                    deadline, "patch", *options, "--", "node", name, stdin=json.dumps(patch)
                )
            except Conflict as conflict:
                raise NotYet(str(conflict)) from conflict

    until(deadline, f"a chance to change Node {name}", attempt, interval=0.1)


def observation(node: Object) -> KubeNode:
    managed = _managed(node)
    info = node["status"].get("nodeInfo", {})
    unschedulable = bool(node["spec"].get("unschedulable"))
    taints = node["spec"].get("taints", [])
    return KubeNode(
        ready=is_ready(node),
        ready_changed=_seconds(condition(node, "Ready").get("lastTransitionTime")),
        fenced=is_fenced(node),
        address=address_of(node),
        unschedulable=unschedulable,
        cordoned_by_saltern=unschedulable and has_our_cordon(node),
        evicted=EVICTED in annotations(node),
        version=info.get("kubeletVersion", "").removeprefix("v"),
        boot_id=info.get("bootID", ""),
        labels={key: value for key, value in labels(node).items() if key in managed["labels"]},
        taints=sorted(_taint_text(one) for one in taints if _taint_id(one) in managed["taints"]),
    )


def _seconds(time: str | None) -> float:
    return datetime.strptime(time, "%Y-%m-%dT%H:%M:%S%z").timestamp() if time else 0.0


def _managed(node: Object) -> dict[str, list[str]]:
    try:
        recorded = json.loads(annotations(node)[MANAGED])
        return {key: list(recorded[key]) for key in ("labels", "taints")}
    except (KeyError, TypeError, ValueError):
        # A kubelet can write its Node's annotations, and one bad node must not block every flow.
        return {"labels": [], "taints": []}


def _taint(text: str) -> Object:
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    if not key or effect not in TAINT_EFFECTS:
        raise InvalidInput(
            f"{text!r} is not a taint. Write key[=value]:EFFECT, with {', '.join(TAINT_EFFECTS)}."
        )
    return {"key": key, "effect": effect, **({"value": value} if value else {})}


def _taint_id(taint: Object) -> str:
    return f"{taint['key']}:{taint['effect']}"


def _taint_text(taint: Object) -> str:
    value = f"={taint['value']}" if taint.get("value") else ""
    return f"{taint['key']}{value}:{taint['effect']}"
