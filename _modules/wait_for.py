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

    For the arguments, see ``sys.state_doc wait_for.http``.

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

    For the arguments, see ``sys.state_doc wait_for.port``.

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
    """Wait until the systemd unit ``name`` is active and stays so.

    For the arguments, see ``sys.state_doc wait_for.service``.

    CLI Example:

    .. code-block:: bash

        salt '*' wait_for.service containerd
    """
    return _run(waits.service, **locals())


def _run(wait: Callable[..., str], name: str, **arguments: object) -> str:
    with errors.raised_as(CommandExecutionError):
        return wait(name, **arguments)
