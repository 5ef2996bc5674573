"""What the cluster itself holds of its keys: published CAs, tokens, Secrets and running Pods."""

import base64
import json
from collections.abc import Iterable, Iterator, Sequence

from saltern.common import pki, tokens
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet, TimedOut
from saltern.common.wording import listed
from saltern.node.kube import admission, objects, pods
from saltern.node.kube.admission import Objection
from saltern.node.kube.kubectl import POLL, Kubectl, KubectlFailed, Object
from saltern.node.kube.workloads import STAYS_ON_LAST_NODE

_FOR_PODS, _FOR_EXTENSIONS = "kube-root-ca.crt", "extension-apiserver-authentication"
_BATCH = 100
_CURSOR: Object = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"namespace": "kube-system", "name": "saltern-rewrite"},
}


def publish_cas(kubectl: Kubectl, deadline: Deadline, bundle: str, signers: Sequence[str]) -> None:
    """Wait until Pods and extension API servers are given these CAs, and at most the `signers`."""
    wanted = pki.fingerprints(bundle)

    def attempt() -> None:
        behind = []
        for name, key in ((_FOR_PODS, "ca.crt"), (_FOR_EXTENSIONS, "client-ca-file")):
            if not (found := _everywhere(kubectl, deadline, "configmaps", f"metadata.name={name}")):
                behind.append(f"ConfigMap {name}")
            for item in found:
                if (held := pki.fingerprints(item["data"][key]) - {*signers}) != wanted:
                    behind.append(objects.title(item))
                # API servers only ever add to this one. They make it anew when it is gone.
                if name == _FOR_EXTENSIONS and held - wanted:
                    kubectl.delete(deadline, item)
        if behind:
            raise NotYet(f"not up to date: {listed(behind)}")

    until(deadline, "the cluster to publish its CAs", attempt, POLL)


def reissue_tokens(kubectl: Kubectl, deadline: Deadline, key_id: str) -> list[str]:
    """Have each long-lived token from another key signed anew. Return their Secrets."""

    def outdated() -> list[Object]:
        found = _everywhere(
            kubectl, deadline, "secrets", "type=kubernetes.io/service-account-token"
        )
        return [item for item in found if tokens.key_id(_token(item)) != key_id]

    def attempt() -> None:
        if left := outdated():
            raise NotYet(f"no new token in {listed(map(objects.title, left))}")

    due = outdated()
    if due:
        names = [f"{objects.namespace_of(item)}/{objects.name_of(item)}" for item in due]
        # The token controller fills in what is missing.
        _patch_secrets(kubectl, deadline, names, {"data": {"token": None}})
        until(deadline, "kube-controller-manager to sign tokens", attempt, POLL)
    return list(map(objects.title, due))


def rewrite_secrets(kubectl: Kubectl, deadline: Deadline, key_name: str) -> int:
    """An empty patch is stored only if another key had encrypted the Secret. Return how many.

    A ConfigMap notes how far a run has come, since a restore rewinds that with the Secrets.
    """
    own = (f"--namespace={_CURSOR['metadata']['namespace']}", "--ignore-not-found")
    noted = kubectl.objects(deadline, "get", *own, "configmap", objects.name_of(_CURSOR))
    after = next((item["data"].get(key_name, "") for item in noted), "")
    due = [name for name in _secret_names(kubectl, deadline) if name > after]
    for start in range(0, len(due), _BATCH):
        if start:
            kubectl.apply(deadline, [{**_CURSOR, "data": {key_name: due[start - 1]}}])
            if not deadline.remaining:
                raise TimedOut(
                    f"Waited {deadline.seconds:g} s to rewrite the Secrets, and {len(due) - start} "
                    "are left. The next run goes on with those."
                )
        _patch_secrets(kubectl, deadline, due[start : start + _BATCH], {})
    kubectl.delete(deadline, _CURSOR)
    return len(due)


def objections(kubectl: Kubectl, deadline: Deadline) -> Iterator[Objection]:
    """What a rewrite of the Secrets would meet."""
    names = _secret_names(kubectl, deadline)
    for start in range(0, len(names), _BATCH):
        if not deadline.remaining:
            text = f"Could not tell in time whether {len(names) - start} Secrets can be rewritten."
            yield Objection(text=text, is_certain=False)
            return
        batch = _stubs(names[start : start + _BATCH])
        complaint = admission.answer(kubectl, deadline, *_patching({}), stdin=batch)
        for line in complaint.splitlines():
            if "(NotFound)" not in line:
                yield Objection(text=line, is_certain=admission.is_certain(line))


def replace_pods(kubectl: Kubectl, deadline: Deadline, node: str) -> list[str]:
    """Delete the Pods that a drain leaves, and wait for the DaemonSets' next ones."""

    def here() -> list[Object]:
        return _everywhere(kubectl, deadline, "pods", f"spec.nodeName={node}")

    old = [pod for pod in here() if _daemon_set(pod) or STAYS_ON_LAST_NODE in objects.labels(pod)]
    old_ids = set(map(objects.uid, old))
    awaited = {_daemon_set(pod) for pod in old if objects.is_ready(pod)} - {None}

    def attempt() -> None:
        found = here()
        late = [
            pod
            for pod in found
            if objects.uid(pod) in old_ids
            or (_daemon_set(pod) in awaited and not objects.is_ready(pod))
        ]
        missing = awaited - set(map(_daemon_set, found))
        if late or missing:
            raise pods.Unready(late, *(f"DaemonSet {name} has no Pod there." for name in missing))

    for pod in old:
        kubectl.delete(deadline, pod)
    pods.wait(kubectl, deadline, f"new Pods on {node}", attempt)
    return list(map(objects.title, old))


def _daemon_set(pod: Object) -> str | None:
    owner = objects.controller(pod)
    is_daemon = owner.get("kind") == "DaemonSet"
    return f"{objects.namespace_of(pod)}/{owner['name']}" if is_daemon else None


def _token(secret: Object) -> str:
    return base64.b64decode(secret.get("data", {}).get("token", "")).decode(errors="replace")


def _everywhere(kubectl: Kubectl, deadline: Deadline, kind: str, fields: str) -> list[Object]:
    return kubectl.objects(deadline, "get", kind, "--all-namespaces", f"--field-selector={fields}")


def _secret_names(kubectl: Kubectl, deadline: Deadline) -> list[str]:
    """Each as NAMESPACE/NAME. For kubectl's table, the API sends no Secret's data."""
    rows = kubectl.run(deadline, "get", "secrets", "--all-namespaces", "--no-headers")
    return sorted("/".join(row.split()[:2]) for row in rows.splitlines() if row)


def _stubs(names: Iterable[str]) -> str:
    metadata = (dict(zip(("namespace", "name"), name.split("/"), strict=True)) for name in names)
    return "\n".join(
        json.dumps({"apiVersion": "v1", "kind": "Secret", "metadata": it}) for it in metadata
    )


def _patching(patch: Object) -> tuple[str, ...]:
    return "patch", "--filename=-", "--type=merge", f"--patch={json.dumps(patch)}"


def _patch_secrets(
    kubectl: Kubectl, deadline: Deadline, names: Sequence[str], patch: Object
) -> None:
    try:
        kubectl.run(deadline, *_patching(patch), stdin=_stubs(names))
    except KubectlFailed as error:
        # kubectl has gone on past those that were deleted meanwhile.
        if not all("(NotFound)" in line for line in error.output.splitlines()):
            raise
