"""What an adoption does to kubeadm's files and objects. Test mode changes and checks nothing."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import states
from saltern.common.deadline import Deadline
from saltern.node.host import takeover
from saltern.node.host.kubeadm import ca_keys_left
from saltern.node.kube import access, kubeadm, nodes

__opts__: dict[str, Any]


@states.every_time
def set_aside(
    name: str, unit: str | None, files: Sequence[str], ports: Sequence[int], timeout: float = 60
) -> str:
    """Keep what the component ``name`` displaces, and stop the static Pod on its ``ports``."""
    takeover.set_aside(name, unit, files, ports, timeout)
    return "Set aside."


@states.every_time
def put_back(name: str, unit: str | None, ports: Sequence[int], timeout: float = 60) -> str:
    """Take the component ``name`` away, and start again what it had displaced."""
    takeover.put_back(name, unit, ports, timeout)
    return "Put back."


@states.every_time
def proxy_pods(name: str, node_names: Sequence[str], wanted: bool, timeout: float = 60) -> str:
    """Take kube-proxy's DaemonSet off these Nodes, or if it is ``wanted`` let it return."""
    (kubeadm.return_proxy if wanted else kubeadm.withdraw_proxy)(Deadline(timeout), node_names)
    return "The DaemonSet runs there." if wanted else "Its Pods are gone."


@states.every_time
def admins_bound(name: str, admins: Sequence[str], timeout: float = 60) -> str:
    """Make exactly the users ``admins`` the nodes' cluster admins, by means of ``admin.conf``."""
    binding = access.admins_binding(admins)
    if admins:
        kubeadm.kubectl().apply(Deadline(timeout), [binding])
    else:
        kubeadm.kubectl().delete(Deadline(timeout), binding)
    return "They are bound." if admins else "The binding is gone."


@states.every_time
def retired(name: str, timeout: float = 60) -> str:
    """Delete the bootstrap tokens, their role bindings, and a kube-proxy that has been replaced."""
    kubeadm.retire(Deadline(timeout))
    return "They are gone."


@states.every_time
def working(name: str, node_names: Sequence[str], timeout: float = 60) -> str:
    """Wait until the API server at ``name`` takes ``admin.conf``, and these Nodes are Ready."""
    kubectl, deadline = replace(kubeadm.kubectl(), server=name), Deadline(timeout)
    kubectl.run(deadline, "get", "--raw=/readyz")
    nodes.wait_ready(kubectl, deadline, node_names)
    return "It is ready, and so are the Nodes."


@states.explained
def ca_keys_absent(name: str) -> states.Result:
    """Delete the keys of kubeadm's CAs, which are in the record."""
    return _deleted(name, [key.resolve() for key in ca_keys_left()], "It has none.")


def credentials_absent(name: str) -> states.Result:
    """On a host that was adopted, delete kubeadm's keys, its kubeconfigs and what was set aside."""
    return _deleted(name, takeover.credentials_left(), "It has none that Saltern has adopted.")


def _deleted(name: str, left: Sequence[Path], if_none: str) -> states.Result:
    if not left:
        return states.succeeded(name, if_none)
    changes = {"deleted": list(map(str, left))}
    if __opts__["test"]:
        return states.pending(name, "Would be deleted.", changes)
    for path in left:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    return states.succeeded(name, "Deleted.", changes)
