"""A manifest's objects, and the order in which they are applied."""

import base64
import json
import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from saltern.common.addon_manifest import Reference
from saltern.common.deadline import Deadline
from saltern.node.kube.kubectl import Kubectl, Object
from saltern.node.waits.redaction import Secrets

CRD = "CustomResourceDefinition"
# Deleting one of these deletes data, or objects that no add-on holds.
NEVER_DELETED = (CRD, "Namespace", "PersistentVolume", "PersistentVolumeClaim")
# How the API says that an object can only be deleted and made again.
IMMUTABLE = re.compile(r"immutable|cannot change|may not change|updates to .* forbidden")

_AS_JSON_LINES = ("--local", "--type=merge", "--patch={}", '--output=jsonpath={@}{"\\n"}')
_PRE, _POST = {"pre-install", "pre-upgrade"}, {"post-install", "post-upgrade"}
_SHOWN = 600


def objects(kubectl: Kubectl, deadline: Deadline, text: str, namespace: str = "") -> list[Object]:
    """As kubectl reads them, without helm's hooks for a deletion, a rollback or a test.

    Those that name no namespace get `namespace`.
    """
    if not re.search(r"(?m)^[ \t]*[^#\s-]", text):
        return []
    lines = kubectl.run(deadline, "patch", *_AS_JSON_LINES, "--filename=-", stdin=text)
    found = {}
    for item in map(json.loads, filter(None, lines.split("\n"))):
        metadata = item["metadata"]
        if own := metadata.pop("namespace", None) or namespace:
            metadata["namespace"] = own
        if item["kind"] == "ClusterRole" and item.get("aggregationRule"):
            item.pop("rules", None)  # a controller writes them
        if not (events := hooks(item)) or events & (_PRE | _POST):
            found[reference(item)] = item
    return list(found.values())


def reference(item: Object) -> Reference:
    metadata = item["metadata"]
    return Reference(
        item["apiVersion"], item["kind"], metadata.get("namespace", ""), metadata["name"]
    )


def is_job(item: Object) -> bool:
    return (item["apiVersion"], item["kind"]) == ("batch/v1", "Job")


def hooks(item: Object) -> set[str]:
    return set(re.findall(r"[\w-]+", _annotation(item, "helm.sh/hook").lower()))


def stages(items: Iterable[Object]) -> list[list[Object]]:
    """Each must be ready before the next. Hooks go before and after the rest, by their weight."""

    def position(item: Object) -> tuple[int, int]:
        if item["kind"] in (CRD, "Namespace"):
            return 0, 0
        if not (events := hooks(item)):
            return 2, 0
        weight = re.fullmatch(r"[-+]?[0-9]+", _annotation(item, "helm.sh/hook-weight").strip())
        return 1 if events & _PRE else 3, int(weight[0]) if weight else 0

    return [list(stage) for _, stage in groupby(sorted(items, key=position), position)]


def shortened(complaint: str, items: Sequence[Object]) -> str:
    """What the API has said of these objects, without Go's structs or the values of Secrets."""
    values = [
        str(value)
        for item in items
        if item["kind"] == "Secret"
        for part in (item.get("data"), item.get("stringData"))
        for value in (part.values() if isinstance(part, dict) else ())
    ]
    values += [base64.b64encode(value.encode()).decode() for value in values]
    text = re.sub(r"Invalid value: [&\w.\[\]]*\{.*\}: ", "", Secrets(values).mask(complaint))
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."


def _annotation(item: Object, name: str) -> str:
    annotations = item["metadata"].get("annotations")
    return str(annotations.get(name) or "") if isinstance(annotations, dict) else ""
