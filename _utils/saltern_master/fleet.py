"""Send jobs to minions, with true deadlines."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import salt.client
import salt.config
import salt.exceptions
import salt.key
import salt.utils.minions

from saltern.common import interrupts
from saltern.common.errors import SalternError
from saltern.observe.fleet import Call, Reply
from saltern_master import keys, pillar_cache
from saltern_master.watch import JobWatch


class SaltFleet:
    """Salt's own timeout stretches while a job runs, and its batches pass over a silent minion."""

    def __init__(self, conf_file: str, silence: float) -> None:
        self._conf_file = conf_file
        self._silence = silence
        self._opts = salt.config.client_config(conf_file)
        self._answering: dict[str, bool] = {}  # whether each minion has answered its last job

    def call(self, calls: Mapping[str, Call], timeout: float) -> dict[str, Reply]:
        interrupts.check()
        if not calls:
            return {}
        matcher = salt.utils.minions.CkMinions(self._opts)
        accepted = set(matcher.check_minions(list(calls), "list")["minions"])
        calls = {
            minion: self._encrypted(minion, call) if call.secret and minion in accepted else call
            for minion, call in calls.items()
        }
        groups = defaultdict(list)
        for minion, call in calls.items():
            if minion in accepted:
                groups[json.dumps([call.function, call.arguments])].append(minion)
        replies = {
            minion: Reply(silence="it has no accepted Salt key")
            for minion in calls.keys() - accepted
        }
        reading = {minion for minion in accepted if calls[minion].fresh_pillar}
        pillar_cache.flush(self._opts, reading)
        try:
            with salt.client.LocalClient(mopts=self._opts, auto_reconnect=True) as client:
                watch = JobWatch(client, self._silence, set(filter(self._answering.get, calls)))
                for minions in groups.values():
                    watch.publish(minions, calls[minions[0]])
                replies |= watch.collect(timeout)
        except salt.exceptions.SaltException as error:
            raise SalternError(f"The Salt master did not take the job: {error}") from error
        finally:
            # The step is over, for a job that arrives late and for `pillar.items` alike.
            pillar_cache.flush(self._opts, reading)
        self._answering |= {minion: not reply.silence for minion, reply in replies.items()}
        return replies

    def _encrypted(self, minion: str, call: Call) -> Call:
        encrypted = keys.encrypt(self._opts, minion, call.secret)
        return replace(call, arguments={**call.arguments, "encrypted": encrypted})

    def delete_key(self, minion: str) -> None:
        with salt.key.get_key(salt.config.master_config(self._conf_file)) as store:
            # Not `match`, which is a pattern.
            held = {status: [minion] for status, ids in store.list_keys().items() if minion in ids}
            if held:
                store.delete_key(match_dict=held)
