"""Encrypt a secret for one minion, to the key that the master has accepted for it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import salt.cache

from saltern.node.host import secrets


def encrypt(opts: Mapping[str, Any], minion: str, secret: bytes) -> str:
    if "keys.cache_driver" in opts:
        key = salt.cache.Cache(opts, driver=opts["keys.cache_driver"]).fetch("keys", minion)["pub"]
    else:  # before Salt 3008
        key = Path(opts["pki_dir"], "minions", minion).read_text()
    return secrets.encrypt(key, secret)
