"""How Kubernetes looks from a node that has kubectl."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from saltern.common import paths
from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from saltern.node.kube import control_plane, manifests, nodes, objects, rollout, site_addons
from saltern.node.kube.kubectl import Kubectl, Object

# Longer than haproxy takes to give up on a frozen API server.
_API_TIMEOUT = 8.0
_DEX_TIMEOUT = 3.0


def observe(
    addons: Sequence[str], site: str, dex: Mapping[str, str] | None
) -> dict[str, Any] | None:
    """`site` is the one of `addons` that holds the site's own manifests."""
    try:
        seen = nodes.observe(Kubectl(), _API_TIMEOUT)
    except SalternError:
        return None
    addons = [name for name in addons if Path(paths.directory(name)).is_dir()]
    with ThreadPoolExecutor(len(addons) + 4) as pool:
        asked = {
            "dex_problem": pool.submit(_dex_problem, dex),
            "leaders": pool.submit(_if_told, control_plane.leaders),
            "endpoints": pool.submit(_if_told, control_plane.api_endpoints),
        }
        own = partial(_own, pool.submit(manifests.applied, Kubectl(), Deadline(_API_TIMEOUT)))
        comparing = {
            name: pool.submit(_addon, name, _site if name == site else own) for name in addons
        }
        compared = {name: future.result() for name, future in comparing.items()}
        answers = {key: future.result() for key, future in asked.items()}
    return {"nodes": seen, "addons": compared, **answers}


def _if_told(ask: Callable[[Kubectl, Deadline], object]) -> Any:
    try:
        return ask(Kubectl(), Deadline(_API_TIMEOUT))
    except SalternError:
        return None


def _addon(name: str, compare: Callable[[str], tuple[list[str], list[Object]]]) -> dict[str, Any]:
    try:
        drifted, live = compare(name)
    except SalternError as error:
        return {"unknown": str(error)}
    return {
        "drifted": sorted(drifted),
        "pods": {
            objects.title(item): rollout.ready_of_wanted(item)
            for item in live
            if item["kind"] in rollout.WORKLOADS
        },
    }


def _own(held: Future[list[Object]], name: str) -> tuple[list[str], list[Object]]:
    manifest = manifests.load(paths.manifest(name))
    difference = manifests.compare(Kubectl(), Deadline(_API_TIMEOUT), manifest, held.result())
    return [title for titles in difference.summary().values() for title in titles], difference.live


def _site(name: str) -> tuple[list[str], list[Object]]:
    drifted, live = list[str](), list[Object]()
    for path in sorted(Path(paths.directory(name)).glob("*.yaml")):
        text = path.read_text(encoding="utf-8")
        titles, found = site_addons.compare(Kubectl(), Deadline(_API_TIMEOUT), text)
        drifted += titles
        # Such as a DaemonSet for a pool that has no node yet, a workload may want no Pod.
        live += [
            item
            for item in found
            if item["kind"] in rollout.WORKLOADS and rollout.ready_of_wanted(item)[1]
        ]
    return drifted, live


def _dex_problem(dex: Mapping[str, str] | None) -> str:
    if dex is None:
        return ""
    from saltern.node import waits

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
