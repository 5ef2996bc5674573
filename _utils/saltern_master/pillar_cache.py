"""With `pillar_cache`, the master would serve a node the step before the one that is running."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import salt.cache


def flush(opts: Mapping[str, Any], minions: Collection[str]) -> None:
    """Flush every environment, since only a minion knows which one it uses."""
    if not (opts.get("pillar_cache") and minions):
        return
    if "pillar.cache_driver" not in opts:  # before Salt 3008
        for minion in minions:
            Path(opts["cachedir"], "pillar_cache", minion).unlink(missing_ok=True)
        return
    cache = salt.cache.factory(opts, driver=opts["pillar.cache_driver"])
    for key in cache.list("pillar"):
        if key in minions or key.rpartition(":")[0] in minions:
            cache.flush("pillar", key)
