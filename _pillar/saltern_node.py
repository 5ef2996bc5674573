"""Serve each minion its own part of Saltern's record, as `saltern_node:`.

.. code-block:: yaml

    ext_pillar:
      - saltern_node: {}
"""

import logging
from functools import partial
from typing import Any

import saltern_library

saltern_library.use_beside(__file__, master=True)

from saltern.record import pillar as node_pillar
from saltern.record import store
from saltern_master import keys

__opts__: dict[str, Any]

log = logging.getLogger(__name__)


def ext_pillar(minion_id: str, pillar: dict[str, Any], *_: object) -> dict[str, Any]:
    """Salt has authenticated `minion_id`. Nothing else about the minion is consulted."""
    encrypt = partial(keys.encrypt, __opts__, minion_id)
    try:
        node = node_pillar.for_minion(store.root(__opts__), minion_id)
        return {"saltern_node": node_pillar.encrypted(node, encrypt)} if node else {}
    except Exception as error:  # noqa: BLE001
        # A pillar error would stop every state on that minion, not only Saltern's.
        log.error("No saltern_node pillar for %s: %s", minion_id, error)
        return {}
