"""An external pillar that gives this master's flows the stand-in hosts of `tests/support/fleet.py`.

A real minion on loopback would apply a node's states to this machine. The master, and every route
by which a flow is called, are real.
"""

import json
import pickle
import sys
from pathlib import Path


class Hosts:
    def __init__(self, directory):
        self._log = directory / "played.jsonl"
        self._fleet = pickle.loads((directory / "fleet.pickle").read_bytes())

    def call(self, calls, timeout):
        replies = self._fleet.call(calls, timeout)
        with self._log.open("a") as log:
            log.writelines(f"{json.dumps(entry)}\n" for entry in self._fleet.log)
        self._fleet.log.clear()
        return replies


def ext_pillar(minion_id, pillar, directory, checkout):
    """Every flow compiles the master's pillar before it makes its fleet."""
    if connection := sys.modules.get("saltern_master.connection"):
        sys.path.append(checkout)
        connection.SaltFleet = lambda *_: Hosts(Path(directory))
    return {}
