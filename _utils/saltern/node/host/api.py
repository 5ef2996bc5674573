"""Reading the API as one of this host's daemons. Workers have no kubectl."""

import json
from pathlib import Path

import requests

from saltern.common import paths
from saltern.common.deadline import within
from saltern.common.errors import NotYet, TimedOut
from saltern.node.kube.kubectl import Object

_REQUEST_TIMEOUT = 5.0


def server_of(component: str) -> str:
    kubeconfig = json.loads(Path(paths.kubeconfig(component)).read_bytes())
    return str(kubeconfig["clusters"][0]["cluster"]["server"])


def get(component: str, server: str, path: str) -> tuple[int, Object]:
    """The status and the body. Raises `NotYet` if there is no answer."""

    def request() -> tuple[int, Object]:
        with requests.Session() as session:
            session.trust_env = False
            response = session.get(
                server + path,
                verify=paths.certificate(component, "ca"),
                cert=(paths.certificate(component, "client"), paths.key(component, "client")),
                timeout=_REQUEST_TIMEOUT,
            )
            return response.status_code, response.json()

    try:
        return within(_REQUEST_TIMEOUT, request)
    except (requests.RequestException, TimedOut) as error:
        raise NotYet(f"{server}: {error}") from error
