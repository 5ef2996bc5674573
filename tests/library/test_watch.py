"""Telling a slow minion from a dead one, on a simulated clock and event bus."""

import runpy
import time
from datetime import datetime, timezone

import pytest

from saltern.common import tree
from saltern.observe.fleet import Call

JobWatch = runpy.run_path(tree.root() / "_utils/saltern_master/watch.py")["JobWatch"]
SILENCE = 5


class Bus:
    """Salt's client, for minions that answer nothing until their job returns."""

    def __init__(self, returns):
        self.now, self.probes, self.event = 0.0, 0, self
        self._returns = dict(returns)

    def run_job(self, minions, function, **_):
        if function == "saltutil.find_job":
            self.probes += len(minions)
        return {"jid": function}

    def get_event(self, wait, *_, **__):
        for minion, moment in self._returns.items():
            if moment <= self.now:
                del self._returns[minion]
                stamp = datetime.now(timezone.utc).isoformat()
                return {"id": minion, "jid": "test.ping", "return": True, "_stamp": stamp}
        self.now += wait
        return None


@pytest.fixture
def silent(monkeypatch):
    def collect(bus, minions, answering=()):
        monkeypatch.setattr(time, "monotonic", lambda: bus.now)
        watch = JobWatch(bus, SILENCE, answering)
        watch.publish(minions, Call("test.ping"))
        return [minion for minion, reply in watch.collect(120).items() if reply.silence]

    return collect


def test_a_queue_of_a_hundred_is_not_an_outage_and_is_not_lengthened(silent):
    returns = {"first": 1, **{f"w{number}": 25 + number / 20 for number in range(99)}}
    assert silent(bus := Bus(returns), list(returns)) == []
    assert bus.probes == 0


@pytest.mark.parametrize("alive", [2, 100])
def test_a_few_dead_minions_cost_the_same_wait_in_any_fleet(silent, alive):
    bus = Bus({f"w{number}": 1 for number in range(alive)})
    assert silent(bus, [*(f"w{number}" for number in range(alive)), "m1", "m2"]) == ["m1", "m2"]
    assert bus.now < SILENCE + 2


@pytest.mark.parametrize(("returns", "probes"), [({"m1": SILENCE - 1}, 0), ({}, 2)])
def test_a_minion_that_has_just_answered_is_probed_later(silent, returns, probes):
    bus = Bus(returns)
    assert silent(bus, ["m1"], answering=["m1"]) == ([] if returns else ["m1"])
    assert bus.probes == probes
    assert bus.now < 2 * SILENCE
