"""Reading Kubernetes objects. Nothing here calls the API."""

from collections.abc import Iterable, Mapping

from saltern.node.kube.kubectl import Object

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
CORDON_TAINT = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def name_of(item: Object) -> str:
    return str(item["metadata"]["name"])


def namespace_of(item: Object) -> str:
    return str(item["metadata"]["namespace"])


def uid(item: Object) -> str:
    return str(item["metadata"]["uid"])


def title(item: Object) -> str:
    """Such as `Pod dex/dex-x7k2p` or `ClusterRole flannel`."""
    namespace = item["metadata"].get("namespace")
    return f"{item['kind']} {namespace + '/' if namespace else ''}{name_of(item)}"


def labels(item: Object) -> Mapping[str, str]:
    return dict(item["metadata"].get("labels", {}))


def annotations(item: Object) -> Mapping[str, str]:
    return dict(item["metadata"].get("annotations", {}))


def terminating(item: Object) -> bool:
    return "deletionTimestamp" in item["metadata"]


def condition(item: Object, kind: str) -> Object:
    conditions = item.get("status", {}).get("conditions") or []
    return next((found for found in conditions if found["type"] == kind), {})


def is_ready(item: Object) -> bool:
    """Whether a Node or a Pod is Ready and here to stay."""
    return condition(item, "Ready").get("status") == "True" and not terminating(item)


def controller(item: Object) -> Object:
    owners = item["metadata"].get("ownerReferences", [])
    return next((owner for owner in owners if owner.get("controller")), {})


def owned_by(owner: Object, kind: str, items: Iterable[Object]) -> list[Object]:
    return [
        item for item in items if item["kind"] == kind and controller(item).get("uid") == uid(owner)
    ]


def node_of(pod: Object) -> str:
    return str(pod["spec"].get("nodeName", ""))


def finished(pod: Object) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def selects(selector: Object, item: Object) -> bool:
    """Whether a LabelSelector matches."""
    found = labels(item)

    def holds(rule: Object) -> bool:
        value = found.get(rule["key"])
        if rule["operator"] in ("Gt", "Lt"):  # only a node's selector has these
            if not (value and value.isdecimal()):
                return False
            excess = int(value) - int(rule["values"][0])
            return excess > 0 if rule["operator"] == "Gt" else excess < 0
        present = value in rule["values"] if rule.get("values") else value is not None
        return present == (rule["operator"] in ("In", "Exists"))

    return selector.get("matchLabels", {}).items() <= found.items() and all(
        holds(rule) for rule in selector.get("matchExpressions", [])
    )


def selects_node(pod_spec: Object, node: Object) -> bool:
    """Whether a Pod's node selector and required node affinity match."""
    affinity = pod_spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED)
    return selects({"matchLabels": pod_spec.get("nodeSelector", {})}, node) and (
        not affinity or matches_node(affinity, node)
    )


def matches_node(selector: Object, node: Object) -> bool:
    """Whether a NodeSelector matches."""
    fields = {"metadata": {"labels": {"metadata.name": name_of(node)}}}
    return any(
        selects(term, node) and selects({"matchExpressions": term.get("matchFields", [])}, fields)
        for term in selector["nodeSelectorTerms"]
    )


def tolerates(pod_spec: Object, taint: Object) -> bool:
    return taint["effect"] == "PreferNoSchedule" or any(
        rule.get("key", taint["key"]) == taint["key"]
        and rule.get("effect", taint["effect"]) == taint["effect"]
        and (rule.get("operator") == "Exists" or rule.get("value") == taint.get("value"))
        for rule in pod_spec.get("tolerations", [])
    )


def fits(pod_spec: Object, node: Object) -> bool:
    """Whether a Pod's choice of nodes and its tolerations let it be scheduled on a node."""
    return selects_node(pod_spec, node) and all(
        tolerates(pod_spec, taint) for taint in node["spec"].get("taints", [])
    )
