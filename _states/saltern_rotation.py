"""What a rotation asks of the running cluster. Test mode changes and checks nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import paths, states
from saltern.common.deadline import Deadline, until
from saltern.common.errors import NotYet
from saltern.common.wording import counted, listed
from saltern.node.etcd import local, secrets
from saltern.node.host import encryption_keys, volumes
from saltern.node.host import secrets as pillar_secrets
from saltern.node.kube import rotation
from saltern.node.kube.kubectl import Kubectl

__opts__: dict[str, Any]
__pillar__: dict[str, Any]


@states.explained
def published(
    name: str, key_id: str, signers: Sequence[str] = (), timeout: float = 300
) -> states.Result:
    """Wait until the cluster hands out this node's CAs, and long-lived tokens from ``key_id``."""
    if __opts__["test"]:
        return states.pending(name, "Would be published.")
    deadline = Deadline(timeout)
    bundle = Path(paths.certificate("admin", "ca")).read_text()
    rotation.publish_cas(Kubectl(), deadline, bundle, signers)
    if not (reissued := rotation.reissue_tokens(Kubectl(), deadline, key_id)):
        return states.succeeded(name, "They are published.")
    warning = f"New tokens, which their users must fetch again: {listed(reissued, most=20)}."
    return states.warning(states.succeeded(name, "Published.", {"tokens": reissued}), [warning])


@states.explained
def pods_replaced(name: str, nodes: Sequence[str], timeout: float = 300) -> states.Result:
    """Delete the Pods that a drain has left on these Nodes, and wait for their successors."""
    if __opts__["test"]:
        return states.pending(name, "Would be replaced.")
    deadline = Deadline(timeout)
    deleted = [pod for node in nodes for pod in rotation.replace_pods(Kubectl(), deadline, node)]
    return states.succeeded(name, "Replaced.", {"deleted": deleted} if deleted else {})


@states.every_time
def secrets_rewritten(name: str, key_name: str, timeout: float = 300) -> str:
    """Have the API servers encrypt every Secret with ``key_name``, which they now write with."""
    count = rotation.rewrite_secrets(Kubectl(), Deadline(timeout), key_name)
    return f"Wrote {counted(count, 'Secret')} again."


@states.explained
def secrets_encrypted(name: str, key_name: str, timeout: float = 300) -> states.Result:
    """Fail unless the key ``key_name`` has encrypted every Secret in this host's etcd member."""
    if __opts__["test"]:
        return states.succeeded(name, "Would be checked.")
    if old := secrets.encrypted_otherwise(local.own_member(), key_name, Deadline(timeout)):
        return states.failed(name, f"These Secrets still need an old key: {listed(old, most=20)}.")
    return states.succeeded(name, "No Secret needs another key.")


@states.explained
def no_key_lost(name: str, timeout: float = 300) -> states.Result:
    """Fail if the files in this step's pillar lack a key that a Secret in etcd is stored with.

    ``name`` is the API server's component. Its files are no argument, since they hold the keys.
    """
    component = __pillar__["saltern_node"]["components"][name]
    if __opts__["test"] or component["withheld"]:
        return states.succeeded(name, "No key is written.")
    texts = {
        path: pillar_secrets.decrypt(__opts__["pki_dir"], file["encrypted"]).decode()
        if file["secret"]
        else file["text"]
        for path, file in component["files"].items()
    }
    encryption_keys.require_unneeded(texts, Deadline(timeout))
    return states.succeeded(name, "No Secret needs a key that goes.")


@states.explained
def volumes_current(name: str, key_id: str, ca: str, timeout: float = 300) -> states.Result:
    """Wait until the Pods here have tokens from ``key_id``, and the CA with SHA-256 ``ca``."""

    def attempt() -> None:
        if old := volumes.outdated(Path(paths.KUBELET_DATA), key_id, ca):
            raise NotYet(f"the Pods with the UIDs {listed(old)} have the old ones. Delete them.")

    if __opts__["test"]:
        return states.succeeded(name, "Would be checked.")
    until(Deadline(timeout), "every Pod to have the new CA and token", attempt, interval=2)
    return states.succeeded(name, "No Pod has the old ones.")
