"""Ask about a cluster that Saltern runs."""

from typing import Any

import saltern_loader

saltern_loader.use_library_beside(__file__, master=True)

import salt.utils.crypt
import salt.utils.network

import saltern_master
from saltern import user_data as new_host
from saltern.errors import SalternError
from saltern.kubeconfig import for_login
from saltern.record import store

__opts__: dict[str, Any]


def kubeconfig(pillarenv: str | None = None) -> str | dict[str, Any]:
    """Print a kubeconfig that logs in through Dex. It holds no secret, so anybody may have it.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.kubeconfig > kubeconfig
    """
    try:
        name = saltern_master.compile_cluster(__opts__, pillarenv).name
        record = store.Store(store.root(__opts__) / name).load()
        if record is None or not record.state.established:
            raise SalternError(f"Cluster {name} has not been bootstrapped.")
        return for_login(record)
    except SalternError as error:
        # A runner sets the exit code only by returning it.
        return {"error": str(error), "retcode": 1}


def user_data(
    node: object = None, part: object = "user-data", pillarenv: str | None = None
) -> str | dict[str, Any]:
    """Print a cloud-config for a new or replacement host. It holds no secret.

    With `part=network`, print the network config that gives the host its static address.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.user_data w3 > user-data
        salt-run saltern.user_data w3 part=network > network-config
    """
    try:
        master = new_host.Master(
            __opts__,
            fingerprint=salt.utils.crypt.pem_finger(new_host.key_file(__opts__)),
            addresses=[*salt.utils.network.ip_addrs(), *salt.utils.network.ip_addrs6()],
        )
        cluster = saltern_master.compile_cluster(__opts__, pillarenv)
        return new_host.render(cluster, node, part, master)
    except SalternError as error:
        return {"error": str(error), "retcode": 1}
