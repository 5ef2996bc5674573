"""Serve each minion its own part of Saltern's record, as `saltern_node:`.

.. code-block:: yaml

    ext_pillar:
      - saltern_node: {}
"""

import logging
from pathlib import Path
from typing import Any

import salt.cache

import saltern_library

saltern_library.use_beside(__file__)

from saltern.node.host import secrets
from saltern.record import pillar as node_pillar
from saltern.record import store

__opts__: dict[str, Any]

log = logging.getLogger(__name__)


def ext_pillar(minion_id: str, pillar: dict[str, Any], *_: object) -> dict[str, Any]:
    """Salt has authenticated `minion_id`. Nothing else about the minion is consulted."""

    def encrypt(secret: bytes) -> str:
        return secrets.encrypt(_accepted_key(minion_id), secret)

    try:
        node = node_pillar.for_minion(store.root(__opts__), minion_id)
        return {"saltern_node": node_pillar.encrypted(node, encrypt)} if node else {}
    except Exception as error:  # noqa: BLE001
        # A pillar error would stop every state on that minion, not only Saltern's.
        log.error("No saltern_node pillar for %s: %s", minion_id, error)
        return {}


def _accepted_key(minion: str) -> str:
    if "keys.cache_driver" not in __opts__:  # before Salt 3008
        return Path(__opts__["pki_dir"], "minions", minion).read_text()
    keys = salt.cache.Cache(__opts__, driver=__opts__["keys.cache_driver"])
    return str(keys.fetch("keys", minion)["pub"])
