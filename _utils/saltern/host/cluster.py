"""How etcd and Kubernetes look from this host, if it holds credentials for them."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from saltern import paths, waits
from saltern.deadline import Deadline
from saltern.errors import SalternError
from saltern.etcd.client import Connection
from saltern.etcd.survey import survey
from saltern.host import facts
from saltern.kube import control_plane, manifests, nodes, objects, rollout
from saltern.kube.kubectl import Kubectl

# Longer than haproxy takes to give up on a frozen API server.
_API_TIMEOUT = 8.0
_DEX_TIMEOUT = 3.0


def connection(endpoints: Sequence[str]) -> Connection:
    client = paths.certificate("etcd", "client"), paths.key("etcd", "client")
    return Connection(endpoints, paths.certificate("etcd", "ca"), *client)


def etcd(endpoints: Sequence[str]) -> dict[str, Any] | None:
    """etcd as this host's own member shows it, or else as `endpoints` do. None if none can tell.

    Its own comes first, because the master's endpoints may be from an old copy of the record.
    """
    for urls in (facts.etcd_urls(), endpoints):
        with contextlib.suppress(SalternError):
            return survey(connection(urls)).to_dict()
    return None


def api(addons: Sequence[str], dex: Mapping[str, str] | None) -> dict[str, Any] | None:
    if not Path(paths.kubeconfig("admin")).exists():
        return None
    try:
        seen = nodes.observe(Kubectl(), _API_TIMEOUT)
    except SalternError:
        return None
    with ThreadPoolExecutor(len(addons) + 3) as pool:
        asked = {
            "dex_problem": pool.submit(_dex_problem, dex),
            "leaders": pool.submit(_if_told, control_plane.leaders),
            "endpoints": pool.submit(_if_told, control_plane.api_endpoints),
        }
        compared = dict(zip(addons, pool.map(_addon, addons), strict=True))
        answers = {key: future.result() for key, future in asked.items()}
    return {"nodes": seen, "addons": compared, **answers}


def _if_told(ask: Callable[[Kubectl, Deadline], object]) -> Any:
    try:
        return ask(Kubectl(), Deadline(_API_TIMEOUT))
    except SalternError:
        return None


def _addon(name: str) -> dict[str, Any]:
    try:
        manifest = manifests.load(paths.manifest(name))
        difference = manifests.compare(Kubectl(), Deadline(_API_TIMEOUT), manifest)
    except SalternError as error:
        return {"unknown": str(error)}
    return {
        "drifted": sorted(title for titles in difference.summary().values() for title in titles),
        "pods": {
            objects.title(item): rollout.ready_of_wanted(item)
            for item in difference.live
            if item["kind"] in rollout.WORKLOADS
        },
    }


def _dex_problem(dex: Mapping[str, str] | None) -> str:
    if dex is None:
        return ""
    try:
        waits.http(
            f"{dex['issuer']}/healthz",
            connect_to=dex["connect_to"],
            ca_bundle=paths.certificate("admin", "ca"),
            timeout=_DEX_TIMEOUT,
        )
    except SalternError as error:
        return str(error)
    return ""
