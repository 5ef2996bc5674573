"""Try add-ons on the API, which stores nothing of them."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from saltern.node.addons import helm, live, manifest
from saltern.node.addons.helm import Chart
from saltern.node.kube import admission
from saltern.node.kube.admission import Objection
from saltern.node.kube.kubectl import Kubectl, Object
from saltern.node.kube.objects import name_of, title

_MOST = 5  # objections to one add-on
# helm's words for a fault in the chart or its values. Any other may be the network's.
_BAD_CHART = re.compile(
    r"execution error|parse error|template: |don't meet the spec|cannot be imported|Chart\.yaml"
)
_RULES = ("apiextensions.k8s.io", "admissionregistration.k8s.io")


@dataclass
class DryRun:
    kubectl: Kubectl
    deadline: Deadline
    # Whether the flow changes what the API accepts, before it comes to the add-on at hand.
    has_new_rules: bool = False
    _coming: set[tuple[str, str]] = field(default_factory=set)  # (kind, name), and (group, kind)

    def objections(self, files: Mapping[str, str]) -> Iterator[tuple[str, Objection]]:
        """`files` are the add-ons that change, by path and in order."""
        for path, text in files.items():
            addon = helm.addon_in(path, text)
            try:
                own = self._chart(addon) if isinstance(addon, Chart) else self._manifest(addon)
                yield from ((path, objection) for objection in islice(own, _MOST))
            except SalternError as error:
                yield path, Objection(text=f"could not be tried: {error}", is_certain=False)
            self.has_new_rules |= isinstance(addon, Chart)

    def _manifest(self, text: str) -> Iterator[Objection]:
        return self._try(manifest.objects(self.kubectl, self.deadline, text))

    def _chart(self, chart: Chart) -> Iterator[Objection]:
        if not Path(chart.helm).exists():
            raise SalternError("this flow has yet to install helm.")
        self._coming.add(("Namespace", chart.namespace))
        try:
            release = chart.release(self.kubectl, self.deadline)
            planned = json.loads(helm.upgrade(release, chart, "--dry-run=server", "--output=json"))
        except SalternError as error:
            if live.UNKNOWN_KIND in str(error) or not _BAD_CHART.search(str(error)):
                raise
            yield Objection(text=str(error), is_certain=not self.has_new_rules)
            return
        text = planned.get("manifest", "")
        items = manifest.objects(self.kubectl, self.deadline, text, chart.namespace)
        yield from self._try(items, chart)

    def _try(self, items: Sequence[Object], chart: Chart | None = None) -> Iterator[Objection]:
        """Those that need a Namespace or a kind that is not there yet cannot be tried."""
        own = list(map(manifest.reference, items))
        self.has_new_rules |= any(each.group in _RULES for each in own)
        self._coming.update(filter(None, map(_defines, items)))
        self._coming -= self._existing()
        ready = [
            item
            for item, each in zip(items, own, strict=True)
            if self._coming.isdisjoint({("Namespace", each.namespace), (each.group, each.kind)})
        ]
        for item, complaint in self._refused(ready):
            if not (manifest.IMMUTABLE.search(complaint) and manifest.is_job(item) and not chart):
                said = manifest.shortened(chart.masked(complaint) if chart else complaint, [item])
                yield self._objection(item, said)

    def _existing(self) -> set[tuple[str, str]]:
        if not self._coming:
            return set()
        columns = "--output=custom-columns=:.spec.group,:.spec.names.kind,:.kind,:.metadata.name"
        rows = self.kubectl.run(self.deadline, "get", "namespaces,crds", "--no-headers", columns)
        cells = map(str.split, filter(None, rows.splitlines()))
        return {pair for row in cells for pair in ((row[0], row[1]), (row[2], row[3]))}

    def _refused(self, items: Sequence[Object]) -> Iterator[tuple[Object, str]]:
        """kubectl does not say which object a complaint is about, so this halves them."""
        if not items or not (complaint := admission.complaint(self.kubectl, self.deadline, items)):
            return
        if len(items) == 1:
            yield items[0], complaint
        else:
            yield from self._refused(items[: len(items) // 2])
            yield from self._refused(items[len(items) // 2 :])

    def _objection(self, item: Object, complaint: str) -> Objection:
        if manifest.IMMUTABLE.search(complaint):
            text = f"{title(item)}: {complaint}\n{_replacing(item)}"
            return Objection(text=text, is_certain=True)
        if live.UNKNOWN_KIND in complaint:
            kind = f"{item['kind']} in {item['apiVersion']}"
            text = f"the API serves no {kind} yet. The flow waits for an operator to register it."
            return Objection(text=text, is_certain=False)
        is_final = admission.is_certain(complaint) or re.search(
            r"is invalid|\(Invalid\)|\(BadRequest\)|failed to create typed patch", complaint
        )
        return Objection(
            text=f"{title(item)}: {complaint}", is_certain=bool(is_final) and not self.has_new_rules
        )


def _defines(item: Object) -> tuple[str, str] | None:
    if item["kind"] == manifest.CRD:
        spec = item.get("spec") or {}
        return str(spec.get("group")), str((spec.get("names") or {}).get("kind"))
    return ("Namespace", name_of(item)) if item["kind"] == "Namespace" else None


def _replacing(item: Object) -> str:
    each = manifest.reference(item)
    if each.kind in manifest.NEVER_DELETED:
        return "Set that field back: to delete the object would lose data."
    kind = f"{each.kind.lower()}.{each.group}".rstrip(".")
    words = ["kubectl", *["-n", each.namespace] * bool(each.namespace), "delete", kind, each.name]
    return f"Set that field back, or delete the object first: {shlex.join(words)}"
