"""Wait for a URL, a TCP port or a systemd unit, and say what was last seen if it never comes.

A wait changes nothing. In test mode it checks its arguments and returns at once.
"""

from collections.abc import Callable
from typing import Any

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import states
from saltern.common.errors import SalternError
from saltern.node import waits

__opts__: dict[str, Any]


def http(
    name: str,
    status: int | list[int] = 200,
    match: str | None = None,
    json: dict[str, Any] | None = None,
    header_dict: dict[str, str] | None = None,
    ca_bundle: str | None = None,
    cert: str | None = None,
    key: str | None = None,
    verify_ssl: bool = True,
    connect_to: str | None = None,
    follow_redirects: bool = False,
    unit: str | None = None,
    timeout: float = waits.TIMEOUT,
    interval: float = waits.INTERVAL,
    successes: int = 1,
) -> states.Result:
    """Wait until a GET of the URL ``name`` gets the expected answer.

    - ``status``: the expected code, or a list of codes.
    - ``match``: literal text that the body must contain.
    - ``json``: a mapping that the body must contain, at any depth.
    - ``header_dict``: headers to send. Put credentials here, since Salt logs the URL.
    - ``ca_bundle``, ``cert``, ``key``: paths of the CAs, and of a client certificate and its key.
    - ``verify_ssl``: whether to verify the server's certificate.
    - ``connect_to``: another ``host`` or ``host:port`` to connect to. The Host header, SNI and
      the verified name still come from the URL.
    - ``follow_redirects``: whether to follow them. Another origin gets no credentials.

    With ``unit``, a failure shows that systemd unit's journal, and a crash loop ends the wait
    early. ``timeout`` is the seconds for the whole wait, and ``interval`` the seconds between
    tries. ``successes`` is how many good tries are needed in a row.

    .. code-block:: yaml

        The API is ready:
          wait_for.http:
            - name: https://api.example.com:6443/readyz
            - connect_to: 127.0.0.1
            - ca_bundle: /etc/kubernetes/pki/ca.crt
            - unit: kube-apiserver
    """
    return _run(waits.http, **locals())


def port(
    name: str,
    unit: str | None = None,
    timeout: float = waits.TIMEOUT,
    interval: float = waits.INTERVAL,
    successes: int = 1,
) -> states.Result:
    """Wait until ``name``, a ``host:port``, accepts a TCP connection.

    With ``unit``, a failure shows that systemd unit's journal, and a crash loop ends the wait
    early. ``timeout`` is the seconds for the whole wait, and ``interval`` the seconds between
    tries. ``successes`` is how many good tries are needed in a row.

    .. code-block:: yaml

        PostgreSQL listens:
          wait_for.port:
            - name: "[::1]:5432"
            - timeout: 30
    """
    return _run(waits.port, **locals())


def service(
    name: str,
    timeout: float = waits.TIMEOUT,
    interval: float = waits.SERVICE_INTERVAL,
    successes: int = waits.SERVICE_SUCCESSES,
) -> states.Result:
    """Wait until the systemd unit ``name`` is active, and stays active.

    It must pass ``successes`` checks in a row without a restart, which by default takes three
    seconds. A failure shows its state, restarts and journal. ``timeout`` is the seconds for the
    whole wait, and ``interval`` the seconds between tries.

    .. code-block:: yaml

        containerd stays up:
          wait_for.service:
            - name: containerd
    """
    return _run(waits.service, **locals())


def _run(wait: Callable[..., str], name: str, **arguments: object) -> states.Result:
    shown = waits.redact_url(name) if wait is waits.http else name
    try:
        summary = wait(name, dry_run=bool(__opts__["test"]), **arguments)
    except SalternError as error:
        return states.failed(shown, str(error))
    return states.pending(shown, summary) if __opts__["test"] else states.succeeded(shown, summary)
