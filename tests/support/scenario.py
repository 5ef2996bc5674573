"""A cluster's history as a list of moves, each of which is checked as it is played.

A move is a method of `Scenario` with its arguments, such as `("power_off", "m3")` or
`("run", "removal", {"target": "m3"})`. `Player.play` takes a list of them, so a sequence that the
property test has found can be kept as an ordinary test.
"""

import contextlib
import copy
import functools
import json
import shutil

from saltern.errors import InvalidInput, SalternError
from tests.support import advice, cluster_model
from tests.support.cluster_model import Etcd
from tests.support.clusters import merged
from tests.support.watched_run import watched_run
from tests.support.world import World, bootstrapped

_SECOND_SPARE = {"nodes": {"s2": {"address": "192.0.2.32", "roles": [], "zone": "b"}}}
_SCENARIOS_KEPT = 200


class BrokenPromise(AssertionError):
    def __init__(self, problem, story, moves):
        lines = (f"  {number}. {line}" for number, line in enumerate(story, start=1))
        super().__init__("\n".join([problem, "", *lines, "", f"Player.play({moves})"]))
        self.problem = problem


class Player:
    """Plays moves from a bootstrapped cluster, and remembers where they led.

    Most sequences begin like an earlier one, above all while one is being shrunk.
    """

    def __init__(self, directory):
        self._directory = directory
        self._reached = functools.lru_cache(_SCENARIOS_KEPT)(self._reach)

    def play(self, moves):
        return self._reached(json.dumps(moves))

    def _reach(self, key):
        moves = json.loads(key)
        return self.play(moves[:-1]).after(moves[-1]) if moves else self._start

    @functools.cached_property
    def _start(self):
        return Scenario(self._directory)


class Scenario:
    """Each move is played on a copy, and replaces the fields that it changes."""

    def __init__(self, directory):
        self._directory = directory
        world = bootstrapped(directory / "start", **_SECOND_SPARE)
        world.snapshot()
        self._captured = world.capture()
        self._overrides = _SECOND_SPARE
        self._moves, self._story = [], []
        self._faultless = self._captured  # the world when nothing was last wrong with it
        self._faults = 0  # since then; too many is safe, since only one asks for more
        self._replacing_themselves = frozenset()
        self._ended = frozenset()  # the member IDs of clusters that were reset
        self.records = [(0, world.on_disk())]  # copies, with the move after which each was taken
        self.roles = _recorded_roles(world)
        self.fleet = world.fleet  # only to look at
        self.stopped = None  # the last command that did not finish
        self.advised = None  # the last command that a refusal printed
        self.printed_edit = {}

    def after(self, move):
        scenario, (name, *arguments) = copy.copy(self), move
        scenario._moves = [*self._moves, tuple(move)]
        scenario._story = [*self._story, " ".join([name.replace("_", " "), *map(str, arguments)])]
        world = scenario._open("world", self._captured)
        world = getattr(scenario, name)(world, *arguments) or world
        scenario._captured, scenario.fleet = world.capture(), world.fleet
        _, files, _ = scenario._captured
        if all(files != kept for _, kept in scenario.records):
            scenario.records = [*scenario.records, (len(scenario._moves), files)]
        return scenario

    # What befalls the hosts

    def power_off(self, world, name):
        world.fleet.power_off(name)
        self._faults += 1

    def power_on(self, world, name):
        world.fleet.power_on(name)

    def silence(self, world, name):
        world.fleet.hosts[name].minion_up = False
        self._faults += 1

    def unsilence(self, world, name):
        world.fleet.hosts[name].minion_up = True

    def reinstall(self, world, name):
        world.fleet.wipe(name)
        self._faults += 1

    def delete_node(self, world, name):
        world.fleet.nodes.pop(name, None)
        self._faults += 1

    # What the operator does

    def put_record_back(self, world, move):
        self._story[-1] = f"put back the record from {f'move {move}' if move else 'the start'}"
        self._faults += 1
        pillar, _, fleet = world.capture()
        world = self._open("world", (pillar, dict(self.records)[move], fleet))
        self.roles = _recorded_roles(world)
        return world

    def edit(self, world, change):
        overrides = merged(self._overrides, change)
        try:
            world.edit(**overrides)
        except InvalidInput:
            self._story[-1] += ": invalid, so undone"
            return
        self._overrides = overrides
        if change == {"nodes": self.printed_edit}:
            self.printed_edit = {}
        dropped = {name for name, node in change.get("nodes", {}).items() if node is None}
        self._faults += len(dropped & self.roles.keys())

    def snapshot(self, world):
        with contextlib.suppress(SalternError):
            world.snapshot()

    def run(self, world, flow, given, kill_at=None):
        self._story[-1] = advice.show(flow, given)
        if Etcd.of(world.fleet).has_quorum:
            world.fleet.data[f"move {len(self._moves)}"] = "acknowledged"
        if flow == "removal" and given.get("replacement") == given["target"]:
            self._replacing_themselves |= {given["target"]}
        before, etcd = world.capture(), Etcd.of(world.fleet)
        is_outage = flow in ("restore", "reset") and not given.get("record_only")
        may_destroy = is_outage or etcd.ids <= self._ended
        try:
            run = watched_run(world, flow, given, kill_at, may_destroy)
        except Exception as error:
            raise self._broken(f"{error!r} escaped") from error
        self._story[-1] += f": {run.ending}"
        world = self._open("world", run.left)
        if run.harm:
            raise self._broken(run.harm)
        is_changed = _lasting(run.left) != _lasting(before)
        if is_changed and "Nothing was changed" in run.text:
            raise self._broken(f"it changed something, and said:\n{run.text}")

        self.printed_edit = advice.pillar_edit(run.text) or self.printed_edit
        nodes = self.roles.keys()
        if is_changed:
            self.roles = _recorded_roles(world)
        if run.ending == "exit 0":
            self._require_success(flow, given, world.fleet, etcd, nodes, run.text)
            self._note_success(world, flow, given)
        elif run.ending == "refused":
            self._require_way_forward(flow, given, run)
            self.advised = next(iter(advice.commands(run.text)), self.advised)
        else:
            self.stopped = flow, given
            self._faults += is_changed
        return world

    def _require_success(self, flow, given, fleet, etcd_before, nodes_before, report):
        roles = self.roles
        if "cancel" in given or flow in ("defrag", "renew", "rotate"):
            found = cluster_model.unchanged_roles(fleet, roles, etcd_before)
        elif flow == "removal":
            target = given["target"]
            may_stay = target in self._replacing_themselves
            found = cluster_model.removal_mismatches(
                fleet, roles, etcd_before, target, may_stay, report
            )
        elif flow == "reset":
            found = cluster_model.leftovers(fleet, nodes_before)
        elif flow == "restore" or "Nothing else is updated" in report:  # only certificates were
            found = cluster_model.outage(fleet)
        else:
            left_out = roles.keys() - set(given.get("only", roles))
            found = cluster_model.mismatches(fleet, roles, {*left_out, *given.get("skip", ())})
        if problems := "; ".join(found):
            raise self._broken(f"exit 0, but {problems}\n{report}")

    def _note_success(self, world, flow, given):
        if self.stopped == (flow, given) or "cancel" in given:
            self.stopped = None
        if flow == "reset":
            self._ended |= Etcd.of(world.fleet).ids
            self._faults += 1  # there is no cluster
            self.records = []
        elif _is_faultless(world, self.roles):
            self._faults, self._faultless = 0, world.capture()

    def _require_way_forward(self, flow, given, run):
        if not advice.commands(run.text):
            return
        faults = self._faults
        # A request that would be refused anyway is a fault of its own.
        if faults == 1 and advice.refusal_of(self._open("copy", self._faultless), flow, given):
            faults += 1
        world = self._open("copy", run.left)
        try:
            problem = next(advice.dead_ends(world, [(flow, given)], run.text, faults <= 1), None)
        except Exception as error:
            raise self._broken(f"{error!r} escaped from what this advises:\n{run.text}") from error
        if problem:
            raise self._broken(problem)

    def _open(self, name, captured):
        shutil.rmtree(self._directory / name, ignore_errors=True)
        return World.restored(self._directory / name, captured)

    def _broken(self, problem):
        return BrokenPromise(problem, self._story, self._moves)


def _recorded_roles(world):
    """Empty with no record, or with half of one, which a killed restore can leave."""
    with contextlib.suppress(SalternError):
        if record := world.store.load():
            return {name: set(entry.node.roles) for name, entry in record.state.nodes.items()}
    return {}


def _lasting(captured):
    _, files, fleet = captured
    return files, [fleet[name] for name in ("hosts", "seats", "nodes", "data")]


def _is_faultless(world, roles):
    fleet, state = world.fleet, world.state
    hosts = world.pillar.nodes.keys() - state.removed.keys()
    return (
        not state.unfinished
        and roles.keys() <= hosts
        and all(cluster_model.answers(fleet, name) for name in hosts)
        and not any(cluster_model.mismatches(fleet, roles))
        and any(name.endswith(".zip") for name in world.on_disk())
    )
