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
import tempfile
from pathlib import Path

from saltern import config
from saltern.common.errors import InvalidInput, SalternError
from tests.support import advice, cluster_model
from tests.support.cluster_model import Etcd
from tests.support.clusters import lab_pillar, merged
from tests.support.kubeadm import KubeadmWorld
from tests.support.watched_run import watched_run
from tests.support.world import World, bootstrapped

_QUOTA = 2**21  # so that the snapshot of a full etcd is small
_SITE = {
    "nodes": {"s2": {"address": "192.0.2.32", "roles": [], "zone": "b"}},
    "etcd": {"extra_args": {"quota-backend-bytes": str(_QUOTA)}},
}
_MOST_COMMANDS = 14  # that an operator runs to get a healthy cluster back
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
        self._kind, self._pillar = World, merged(lab_pillar(), _SITE)
        world = bootstrapped(directory / "start", **_SITE)
        self.export_key(world)
        self._captured = world.capture()
        self._gone = {}  # each node that was removed, with the hosts whose copies say so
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

    def begin_with_kubeadm(self, _):
        world = KubeadmWorld.new(Path(tempfile.mkdtemp(dir=self._directory)))
        spare = {"nodes": {"s1": {"address": "192.0.2.31", "roles": []}}}
        self._kind = KubeadmWorld
        self._pillar = merged(merged(world.discover()[0]["saltern"], spare), _SITE)
        self._pillar["hooks"] = {"before_join": ["site.runtime"]}
        self.records, self.roles, self.key, self._faults = [], {}, None, 2
        return world.use(config.load(self._pillar))

    # What befalls the hosts

    def fill_etcd(self, world):
        world.fleet.db_size, world.fleet.alarms = _QUOTA, ["NOSPACE"]
        self._faults += 1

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
        pillar, files, fleet = world.capture()
        # To lose the only copy of the key is `lose_master`.
        kept = {name: it for name, it in files.items() if ".keys/" in name and not self.key}
        world = self._open("world", (pillar, dict(self.records)[move] | kept, fleet))
        self.roles = _recorded_roles(world)
        return world

    def lose_record(self, world):
        """The snapshots stay, as if they had been copied back."""
        return self._with_only(world, "lab/snapshots/", ".keys/")

    def lose_master(self, world):
        """An operator who has never exported the key has been told so, and has no way back."""
        return self._with_only(world, "lab/snapshots/") if self.key else self.lose_record(world)

    def _with_only(self, world, *kept):
        pillar, files, fleet = world.capture()
        if not any(host.record for host in world.fleet.hosts.values()) and not (
            world.store.snapshots.exists()
        ):
            return world  # nothing is left to bring it back from
        self._faults += 2
        files = {name: content for name, content in files.items() if name.startswith(kept)}
        return self._open("world", (pillar, files, fleet))

    def export_key(self, world):
        with contextlib.suppress(SalternError):
            key = Path(tempfile.mkdtemp(dir=self._directory), "key")
            self.key = str(shutil.move(world.export_key(), key))

    def edit(self, world, change):
        pillar = merged(self._pillar, change)
        nodes = {name: node for name, node in pillar["nodes"].items() if node}
        try:
            world.use(config.load({**pillar, "nodes": nodes}))
        except InvalidInput:
            self._story[-1] += ": invalid, so undone"
            return
        self._pillar = {**pillar, "nodes": nodes}
        if change == {"nodes": self.printed_edit}:
            self.printed_edit = {}
        dropped = {name for name, node in change.get("nodes", {}).items() if node is None}
        self._faults += len(dropped & self.roles.keys())

    def snapshot(self, world):
        with contextlib.suppress(SalternError):
            world.snapshot()

    def run_again(self, world, kill_at=None):
        return self.run(world, *self.stopped, kill_at)

    def follow_advice(self, world, kill_at=None):
        return self.run(world, *self.advised, kill_at)

    def obey(self, world):
        """With every host back, do what Saltern prints until it has no error left to report."""
        for name, host in world.fleet.hosts.items():
            host.minion_up = True
            world.fleet.power_on(*[name] * (not host.on))
        world.fleet.deleted_keys, self._faults = [], 2
        waiting, seen = [], set()  # each command was printed by the one before it
        for _ in range(_MOST_COMMANDS):
            if not waiting:
                self.export_key(world)
                if not (waiting := advice.commands(self._errors(world), self.key)[:1]):
                    return world
            self._story.append("")
            world = self.run(world, *(command := waiting[-1]))
            if self._last.ending == "exit 0":
                waiting, seen = [], set()
                continue
            if self._last.ending == "exit 1":  # what was refused before may be accepted now
                seen.clear()
            seen.add(advice.show(*command))
            printed = advice.commands(self._last.text, self.key)
            if others := [it for it in printed if advice.show(*it) not in seen]:
                waiting.append(others[0])
            elif advice.is_for_a_human(self._last.text):
                return world
            elif self._last.ending != "exit 1":
                break
        raise self._broken(f"the printed commands lead nowhere:\n{self._last.text}")

    def _errors(self, world):
        try:
            problems = world.status()["problems"]
        except SalternError as error:
            return str(error) if self.roles or "record_only" in str(error) else ""
        except Exception as error:
            raise self._broken(f"{error!r} escaped from status") from error
        return "\n".join(it["command"] for it in problems if it["severity"] == "error")

    def run(self, world, flow, given, kill_at=None):
        if given.get("snapshot") == "oldest":
            oldest = min(world.store.snapshots.glob("*"), default=Path("latest"))
            given = {**given, "snapshot": oldest.name}
        self._story[-1] = advice.show(flow, given)
        self._forget_removals(world, flow, given)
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
        self._last = run
        world = self._open("world", run.left)
        is_changed = _lasting(run.left) != _lasting(before)
        self._require_no_harm(run, is_changed)

        self.printed_edit = advice.pillar_edit(run.text) or self.printed_edit
        nodes = self.roles.keys()
        if is_changed:
            self.roles = _recorded_roles(world)
        self._in_maintenance = world.state.in_maintenance if _recorded_roles(world) else ()
        if is_changed and (back := self._gone.keys() & self.roles.keys()):
            raise self._broken(f"the record has {min(back)} again, which was removed")
        if run.ending == "exit 0":
            self._require_success(flow, given, world.fleet, etcd, nodes, run.text)
            self._note_success(world, flow, given)
        elif run.ending == "refused":
            self._require_way_forward(flow, given, run)
            self.advised = next(iter(advice.commands(run.text, self.key)), self.advised)
        else:
            self.stopped = flow, given
            self._faults += is_changed
        return world

    def _require_no_harm(self, run, is_changed):
        if run.harm:
            raise self._broken(run.harm)
        if is_changed and "Nothing was changed" in run.text:
            raise self._broken(f"it changed something, and said:\n{run.text}")

    def _forget_removals(self, world, flow, given):
        """Those that this command may undo, and those of which no node that answers has a copy."""
        fleet, named = world.fleet, given.get("target" if flow == "bootstrap" else "replacement")
        self._gone = {
            name: witnesses
            for name, witnesses in self._gone.items()
            if name != named
            and any(cluster_model.answers(fleet, it) and fleet.hosts[it].record for it in witnesses)
        }
        fleet.outcasts -= {named}

    def _require_success(self, flow, given, fleet, etcd_before, nodes_before, report):
        roles, skipped = self.roles, {*given.get("skip", ()), *self._in_maintenance}
        if "cancel" in given or flow in ("defrag", "renew", "rotate", "heal", "maintenance"):
            found = cluster_model.unchanged_roles(fleet, roles, etcd_before)
        elif flow == "removal":
            target = given["target"]
            may_stay = target in self._replacing_themselves or "roles" in given
            found = cluster_model.removal_mismatches(
                fleet, roles, etcd_before, target, may_stay, report
            )
        elif flow == "reset":
            found = cluster_model.leftovers(fleet, nodes_before)
        elif flow == "restore" or "Nothing else is updated" in report:  # only certificates were
            found = cluster_model.outage(fleet)
        else:
            left_out = roles.keys() - set(given.get("only", roles))
            found = cluster_model.mismatches(
                fleet, roles, {*left_out, *skipped}, self._in_maintenance
            )
        hosts = [fleet.hosts[name] for name in roles if name not in skipped]
        is_whole = flow != "reset" and not any(getattr(fleet, "static", {}).values())
        if problems := "; ".join([*found, *(cluster_model.distrust(hosts) if is_whole else ())]):
            raise self._broken(f"exit 0, but {problems}\n{report}")

    def _note_success(self, world, flow, given):
        if self.stopped == (flow, given) or "cancel" in given:
            self.stopped = None
        left = {given["target"]} if flow == "removal" else {*given.get("powered_off", ())}
        witnesses = [name for name in self.roles if cluster_model.answers(world.fleet, name)]
        self._gone = {**self._gone, **dict.fromkeys(left - self.roles.keys(), witnesses)}
        world.fleet.outcasts |= left - self.roles.keys()
        if flow == "reset" or (flow == "adopt" and "cancel" in given):
            self._gone, self.key, world.fleet.outcasts = {}, None, frozenset()
            self.records = []
        if flow == "reset":
            self._ended |= Etcd.of(world.fleet).ids
            self._faults += 1  # there is no cluster
        elif self.roles and _is_faultless(world, self.roles):
            self._faults, self._faultless = 0, world.capture()

    def _require_way_forward(self, flow, given, run):
        if not advice.commands(run.text):
            return
        faults = self._faults + len(self._in_maintenance)
        # A request that would be refused anyway is a fault of its own.
        if faults == 1 and advice.refusal_of(self._open("copy", self._faultless), flow, given):
            faults += 1
        world = self._open("copy", run.left)
        try:
            found = advice.dead_ends(world, [(flow, given)], run.text, faults <= 1, self.key)
            problem = next(found, None)
        except Exception as error:
            raise self._broken(f"{error!r} escaped from what this advises:\n{run.text}") from error
        if problem:
            raise self._broken(problem)

    def _open(self, name, captured):
        shutil.rmtree(self._directory / name, ignore_errors=True)
        return self._kind.restored(self._directory / name, captured)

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
        not (state.unfinished or fleet.alarms or state.in_maintenance)
        and roles.keys() <= hosts
        and all(cluster_model.answers(fleet, name) for name in hosts)
        and not any(cluster_model.mismatches(fleet, roles))
        and any("/snapshots/" in name for name in world.on_disk())
    )
