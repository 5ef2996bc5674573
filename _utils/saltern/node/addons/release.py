"""A helm release, from the Secrets in which helm keeps its revisions."""

import base64
import gzip
import json
from dataclasses import dataclass

from saltern.common.deadline import Deadline
from saltern.node.addons import live, manifest
from saltern.node.kube.kubectl import Kubectl, Object
from saltern.node.kube.objects import annotations, labels

# DIGEST-NUMBER, on each revision that Saltern has seen ready. The number is there because helm
# copies labels to the next revision, which may be somebody else's.
_READY = "saltern/ready"
RESOURCE_POLICY = "helm.sh/resource-policy"


@dataclass(frozen=True)
class Revision:
    secret: Object

    @property
    def number(self) -> int:
        return int(labels(self.secret)["version"])

    @property
    def status(self) -> str:
        return labels(self.secret)["status"]

    @property
    def digest(self) -> str:
        """Of the chart and values that Saltern made it from, or empty."""
        digest, _, number = labels(self.secret).get(_READY, "").partition("-")
        return digest if number == str(self.number) else ""

    @property
    def content(self) -> Object:
        packed = base64.b64decode(base64.b64decode(self.secret["data"]["release"]))
        return dict(json.loads(gzip.decompress(packed)))


@dataclass(frozen=True)
class Release:
    kubectl: Kubectl
    deadline: Deadline
    namespace: str
    name: str

    @property
    def title(self) -> str:
        return f"release {self.namespace}/{self.name}"

    def revisions(self) -> list[Revision]:
        """The newest first."""
        own = (f"--namespace={self.namespace}", f"--selector=owner=helm,name={self.name}")
        found = map(Revision, self.kubectl.objects(self.deadline, "get", "secrets", *own))
        return sorted(found, key=lambda revision: revision.number, reverse=True)

    def objects(self, revision: Revision) -> list[Object]:
        text = revision.content.get("manifest", "")
        return manifest.objects(self.kubectl, self.deadline, text, self.namespace)

    def live(self, revision: Revision) -> list[Object]:
        wanted = list(map(manifest.reference, self.objects(revision)))
        return live.Live.read(self.kubectl, self.deadline, wanted).items

    def drift(self, digest: str) -> tuple[list[str], list[Object]]:
        """What differs from the chart and values with that digest, and the objects that exist."""
        newest = next(iter(self.revisions()), None)
        if not (newest and newest.status == "deployed" and newest.digest == digest):
            return [self.title], []
        return live.drift(self.kubectl, self.deadline, self.objects(newest))

    def mark_ready(self, revision: Revision, digest: str) -> None:
        self._patch(revision, {"metadata": {"labels": {_READY: f"{digest}-{revision.number}"}}})

    def keep_data(self, revision: Revision) -> None:
        """Stop an upgrade or a rollback from deleting what holds data."""
        due = [
            manifest.reference(item)
            for item in self.live(revision)
            if item["kind"] in manifest.NEVER_DELETED and RESOURCE_POLICY not in annotations(item)
        ]
        if due:
            options = ("--filename=-", f"{RESOURCE_POLICY}=keep")
            self.kubectl.run(self.deadline, "annotate", *options, stdin=live.stubs(due))

    def keep_only(self, revision: Revision, items: list[Object]) -> None:
        """An uninstall deletes whatever the revision lists, however it is annotated by now."""
        text = "".join(f"---\n{json.dumps(item)}\n" for item in items)
        packed = gzip.compress(json.dumps({**revision.content, "manifest": text}).encode())
        self._patch(revision, {"stringData": {"release": base64.b64encode(packed).decode()}})

    def _patch(self, revision: Revision, patch: Object) -> None:
        name = revision.secret["metadata"]["name"]
        options = (f"--namespace={self.namespace}", "--type=merge", "--patch-file=/dev/stdin")
        self.kubectl.run(self.deadline, "patch", *options, "secret", name, stdin=json.dumps(patch))
