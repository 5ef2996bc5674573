"""Leave out the work that is the same in every flow, for tests that run hundreds of them."""

import functools
import os

from cryptography.hazmat.primitives import serialization

from saltern.common import tree

# Checking an RSA key takes longer than the rest of a preview.
_load_key = functools.lru_cache(serialization.load_pem_private_key)


def skip_repeated_work(monkeypatch):
    monkeypatch.setattr(tree, "code_digest", functools.cache(tree.code_digest))
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(serialization, "load_pem_private_key", _load_key)
