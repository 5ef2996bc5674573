"""Making the cluster hold exactly the objects of a manifest file.

Each object is labelled with its manifest's name. That label is the only record of what to prune,
so an apply that is killed halfway loses track of nothing.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import yaml

from saltern.common.deadline import Deadline
from saltern.common.errors import InvalidInput
from saltern.node.kube.kubectl import Kubectl, Object
from saltern.node.kube.objects import controller, labels, terminating, title

LABEL = "saltern/manifest"
# The kinds that are searched for objects to prune, in the order in which they are deleted.
KINDS = (
    "DaemonSet",
    "Deployment",
    "PodDisruptionBudget",
    "EndpointSlice",
    "Service",
    "ConfigMap",
    "RoleBinding",
    "Role",
    "ClusterRoleBinding",
    "ClusterRole",
    "ServiceAccount",
    "Namespace",
)
CLUSTER_WIDE = ("ClusterRoleBinding", "ClusterRole", "Namespace")


@dataclass(frozen=True)
class Manifest:
    name: str
    objects: list[Object]


@dataclass(frozen=True)
class Difference:
    added: list[Object]
    changed: list[Object]
    replaced: list[Object]  # bindings whose roleRef, which is immutable, differs
    removed: list[Object]
    live: list[Object]  # what the cluster holds of the manifest

    def summary(self) -> dict[str, list[str]]:
        kinds = ("added", "changed", "replaced", "removed")
        return {how: list(map(title, items)) for how in kinds if (items := getattr(self, how))}


def load(path: str | Path) -> Manifest:
    """Read a manifest. It is named after its whole path, so no two files prune each other."""
    name = hashlib.sha256(bytes(Path(path).absolute())).hexdigest()[:16]
    try:
        documents = [item for item in yaml.safe_load_all(Path(path).read_bytes()) if item]
    except (OSError, yaml.YAMLError) as error:
        raise InvalidInput(f"Cannot read the manifest {path}: {error}") from error
    if problems := [
        f"{path}: object {number} {problem}."
        for number, item in enumerate(documents, start=1)
        if (problem := _problem(item))
    ]:
        raise InvalidInput(problems)
    for item in documents:
        item["metadata"]["labels"] = {**(item["metadata"].get("labels") or {}), LABEL: name}
    return Manifest(name, documents)


def applied(kubectl: Kubectl, deadline: Deadline) -> list[Object]:
    """What the cluster holds of every manifest. A Service's own EndpointSlices copy its label."""
    everywhere = (",".join(KINDS), "--all-namespaces", f"--selector={LABEL}")
    found = kubectl.objects(deadline, "get", *everywhere)
    return [item for item in found if not terminating(item) and not controller(item)]


def compare(
    kubectl: Kubectl, deadline: Deadline, manifest: Manifest, held: list[Object] | None = None
) -> Difference:
    """`held` is what `applied` has returned, where several manifests are compared."""
    held = applied(kubectl, deadline) if held is None else held
    live = {title(item): item for item in held if labels(item)[LABEL] == manifest.name}
    wanted = {title(item): item for item in manifest.objects}
    existing = [item for key, item in wanted.items() if key in live]
    replaced = [item for item in existing if _role(item) != _role(live[title(item)])]
    kept = [item for item in existing if item not in replaced]
    # Only the server knows its defaults and which fields belong to others, so ask it.
    outcome = kubectl.apply(deadline, kept, "--dry-run=server") if kept else []
    return Difference(
        added=[item for key, item in wanted.items() if key not in live],
        changed=[item for item in outcome if substance(item) != substance(live[title(item)])],
        replaced=replaced,
        removed=[item for key, item in live.items() if key not in wanted],
        live=list(live.values()),
    )


def apply(kubectl: Kubectl, deadline: Deadline, manifest: Manifest, difference: Difference) -> None:
    for item in difference.replaced:
        kubectl.delete(deadline, item)
    if manifest.objects:
        kubectl.apply(deadline, manifest.objects)
    for item in difference.removed:
        kubectl.delete(deadline, item)


def _problem(item: object) -> str:
    if not isinstance(item, dict) or not isinstance(item.get("metadata"), dict):
        return "has no metadata"
    if not isinstance(item["metadata"].get("name"), str):
        return "has no name"
    if item.get("kind") not in KINDS:
        return f"is a {item.get('kind')}, which could not be pruned; use one of {', '.join(KINDS)}"
    if (item["kind"] in CLUSTER_WIDE) == ("namespace" in item["metadata"]):
        return "takes no namespace" if item["kind"] in CLUSTER_WIDE else "needs a namespace"
    return ""


def _role(item: Object) -> tuple[str | None, str | None]:
    reference = item.get("roleRef", {})
    return reference.get("kind"), reference.get("name")


def substance(item: Object) -> Object:
    """An object without the parts that change by themselves."""
    metadata = {key: item["metadata"].get(key) for key in ("labels", "annotations")}
    return {**item, "metadata": metadata, "status": None}
