"""Salt's client and pillar compiler, as the flows on the master need them."""

import json
import logging
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import salt.client
import salt.config
import salt.exceptions
import salt.key
import salt.loader
import salt.pillar
import salt.utils.args
import salt.utils.jid
import salt.utils.minions
import salt.utils.user

from saltern import config, interrupts
from saltern.errors import InvalidInput, Refused, SalternError
from saltern.model import Cluster
from saltern.observe.fleet import Call, Reply
from saltern.observe.master import Master
from saltern.record import store

_EVENT_WAIT = 0.2
_PROBES_BEFORE_SILENCE = 3


class SaltFleet:
    """Salt's own timeout stretches while a job runs, and its batches pass over a silent minion.

    Here a minion is silent once it has shown no sign of the job for `silence` seconds, and the
    wait ends at `timeout` whatever it shows.
    """

    def __init__(self, conf_file: str, silence: float) -> None:
        self._conf_file = conf_file
        self._silence = silence
        self._opts = salt.config.client_config(conf_file)

    def call(self, calls: Mapping[str, Call], timeout: float) -> dict[str, Reply]:
        interrupts.check()
        if not calls:
            return {}
        matcher = salt.utils.minions.CkMinions(self._opts)
        accepted = set(matcher.check_minions(list(calls), "list")["minions"])
        groups = defaultdict(list)
        for minion, call in calls.items():
            if minion in accepted:
                groups[json.dumps([call.function, call.arguments])].append(minion)
        replies = {
            minion: Reply(silence="it has no accepted Salt key")
            for minion in calls.keys() - accepted
        }
        try:
            with salt.client.LocalClient(mopts=self._opts, auto_reconnect=True) as client:
                watch = _Watch(client, self._silence)
                for minions in groups.values():
                    watch.publish(minions, calls[minions[0]])
                return replies | watch.collect(timeout)
        except salt.exceptions.SaltException as error:
            raise SalternError(f"The Salt master did not take the job: {error}") from error

    def delete_key(self, minion: str) -> None:
        with salt.key.get_key(salt.config.master_config(self._conf_file)) as keys:
            # Not `match`, which is a pattern.
            held = {status: [minion] for status, ids in keys.list_keys().items() if minion in ids}
            if held:
                keys.delete_key(match_dict=held)


class _Watch:
    def __init__(self, client: Any, silence: float) -> None:
        self._client = client
        self._silence = silence
        self._sent = time.time()
        self._pending: dict[str, str] = {}  # each minion's job
        self._heard: dict[str, float] = {}
        self._probes: set[str] = set()

    def publish(self, minions: Sequence[str], call: Call) -> None:
        jid = self._send(minions, call)
        self._pending |= dict.fromkeys(minions, jid)
        self._heard |= dict.fromkeys(minions, time.monotonic())

    def collect(self, timeout: float) -> dict[str, Reply]:
        replies: dict[str, Reply] = {}
        start = probed = time.monotonic()
        while self._pending:
            interrupts.check()
            event = self._client.event.get_event(_EVENT_WAIT, "salt/job/", auto_reconnect=True)
            if event and "return" in event:
                replies |= self._take(event)
            now = time.monotonic()
            if now - start > timeout:
                replies |= self._give_up(list(self._pending), f"still busy after {timeout:g} s")
            elif not event and now - probed > self._silence / _PROBES_BEFORE_SILENCE:
                self._probe()
                probed = now
            elif not event:  # only when no sign of life is waiting to be read
                quiet = [
                    minion for minion in self._pending if now - self._heard[minion] > self._silence
                ]
                replies |= self._give_up(quiet, f"its minion was silent for {self._silence:g} s")
        return replies

    def _take(self, event: Mapping[str, Any]) -> dict[str, Reply]:
        minion = event["id"]
        if event["jid"] in self._probes and event["return"]:
            self._heard[minion] = time.monotonic()
        if self._pending.get(minion) != event["jid"]:
            return {}
        del self._pending[minion]
        ok = not event.get("retcode") and event.get("success", True)
        return {minion: Reply(event["return"], ok, sent=self._sent, received=time.time())}

    def _probe(self) -> None:
        by_job = defaultdict(list)
        for minion, jid in self._pending.items():
            by_job[jid].append(minion)
        for jid, minions in by_job.items():
            self._probes.add(self._send(minions, Call("saltutil.find_job", {"jid": jid})))

    def _give_up(self, minions: Sequence[str], why: str) -> dict[str, Reply]:
        for minion in minions:
            del self._pending[minion]
        return dict.fromkeys(minions, Reply(silence=why))

    def _send(self, minions: Sequence[str], call: Call) -> str:
        job = self._client.run_job(
            list(minions),
            call.function,
            kwarg=dict(call.arguments),
            tgt_type="list",
            listen=True,
            **({"nocache": True} if call.bulky else {}),
        )
        if not job:
            raise SalternError(f"The Salt master did not publish {call.function}.")
        return str(job["jid"])


def master(opts: Mapping[str, Any], silence: float, saltenv: str, jid: str | None = None) -> Master:
    return Master(
        fleet=SaltFleet(opts["conf_file"], silence),
        records=store.root(opts),
        locks=Path(opts["cachedir"], "saltern"),
        saltenv=saltenv,
        user=salt.utils.user.get_specific_user(),
        jid=jid or salt.utils.jid.gen_jid(opts),
        say=_say,
    )


def _say(text: str) -> None:
    # Standard output is Salt's, and has to stay parseable under --out=json.
    print(text, end="", file=sys.stderr, flush=True)


def show_once(comment: str) -> None:
    """Salt logs a failed state's comment as an error, to the terminal that then prints it again."""

    def demote(record: logging.LogRecord) -> bool:
        if record.msg == comment:
            record.levelno, record.levelname = logging.INFO, "INFO"
        return True

    logging.getLogger("salt.state").addFilter(demote)


def command_line_pillar(opts: Mapping[str, Any]) -> Mapping[str, Any]:
    """`__pillar__` has the stored pillar mixed in, where a forgotten `target` could be lying."""
    _, keywords = salt.utils.args.parse_input(opts.get("arg") or [], condition=False)
    return dict(keywords.get("pillar") or {})


def cluster(
    opts: Mapping[str, Any], grains: Mapping[str, Any], pillar: Mapping[str, Any]
) -> Cluster:
    _require_one_environment(opts, grains)
    if "saltern" not in pillar:
        raise Refused(
            "the master's pillar has no `saltern` key.",
            f"In the pillar's top file, give the cluster's file to '{opts['id']}'.",
        )
    try:
        return config.load(pillar["saltern"])
    except InvalidInput as error:
        raise Refused("\n  ".join(["the pillar is not valid:", *error.problems])) from None


def compile_cluster(opts: Mapping[str, Any], pillarenv: str | None) -> Cluster:
    """For a runner, which unlike an orchestration is handed no pillar."""
    opts = {**opts, "pillarenv": pillarenv or opts.get("pillarenv")}
    grains = salt.loader.grains(opts)
    return cluster(opts, grains, _compile(opts, grains, opts["pillarenv"]))


def _compile(
    opts: Mapping[str, Any], grains: Mapping[str, Any], pillarenv: str | None
) -> Mapping[str, Any]:
    blank = {**opts, "pillar": {}}  # Salt would start from the pillar that is already there
    compiler = salt.pillar.Pillar(blank, grains, opts["id"], None, pillarenv=pillarenv)
    return dict(compiler.compile_pillar())


def _require_one_environment(opts: Mapping[str, Any], grains: Mapping[str, Any]) -> None:
    """With no `pillarenv`, Salt merges every environment, and so two clusters into one."""
    if opts.get("pillarenv"):
        return
    environments = salt.pillar.Pillar(dict(opts), grains, opts["id"], None).avail
    if len(environments) < 2:
        return
    defining = [name for name in sorted(environments) if "saltern" in _compile(opts, grains, name)]
    if len(defining) > 1:
        raise Refused(
            f"the pillar environments {', '.join(defining)} each define a cluster.",
            f"Say which one, as in pillarenv={defining[0]}.",
        )
