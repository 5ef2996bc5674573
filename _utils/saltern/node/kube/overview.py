"""How Kubernetes looks from a node that has kubectl."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from saltern.common import paths
from saltern.common.deadline import Deadline
from saltern.common.errors import SalternError
from saltern.node.addons import helm, live, manifest
from saltern.node.host import placed
from saltern.node.kube import admission, control_plane, manifests, nodes, objects, rollout
from saltern.node.kube.kubectl import Kubectl, Object

# Longer than haproxy takes to give up on a frozen API server.
_API_TIMEOUT = 8.0
_SITE_TIMEOUT = 30.0  # for one add-on, which may be megabytes
_DEX_TIMEOUT = 3.0
_AT_ONCE = 4


def observe(
    addons: Sequence[str], site: str, dex: Mapping[str, str] | None, image: str
) -> dict[str, Any] | None:
    """`site` is the one of `addons` that holds the site's own. `image` is the final check's."""
    try:
        seen = nodes.observe(Kubectl(), _API_TIMEOUT)
    except SalternError:
        return None
    addons = [name for name in addons if Path(paths.directory(name)).is_dir()]
    with ThreadPoolExecutor(len(addons) + 5) as pool:
        asked = {
            "dex_problem": pool.submit(_dex_problem, dex),
            "leaders": pool.submit(_if_told, control_plane.leaders),
            "endpoints": pool.submit(_if_told, control_plane.api_endpoints),
            "admission": pool.submit(_if_told, partial(admission.of_checks, image=image)),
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
        drifted, held = compare(name)
    except SalternError as error:
        return {"unknown": str(error)}
    return {
        "drifted": sorted(drifted),
        "pods": {
            objects.title(item): rollout.ready_of_wanted(item)
            for item in held
            if rollout.is_workload(item)
        },
    }


def _own(held: Future[list[Object]], name: str) -> tuple[list[str], list[Object]]:
    wanted = manifests.load(paths.manifest(name))
    difference = manifests.compare(Kubectl(), Deadline(_API_TIMEOUT), wanted, held.result())
    return [title for titles in difference.summary().values() for title in titles], difference.live


def _site(name: str) -> tuple[list[str], list[Object]]:
    files = map(Path, placed.read(Path(paths.directory(name))))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        compared = list(pool.map(_one_of_the_site, filter(Path.exists, files)))
    held = (item for _, found in compared for item in filter(rollout.is_workload, found))
    # Such as a DaemonSet for a pool that has no node yet, a workload may want no Pod.
    wanting = [item for item in held if rollout.ready_of_wanted(item)[1]]
    return [title for titles, _ in compared for title in titles], wanting


def _one_of_the_site(path: Path) -> tuple[list[str], list[Object]]:
    kubectl, deadline = Kubectl(), Deadline(_SITE_TIMEOUT)
    addon = helm.addon_in(path.name, path.read_text(encoding="utf-8"))
    if isinstance(addon, helm.Chart):
        return addon.release(kubectl, deadline).drift(addon.digest)
    return live.drift(kubectl, deadline, manifest.objects(kubectl, deadline, addon))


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
