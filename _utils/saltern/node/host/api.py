"""Reading the API as one of this host's daemons. Workers have no kubectl."""

import json
from pathlib import Path
from typing import Any

from saltern.common import https, paths
from saltern.common.deadline import within
from saltern.common.errors import NotYet, TimedOut
from saltern.node.kube.kubectl import Object

_TIMEOUT = 5.0


def server_of(component: str) -> str:
    kubeconfig = json.loads(Path(paths.kubeconfig(component)).read_bytes())
    return str(kubeconfig["clusters"][0]["cluster"]["server"])


def get(component: str, server: str, path: str) -> tuple[int, Object]:
    """The status and the body. Raises `NotYet` if there is no answer."""
    own = paths.certificate(component, "client"), paths.key(component, "client")
    return request(
        "GET", server + path, _TIMEOUT, verify=paths.certificate(component, "ca"), cert=own
    )


def request(method: str, url: str, timeout: float, **options: Any) -> tuple[int, Object]:
    def exchange() -> tuple[int, Object]:
        with https.session() as session:
            response = session.request(method, url, timeout=timeout, **options)
            return response.status_code, response.json()

    try:
        return within(timeout, exchange)
    except (OSError, TimedOut) as error:
        raise NotYet(f"{url}: {error}") from error
