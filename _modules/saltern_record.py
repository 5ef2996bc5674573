"""Keep a sealed copy of the cluster's record on this node, which cannot read it."""

import base64
from typing import Any

import salt.pillar
from salt.exceptions import CommandExecutionError

import saltern_library

saltern_library.use_beside(__file__)

from saltern import errors
from saltern.backup import chunks
from saltern.host import record_copy

__grains__: dict[str, Any]
__opts__: dict[str, Any]


def keep() -> bool:
    """Store the copy that a flow has put in this minion's pillar.

    CLI Example:

    .. code-block:: bash

        salt m1 saltern_record.keep
    """
    # `pillar.items` would mask it on Salt 3008.
    pillar = salt.pillar.get_pillar(
        __opts__, dict(__grains__), __opts__["id"], pillarenv=__opts__["pillarenv"]
    ).compile_pillar()
    with errors.raised_as(CommandExecutionError):
        record_copy.keep(base64.b64decode(pillar.get("saltern_node", {}).get("record", "")))
    return True


def read(offset: int = 0) -> str:
    """Return as much of the sealed copy from ``offset`` on as fits in an event, in base64.

    CLI Example:

    .. code-block:: bash

        salt m1 saltern_record.read
    """
    return base64.b64encode(record_copy.read()[1][offset : offset + chunks.FOR_EVENTS]).decode()
