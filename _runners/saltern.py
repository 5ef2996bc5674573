"""Ask about a cluster that Saltern runs."""

from typing import Any

import saltern_loader

saltern_loader.use_library_beside(__file__, master=True)

import saltern_master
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
