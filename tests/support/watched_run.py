"""Run one flow while the model judges each action, and kill it at a chosen moment."""

import itertools
from dataclasses import dataclass

import pytest

from saltern.common import atomic
from saltern.common.errors import SalternError
from tests.support.cluster_model import Etcd, harm, unreadable_secrets
from tests.support.fleet import StandInFleet


class _Killed(BaseException):
    """No handler in a flow may swallow it."""


@dataclass
class Run:
    ending: str = ""  # exit 0, exit 1, refused, broke off, or where it was killed
    text: str = ""
    harm: str = ""  # the first thing that an action destroyed
    left: tuple | None = None  # the capture of the world that it left behind


class _Log(list):
    """The fleet logs an action just before it plays it, which is when the last one is over."""

    def __init__(self, between_actions):
        super().__init__()
        self._between_actions = between_actions

    def append(self, entry):
        self._between_actions()
        super().append(entry)


class _Watcher:
    def __init__(self, world, kill_at, may_destroy):
        self.run = Run()
        self._world, self._kill_at, self._may_destroy = world, kill_at, may_destroy
        self._etcd = Etcd.of(world.fleet)
        self._unreadable = {*unreadable_secrets(world.fleet)}
        self._moments = itertools.count(1)

    def judge(self):
        before, self._etcd = self._etcd, Etcd.of(self._world.fleet)
        destroyed = () if self._may_destroy else harm(before, self._etcd)
        unreadable = {*unreadable_secrets(self._world.fleet)} - self._unreadable
        found = " and ".join([*destroyed, *(f"left it so that {it}" for it in unreadable)])
        if found and not self.run.harm:
            node, action = self._world.fleet.log[-1]
            self.run.harm = f"{action} on {node} {found}"

    def watched(self, function, describe):
        def wrapper(*arguments, **options):
            self._moment(f"before {describe(*arguments)}")
            try:
                result = function(*arguments, **options)
            finally:
                self.judge()
            self._moment(f"after {describe(*arguments)}")
            return result

        return wrapper

    def _moment(self, label):
        if next(self._moments) == self._kill_at:
            log = self._world.fleet.log
            last = f" (last action: {log[-1][1]} on {log[-1][0]})" if log else ""
            self.run.ending = f"killed {label}{last}"
            # Now, because the flow's `finally` blocks will run, as they would not after SIGKILL.
            self.run.left = self._world.capture()
            raise _Killed


def watched_run(world, flow, given, kill_at=None, may_destroy=False):
    """The moments, from 1, are before and after each fleet call and each write of the record."""
    watcher = _Watcher(world, kill_at, may_destroy)
    run, world.fleet.log = watcher.run, _Log(watcher.judge)
    write = watcher.watched(atomic.write, lambda path, *_: f"writing {_kind_of_file(path)}")
    call = watcher.watched(StandInFleet.call, lambda _, calls, *__: f"a call to {sorted(calls)}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(atomic, "write", write)
        patch.setattr(StandInFleet, "call", call)
        try:
            outcome = world.attempt(flow, **given)
            run.ending, run.text = "exit 0" if outcome.ok else "exit 1", outcome.text
        except _Killed:
            return run
        except SalternError as error:
            run.ending, run.text = "refused", str(error)
        except Exception as error:
            if not run.harm:
                raise
            run.ending, run.text = "broke off", repr(error)  # the harm says more
    run.left = world.capture()
    return run


def _kind_of_file(path):
    return "the history" if path.stem.isdigit() else path.name
