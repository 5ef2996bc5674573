"""The ``wait_for`` states for the command line, with the same arguments.

Each function returns one sentence, or fails with what it last saw and a non-zero exit code.
"""

from collections.abc import Callable
from typing import Any

from salt.exceptions import CommandExecutionError

import saltern_library

saltern_library.use_beside(__file__)

from saltern.common import errors
from saltern.node import waits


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
) -> str:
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

    CLI Example:

    .. code-block:: bash

        salt '*' wait_for.http http://127.0.0.1:2381/health json='{health: "true"}' timeout=30
    """
    return _run(waits.http, **locals())


def port(
    name: str,
    unit: str | None = None,
    timeout: float = waits.TIMEOUT,
    interval: float = waits.INTERVAL,
    successes: int = 1,
) -> str:
    """Wait until ``name``, a ``host:port``, accepts a TCP connection.

    With ``unit``, a failure shows that systemd unit's journal, and a crash loop ends the wait
    early. ``timeout`` is the seconds for the whole wait, and ``interval`` the seconds between
    tries. ``successes`` is how many good tries are needed in a row.

    CLI Example:

    .. code-block:: bash

        salt '*' wait_for.port 127.0.0.1:5432 timeout=30
    """
    return _run(waits.port, **locals())


def service(
    name: str,
    timeout: float = waits.TIMEOUT,
    interval: float = waits.SERVICE_INTERVAL,
    successes: int = waits.SERVICE_SUCCESSES,
) -> str:
    """Wait until the systemd unit ``name`` is active, and stays active.

    It must pass ``successes`` checks in a row without a restart, which by default takes three
    seconds. A failure shows its state, restarts and journal. ``timeout`` is the seconds for the
    whole wait, and ``interval`` the seconds between tries.

    CLI Example:

    .. code-block:: bash

        salt '*' wait_for.service containerd
    """
    return _run(waits.service, **locals())


def _run(wait: Callable[..., str], name: str, **arguments: object) -> str:
    with errors.raised_as(CommandExecutionError):
        return wait(name, **arguments)
