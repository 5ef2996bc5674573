"""Look at a cluster that Saltern runs, and back it up.

Every function takes ``pillarenv``, which says which cluster if the master has several.
"""

import logging
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

import salt.utils.crypt
import salt.utils.network

import saltern_loader

saltern_loader.use_library_beside(__file__, master=True)

import saltern_master
from saltern import commands
from saltern import user_data as new_host
from saltern.backup import snapshot as snapshots
from saltern.errors import InvalidInput, SalternError
from saltern.kubeconfig import for_login
from saltern.model import Cluster
from saltern.record import store
from saltern.status import report, screen
from saltern.wording import listed, size

__context__: dict[str, Any]
__opts__: dict[str, Any]

log = logging.getLogger(__name__)

_STATUS_SILENCE = 5  # seconds; nothing is done to a node that is wrongly taken for silent


def status(pillarenv: str | None = None, saltenv: str = "base", **others: object) -> dict[str, Any]:
    """Show how the cluster is, what is wrong, and what fixes it. Exit with 1 if it is unhealthy.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.status
        salt-run saltern.status --out=json
    """
    try:
        cluster = _cluster(pillarenv, others)
        silence = min(_STATUS_SILENCE, cluster.options["timeouts"]["silence"])
        found = report.gather(saltern_master.master(__opts__, silence, saltenv), cluster)
    except SalternError as error:
        return _result(report.failure(error), str(error), ok=False)
    return _result(found, screen.render(found), ok=found["healthy"])


def snapshot(
    member: str | None = None, pillarenv: str | None = None, saltenv: str = "base", **others: object
) -> dict[str, Any]:
    """Bring a verified snapshot of etcd to the master, in one file with the record.

    With ``member``, take whatever that member holds, even if etcd has no quorum.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.snapshot
        salt-run saltern.snapshot member=m3
    """
    try:
        cluster = _cluster(pillarenv, others)
        master = saltern_master.master(__opts__, cluster.options["timeouts"]["silence"], saltenv)
        taken = snapshots.take(master, cluster, None if member is None else str(member))
    except SalternError as error:
        if __opts__.get("__cli") != "salt-run":  # nobody reads what a scheduled run returns
            log.error("saltern.snapshot failed: %s", error)
        return _failure(error)
    about = taken.manifest
    text = f"Saved and verified {taken.path}: {size(about.size)} from {about.member}."
    return _result({"path": str(taken.path), **asdict(about)}, text, ok=True)


def kubeconfig(pillarenv: str | None = None, **others: object) -> str | dict[str, Any]:
    """Print a kubeconfig that logs in through Dex. It holds no secret, so anybody may have it.

    CLI Example:

    .. code-block:: bash

        salt-run saltern.kubeconfig > kubeconfig
    """
    try:
        name = _cluster(pillarenv, others).name
        record = store.Store(store.root(__opts__) / name).load()
        if record is None or not record.state.established:
            raise SalternError(f"Cluster {name} has not been bootstrapped.")
        return for_login(record)
    except SalternError as error:
        return _failure(error)


def user_data(
    node: object = None, part: object = "user-data", pillarenv: str | None = None, **others: object
) -> str | dict[str, Any]:
    """Print a cloud-config for a new or replacement host. It holds no secret.

    With ``part=network``, print the network config that gives the host its static address.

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
        cluster = _cluster(pillarenv, others)
        return new_host.render(cluster, node, part, master)
    except SalternError as error:
        return _failure(error)


def _cluster(pillarenv: str | None, others: Collection[str]) -> Cluster:
    """Left to Salt, an unknown argument prints the function's help and exits 0."""
    if unknown := [name for name in others if not name.startswith("__")]:
        raise InvalidInput(f"This function takes no argument named {listed(unknown)}.")
    commands.PILLARENV.set(pillarenv)
    return saltern_master.compile_cluster(__opts__, pillarenv)


def _failure(error: SalternError) -> dict[str, Any]:
    return _result({"error": str(error)}, str(error), ok=False)


def _result(data: dict[str, Any], text: str, *, ok: bool) -> dict[str, Any]:
    """The context marks the job as failed. The exit code is taken from the result alone."""
    __context__["retcode"] = retcode = 0 if ok else 1
    shown = {} if __opts__.get("output") else {"outputter": "saltern_text", "text": text}
    return {**data, **shown, "retcode": retcode}
