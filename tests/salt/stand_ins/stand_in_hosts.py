"""An external pillar that gives this master's flows the stand-in hosts of `tests/support/fleet.py`.

A real minion on loopback would apply a node's states to this machine. The master, and every route
by which a flow is called, are real.
"""

import json
import pickle
import sys
from pathlib import Path


class Hosts:
    def __init__(self, directory, minions):
        self._log, self._minions = directory / "played.jsonl", minions
        self._fleet = pickle.loads((directory / "fleet.pickle").read_bytes())

    def call(self, calls, timeout):
        real = self._minions.call(calls, timeout) if self._minions else {}
        replies = self._fleet.call(calls, timeout)
        with self._log.open("a") as log:
            log.writelines(f"{json.dumps(entry)}\n" for entry in self._fleet.log)
        self._fleet.log.clear()
        return replies | {minion: reply for minion, reply in real.items() if not reply.ok}


def ext_pillar(minion_id, pillar, directory, checkout, real_minions=False):
    """Every flow compiles the master's pillar before it makes its fleet.

    With `real_minions`, for previews only, each stand-in answers once its real minion has.
    """
    if connection := sys.modules.get("saltern_master.connection"):
        sys.path.append(checkout)
        real = sys.modules["saltern_master.fleet"].SaltFleet
        connection.SaltFleet = lambda *given: Hosts(Path(directory), real_minions and real(*given))
    return {}
