"""What an adoption does to kubeadm's files and objects. Test mode changes and checks nothing."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import states
from saltern.common.deadline import Deadline
from saltern.node.host import takeover
from saltern.node.kube import access, kubeadm, nodes

__opts__: dict[str, Any]


@states.explained
def set_aside(
    name: str, unit: str | None, files: Sequence[str], ports: Sequence[int], timeout: float = 60
) -> states.Result:
    """Keep what the component ``name`` displaces, and stop the static Pod that has its ``ports``.

    .. code-block:: yaml

        scheduler:
          saltern_kubeadm.set_aside:
            - files: [/etc/systemd/system/kube-scheduler.service]
            - unit: kube-scheduler
            - ports: [10259]
    """
    if __opts__["test"]:
        return states.pending(name, "Would be set aside.")
    takeover.set_aside(name, unit, files, ports, timeout)
    return states.succeeded(name, "Set aside.")


@states.explained
def put_back(
    name: str, unit: str | None, ports: Sequence[int], timeout: float = 60
) -> states.Result:
    """Take the component ``name`` away, and start again what it had displaced.

    .. code-block:: yaml

        scheduler:
          saltern_kubeadm.put_back:
            - unit: kube-scheduler
            - ports: [10259]
    """
    if __opts__["test"]:
        return states.pending(name, "Would be put back.")
    takeover.put_back(name, unit, ports, timeout)
    return states.succeeded(name, "Put back.")


@states.explained
def proxy_pods(
    name: str, node_names: Sequence[str], wanted: bool, timeout: float = 60
) -> states.Result:
    """Take kube-proxy's DaemonSet off these Nodes, or if it is ``wanted`` let it return.

    .. code-block:: yaml

        w1 has no kube-proxy Pod:
          saltern_kubeadm.proxy_pods:
            - node_names: [w1]
            - wanted: false
    """
    if __opts__["test"]:
        return states.pending(name, "The DaemonSet would be changed.")
    (kubeadm.return_proxy if wanted else kubeadm.withdraw_proxy)(Deadline(timeout), node_names)
    return states.succeeded(name, "The DaemonSet runs there." if wanted else "Its Pods are gone.")


@states.explained
def admins_bound(name: str, admins: Sequence[str], timeout: float = 60) -> states.Result:
    """Make exactly the users ``admins`` the nodes' cluster admins, by means of ``admin.conf``.

    .. code-block:: yaml

        Saltern's kubectl has its rights:
          saltern_kubeadm.admins_bound:
            - admins: ['saltern:admin:m1']
    """
    if __opts__["test"]:
        return states.pending(name, "The binding would be changed.")
    binding = access.admins_binding(admins)
    if admins:
        kubeadm.kubectl().apply(Deadline(timeout), [binding])
    else:
        kubeadm.kubectl().delete(Deadline(timeout), binding)
    return states.succeeded(name, "They are bound." if admins else "The binding is gone.")


@states.explained
def retired(name: str, timeout: float = 60) -> states.Result:
    """Delete the bootstrap tokens, their role bindings, and a kube-proxy that has been replaced.

    .. code-block:: yaml

        kubeadm can join no node:
          saltern_kubeadm.retired
    """
    if __opts__["test"]:
        return states.pending(name, "Would be deleted.")
    kubeadm.retire(Deadline(timeout))
    return states.succeeded(name, "They are gone.")


@states.explained
def working(name: str, node_names: Sequence[str], timeout: float = 60) -> states.Result:
    """Wait until the API server at ``name`` takes ``admin.conf``, and these Nodes are Ready.

    .. code-block:: yaml

        https://192.0.2.11:6443:
          saltern_kubeadm.working:
            - node_names: [m1, w1]
    """
    if __opts__["test"]:
        return states.pending(name, "Would be checked.")
    kubectl, deadline = replace(kubeadm.kubectl(), server=name), Deadline(timeout)
    kubectl.run(deadline, "get", "--raw=/readyz")
    nodes.wait_ready(kubectl, deadline, node_names)
    return states.succeeded(name, "It is ready, and so are the Nodes.")


def credentials_absent(name: str) -> states.Result:
    """On a host that was adopted, delete kubeadm's keys, its kubeconfigs and what was set aside.

    .. code-block:: yaml

        kubeadm's credentials are gone:
          saltern_kubeadm.credentials_absent
    """
    if not (left := takeover.credentials_left()):
        return states.succeeded(name, "It has none that Saltern has adopted.")
    changes = {"deleted": list(map(str, left))}
    if __opts__["test"]:
        return states.pending(name, "Would be deleted.", changes)
    for path in left:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    return states.succeeded(name, "Deleted.", changes)
