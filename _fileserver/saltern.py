"""Serve Saltern's states, and the code that nodes run, in every environment.

A highstate deletes the modules that its own environments lack, so Saltern's have to be in each.

.. code-block:: yaml

    fileserver_backend:
      - roots
      - saltern
"""

import hashlib
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

import salt.utils.gzip_util

import saltern_library

saltern_library.use_beside(__file__, master=True)

from saltern_master import files

__opts__: dict[str, Any]


def envs() -> list[str]:
    return ["base"]


def file_list(load: Mapping[str, Any]) -> list[str]:
    return list(files.served(load["saltenv"]))


def dir_list(load: Mapping[str, Any]) -> list[str]:
    parents = {parent for name in file_list(load) for parent in PurePosixPath(name).parents[:-1]}
    return sorted(map(str, parents))


def find_file(path: str, saltenv: str = "base", **_: object) -> dict[str, str]:
    found = path if path in files.served(saltenv) else ""
    return {"path": found, "rel": found}


def file_hash(load: Mapping[str, Any], fnd: Mapping[str, str]) -> dict[str, str]:
    kind = __opts__["hash_type"]
    return {"hash_type": kind, "hsum": hashlib.new(kind, files.read(fnd["rel"])).hexdigest()}


def serve_file(load: Mapping[str, Any], fnd: Mapping[str, str]) -> dict[str, Any]:
    data = files.read(fnd["rel"])[load["loc"] :][: __opts__["file_buffer_size"]]
    if data and (level := load.get("gzip")):
        return {
            "dest": fnd["rel"],
            "data": salt.utils.gzip_util.compress(data, level),
            "gzip": level,
        }
    return {"dest": fnd["rel"], "data": data}
