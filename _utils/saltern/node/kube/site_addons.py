"""The site's own manifests: any kind of object, applied as it was written.

A ConfigMap lists the objects that Saltern has created, and only those are ever pruned. Each is
listed before it is created, so a run that is killed loses track of none.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from saltern.common.addon_manifest import Reference, references
from saltern.common.deadline import Deadline
from saltern.common.errors import NewerFormat
from saltern.node.kube import rollout
from saltern.node.kube.kubectl import Kubectl, KubectlFailed, Object
from saltern.node.kube.manifests import substance
from saltern.node.kube.objects import name_of, terminating, title, uid

INVENTORY = Reference("v1", "ConfigMap", "kube-system", "saltern-addons")
_FORMAT = 1
_CRD = "CustomResourceDefinition"
# Deleting one of these deletes data, or objects that no manifest holds.
_NEVER_PRUNED = (_CRD, "Namespace", "PersistentVolume", "PersistentVolumeClaim")
_UNKNOWN_KIND = "no matches for kind"


@dataclass
class Applier:
    kubectl: Kubectl
    deadline: Deadline
    ignored: Collection[str] = ()  # the Nodes whose Pods are not waited for
    changes: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    warnings: list[str] = field(default_factory=list)

    def run(self, manifests: Sequence[str]) -> None:
        """Apply each and wait for it, and then prune. An object may move between manifests."""
        created, wanted, live = self._inventory(), list[Reference](), set[str]()
        for text in manifests:
            wanted += (own := references(text))
            before = read(self.kubectl, self.deadline, own)
            if new := [item for item in _missing(own, before) if item not in created]:
                self._save(created := [*created, *new])
            applied = self._apply(text, own)
            self._note(before, applied)
            live.update(map(uid, applied))
            rollout.wait(self.kubectl, self.deadline, applied, self.ignored, anywhere=False)
        if removed := [item for item in created if item not in wanted]:
            kept = [item for item in created if item in wanted]
            self._save([*kept, *self._prune(removed, wanted, live)])

    def _apply(self, text: str, own: Sequence[Reference]) -> list[Object]:
        try:
            return self.kubectl.apply_text(self.deadline, text)
        except KubectlFailed:
            # kubectl has gone on past an object that came before its definition or its namespace.
            if not (needed := [item for item in own if item.kind in (_CRD, "Namespace")]):
                raise
        rollout.wait(self.kubectl, self.deadline, read(self.kubectl, self.deadline, needed), ())
        return self.kubectl.apply_text(self.deadline, text)

    def _note(self, before: Sequence[Object], applied: Sequence[Object]) -> None:
        old = {uid(item): substance(item) for item in before}
        for item in applied:
            if old.get(uid(item)) != substance(item):
                self.changes["changed" if uid(item) in old else "added"].append(title(item))

    def _prune(
        self, removed: Sequence[Reference], wanted: Sequence[Reference], live: Collection[str]
    ) -> list[Reference]:
        """The newest first. Returns the names under which the others are still wanted."""
        renamed = []
        for item in reversed(read(self.kubectl, self.deadline, removed)):
            if uid(item) in live:  # with another apiVersion, or with its namespace spelt out
                renamed += [reference for reference in wanted if _is(reference, item)]
            elif item["kind"] in _NEVER_PRUNED:
                self.warnings.append(
                    f"{title(item)} is in no add-on now. It may hold data, and stays."
                )
            else:
                self._delete(item)
                self.changes["removed"].append(title(item))
        return renamed

    def _delete(self, item: Object) -> None:
        """Delete by manifest, since two API groups may each have a kind of that name."""
        options = ("--ignore-not-found", "--filename=-", "--wait=false")
        self.kubectl.run(self.deadline, "delete", *options, stdin=json.dumps(item))

    def _inventory(self) -> list[Reference]:
        for found in read(self.kubectl, self.deadline, [INVENTORY]):
            if (number := int(found["data"]["format"])) > _FORMAT:
                raise NewerFormat(INVENTORY.title, number, _FORMAT)
            return [Reference(*item) for item in json.loads(found["data"]["created"])]
        return []

    def _save(self, created: Sequence[Reference]) -> None:
        if not created:
            return self._delete(_stub(INVENTORY))
        data = {"format": str(_FORMAT), "created": json.dumps(created)}
        self.kubectl.apply(self.deadline, [{**_stub(INVENTORY), "data": data}])
        return None


def compare(kubectl: Kubectl, deadline: Deadline, text: str) -> tuple[list[str], list[Object]]:
    """The titles of the objects that differ from the manifest, and the objects that exist."""
    own = references(text)
    live = [item for item in read(kubectl, deadline, own) if not terminating(item)]
    missing = _missing(own, live)
    # A Job may delete itself when it is done.
    if lost := [item.title for item in missing if item.kind != "Job"]:
        return lost, live
    old = {uid(item): substance(item) for item in live}
    # Only the server knows its defaults and which fields belong to others, so ask it.
    outcome = kubectl.apply_text(deadline, text, "--dry-run=server")
    return [
        title(item) for item in outcome if old.get(uid(item)) not in (None, substance(item))
    ], live


def read(kubectl: Kubectl, deadline: Deadline, wanted: Sequence[Reference]) -> list[Object]:
    """The objects that exist. A kind that the cluster lacks has none."""
    stubs = "\n".join(json.dumps(_stub(item)) for item in wanted)
    try:
        return kubectl.objects(deadline, "get", "--ignore-not-found", "--filename=-", stdin=stubs)
    except KubectlFailed as error:
        if _UNKNOWN_KIND not in error.output:
            raise
        known = [item for item in wanted if not _is_unknown(item, error.output)]
        if len(known) == len(wanted):
            raise
    return read(kubectl, deadline, known) if known else []


def _is_unknown(item: Reference, complaint: str) -> bool:
    return f'{_UNKNOWN_KIND} "{item.kind}" in version "{item.api_version}"' in complaint


def _missing(wanted: Iterable[Reference], live: Sequence[Object]) -> list[Reference]:
    return [reference for reference in wanted if not any(_is(reference, item) for item in live)]


def _is(reference: Reference, item: Object) -> bool:
    """A cluster-wide object has no namespace, whatever its manifest says."""
    namespace = reference.namespace or "default"
    own = item["apiVersion"].rpartition("/")[0], item["kind"], name_of(item)
    return (
        own == (reference.api_version.rpartition("/")[0], reference.kind, reference.name)
        and item["metadata"].get("namespace", namespace) == namespace
    )


def _stub(item: Reference) -> Object:
    metadata = {"name": item.name, "namespace": item.namespace}
    return {"apiVersion": item.api_version, "kind": item.kind, "metadata": metadata}
