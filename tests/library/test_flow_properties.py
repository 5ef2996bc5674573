"""Random histories of flows, kills, dead hosts, lost records and edits break no promise.

This file only chooses the moves; `tests/support/scenario.py` plays and checks them. A longer run:

    SALTERN_EXAMPLES=2000 SALTERN_SEED=7 pytest tests/library/test_flow_properties.py
"""

import os
import sys

import pytest
from hypothesis import HealthCheck, Phase, reject, seed, settings
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from saltern.engine.copying import Copying
from saltern.node.host import encryption_keys
from tests.support import world
from tests.support.cluster_model import Etcd, answers
from tests.support.scenario import BrokenPromise, Player

EXAMPLES = int(os.environ.get("SALTERN_EXAMPLES", "200"))
SEED = int(os.environ.get("SALTERN_SEED", "0"))
STEPS = 6

CANCELLABLE = ("adopt", "removal", "update")
SPARES = ["s1", "s2"]
NODES = ["m1", "m2", "m3", "w1", "w2", *SPARES, "admin"]
EDITS = [
    {"api": {"extra_args": {"v": "3"}}},
    {"etcd": {"extra_args": {"snapshot-count": "5000"}}},
    {"kubernetes": {"version": "1.34.3"}},
    {"api": {"virtual_ip": "192.0.2.100"}},
    {"api": {"virtual_ip": None}},
    {"addons": {"web": {"manifest": "{apiVersion: v1, kind: Namespace, metadata: {name: web}}"}}},
    {"nodes": {"w3": {"address": "192.0.2.23", "roles": ["worker"]}}},
]


def weighted(*choices):
    """Pairs of a weight and a value. Hypothesis shrinks towards the first."""
    return st.sampled_from([value for weight, value in choices for _ in range(weight)])


REPLACEMENT = ("run", "removal", {"target": "m2", "replacement": "s1"})
ROTATION = ("run", "rotate", {"what": ["encryption-key"]})
OLDEST = {"snapshot": "oldest", "confirm": "lab"}
ADOPTION = [("begin_with_kubeadm",), ("run", "adopt", {})]
# These are played only once, so every history can afford to begin far from a new cluster.
openings = weighted(
    (2, []),
    (2, [REPLACEMENT]),
    (3, [REPLACEMENT, ("put_record_back", 0)]),
    (1, [(*REPLACEMENT, 45)]),
    (1, [(*REPLACEMENT, 100)]),
    (1, [("run", "removal", {"target": "m1", "shrink": True})]),
    (1, [("reinstall", "m2"), ("run", "removal", {"target": "m2", "replacement": "m2"})]),
    (1, [ROTATION]),
    (2, [ROTATION, ("lose_record",), ("run", "restore", OLDEST), ("put_record_back", 1)]),
    (1, [REPLACEMENT, ("run", "rotate", {"confirm": "lab"})]),
    (1, [("run", "rotate", {"confirm": "lab"}, 300)]),
    (1, [*ADOPTION, ("export_key",)]),
    (1, [ADOPTION[0], (*ADOPTION[1], 150), ("export_key",)]),
)
# A place in a list that depends on the cluster, such as its voters.
places = st.sampled_from(range(12))
hosts = st.sampled_from(NODES)
# A removal has about 150 moments, and a flow with nothing to do about 20.
moments = st.sampled_from(range(1, 40)) | st.sampled_from(range(1, 160))
kills = st.none() | moments
faults = weighted((3, "power_off"), (2, "reinstall"), (2, "silence"))
successors = weighted(
    (6, {}),
    *((2, {"replacement": name}) for name in SPARES),
    (2, {"shrink": True}),
    (1, {"replacement": "w1"}),
    (1, {"replacement": "m1"}),
    (1, {"decommission": True}),
)
convergences = weighted(
    (4, ("update", {})),
    (4, ("bootstrap", {})),
    (1, ("update", {"apply": ["os.patches"], "reboot": True})),
    (1, ("update", {"renew_certificates": True})),
    (1, ("update", {"only": ["m1"]})),
    (1, ("update", {"skip": ["w1"]})),
    (1, ("update", {"restart": ["etcd", "kubelet"]})),
    (1, ("defrag", {})),
    (1, ("verify", {})),
    (1, ("renew", {})),
    (1, ("rotate", {"what": ["encryption-key"]})),
    (1, ("rotate", {"what": ["service-account-key"]})),
    (1, ("rotate", {"what": ["cas"], "confirm": "lab"})),
    (1, ("rotate", {"confirm": "lab"})),
    (1, ("bootstrap", {"skip": ["w1"]})),
    (1, ("bootstrap", {"target": "m1"})),
)
recoveries = weighted(
    (2, ("snapshot", {})),
    (1, ("restore", {"snapshot": "latest"})),
    (3, ("restore", {"snapshot": "latest", "confirm": "lab"})),
    (1, ("restore", {"snapshot": "latest", "record_only": True})),
    (2, ("restore", {"snapshot": "latest", "record_only": True, "confirm": "lab"})),
    (2, ("restore", OLDEST)),
    (2, ("restore", {"snapshot": "survivor"})),
    (1, ("restore", {"record_only": True})),
    (1, ("export_key", {})),
    (1, ("reset", {"confirm": "lab"})),
)


def pick(choices, place):
    return choices[place % len(choices)]


class Operator(RuleBasedStateMachine):
    """Most rules are several moves, since a fault matters only once a flow meets it."""

    def __init__(self, player):
        super().__init__()
        self.player, self.moves = player, []
        self.now = player.play([])

    def play(self, *move):
        self.moves.append(move)
        self.now = self.player.play(self.moves)

    def run(self, flow, given, kill_at=None):
        self.play("run", flow, given, *([kill_at] if kill_at else []))

    def voter(self, place):
        return pick(Etcd.of(self.now.fleet).voters or NODES, place)

    def absent(self):
        fleet = self.now.fleet
        return [name for name, host in fleet.hosts.items() if not (host.on and host.minion_up)]

    @initialize(opening=openings)
    def begin(self, opening):
        for move in opening:
            self.play(*move)

    @rule(command=convergences, kill_at=kills)
    def converge(self, command, kill_at):
        self.run(*command, kill_at)

    @rule(name=st.sampled_from(NODES), how=successors, kill_at=kills)
    def remove(self, name, how, kill_at):
        self.run("removal", {"target": name, **how}, kill_at)

    @rule(place=places, fault=faults, how=successors, kill_at=kills)
    def remove_a_failed_voter(self, place, fault, how, kill_at):
        name = self.voter(place)
        self.play(fault, name)
        self.run("removal", {"target": name, **how}, kill_at)

    @rule(name=st.sampled_from(NODES), is_up=weighted((3, True), (1, False)), kill_at=kills)
    def reinstall_in_place(self, name, is_up, kill_at):
        self.play("reinstall", name)
        if not is_up:
            self.play("silence", name)
        self.run("removal", {"target": name, "replacement": name}, kill_at)

    @rule(name=st.sampled_from(NODES), place=places, how=successors, kill_at=kills)
    def take_a_role_off(self, name, place, how, kill_at):
        role = pick(sorted(self.now.roles.get(name) or ["etcd"]), place)
        self.run("removal", {"target": name, "roles": [role], **how}, kill_at)

    @rule(name=hosts, is_off=st.booleans(), then=convergences, ends=st.booleans(), kill_at=kills)
    def maintain(self, name, is_off, then, ends, kill_at):
        self.run("maintenance", {"target": name}, kill_at)
        if is_off:
            self.play("power_off", name)
        self.run(*then)
        if ends:
            self.play("power_on", name)
            self.run("maintenance", {"target": name, "end": True}, kill_at)

    @rule(name=hosts, returns=st.booleans(), kill_at=kills)
    def fence_by_hand(self, name, returns, kill_at):
        self.play("power_off", name)
        self.run("heal", {"target": name, "powered_off": [name]}, kill_at)
        if returns:
            self.play("power_on", name)

    @rule(command=recoveries, kill_at=kills)
    def recover(self, command, kill_at):
        flow, given = command
        if flow in ("snapshot", "export_key"):
            self.play(flow)
        elif flow == "reset":
            self.run(flow, given, kill_at)
            self.run("bootstrap", {})
        else:
            self.run(flow, given, kill_at)

    @precondition(lambda self: self.now.stopped)
    @rule(kill_at=kills)
    def run_again(self, kill_at):
        self.play("run_again", kill_at)

    @precondition(lambda self: self.now.stopped and self.now.stopped[0] in CANCELLABLE)
    @rule(kill_at=kills)
    def cancel(self, kill_at):
        flow, given = self.now.stopped
        target = {"target": given["target"]} if flow == "removal" else {}
        self.run(flow, {**target, "cancel": True}, kill_at)

    @precondition(lambda self: self.now.advised)
    @rule(kill_at=kills)
    def follow_advice(self, kill_at):
        self.play("follow_advice", kill_at)

    @rule(name=hosts, fault=faults | st.just("delete_node"), then=st.none() | convergences)
    def break_a_host(self, name, fault, then):
        self.play(fault, name)
        if then:
            self.run(*then)

    @precondition(lambda self: self.absent())
    @rule(place=places)
    def bring_a_host_back(self, place):
        name = pick(self.absent(), place)
        if not self.now.fleet.hosts[name].on:
            self.play("power_on", name)
        if not answers(self.now.fleet, name):
            self.play("unsilence", name)

    @precondition(lambda self: len(self.now.records) > 1)
    @rule(age=st.just(0) | places, then=st.none() | convergences)
    def put_an_older_record_back(self, age, then):
        self.play("put_record_back", pick(self.now.records[:-1], age)[0])
        if then:
            self.run(*then)

    @precondition(lambda self: len(self.now.records) > 1)
    @rule(age=st.just(0) | places, place=places, how=successors)
    def lose_a_voter_under_an_older_record(self, age, place, how):
        self.put_an_older_record_back(age, None)
        self.remove_a_failed_voter(place, "power_off", how, None)

    @rule(loss=st.sampled_from(["lose_record", "lose_master"]), then=convergences | recoveries)
    def lose_the_record(self, loss, then):
        self.play(loss)
        self.recover(then, None)

    @precondition(lambda self: self.now.records)
    @rule(then=convergences)
    def find_the_lost_record_after_a_restore(self, then):
        found, _ = self.now.records[-1]
        self.play("lose_record")
        self.run("restore", OLDEST)
        self.play("put_record_back", found)
        self.run(*then)

    @rule(then=convergences | recoveries)
    def fill_etcd(self, then):
        self.play("fill_etcd")
        self.recover(then, None)

    @rule(place=places, fault=faults, kill_at=kills)
    def lose_quorum(self, place, fault, kill_at):
        for name in (self.voter(place), self.voter(place + 1)):
            self.play(fault, name)
        self.run("restore", {"snapshot": "survivor"})
        if self.now.advised:
            self.follow_advice(kill_at)

    @rule(change=st.sampled_from(EDITS), kill_at=kills)
    def roll_out_an_edit(self, change, kill_at):
        self.play("edit", change)
        self.run("bootstrap" if "nodes" in change else "update", {}, kill_at)

    @rule(
        name=st.sampled_from(SPARES),
        roles=st.sampled_from([["etcd"], ["worker"], ["control-plane", "etcd"]]),
        kill_at=kills,
    )
    def give_a_spare_roles(self, name, roles, kill_at):
        if not self.now.roles.get(name):
            self.roll_out_an_edit({"nodes": {name: {"roles": roles}}}, kill_at)

    @rule(change=st.sampled_from([*EDITS, *({"nodes": {name: None}} for name in NODES)]))
    def edit_the_pillar(self, change):
        self.play("edit", change)

    @precondition(lambda self: self.now.printed_edit)
    @rule()
    def make_the_printed_edit(self):
        self.play("edit", {"nodes": self.now.printed_edit})

    def teardown(self):
        if not sys.exc_info()[0]:
            self.play("obey")


@pytest.fixture(autouse=True)
def _same_histories(monkeypatch):
    """Hypothesis also draws the constants in imported modules, so an edit would change them."""
    none = providers.Constants()
    monkeypatch.setattr(providers, "_get_local_constants", lambda: none)


SETTINGS = settings(
    max_examples=EXAMPLES,
    stateful_step_count=STEPS,
    database=None,
    deadline=None,
    derandomize=False,  # the seed does that, and also survives an edit to this file
    phases=[Phase.generate, Phase.shrink],
    report_multiple_bugs=False,
    print_blob=False,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture
def explore(tmp_path, monkeypatch):
    # Hypothesis mixes in constants from whichever modules are loaded, which would defeat the seed.
    no_constant = "hypothesis.internal.conjecture.providers.HypothesisProvider._maybe_draw_constant"
    monkeypatch.setattr(no_constant, lambda *_, **__: None, raising=False)

    def explore(kind, how):
        player = Player(tmp_path)
        run_state_machine_as_test(seed(SEED)(lambda: kind(player)), settings=how)

    return explore


def test_no_history_breaks_a_promise(explore):
    explore(Operator, SETTINGS)


class SecretsOnly(Operator):
    def play(self, *move):
        try:
            super().play(*move)
        except BrokenPromise as broken:
            if "cannot read the Secrets" not in broken.problem:
                reject()
            raise

    def teardown(self):
        pass


def test_it_finds_the_secrets_that_release_0_1_0_left_unreadable(explore, monkeypatch):
    """That release had no copies of the record, and compared keys by a counter alone."""
    monkeypatch.setattr(world, "_built", {})
    monkeypatch.setattr(Copying, "_refresh", lambda _: None)
    monkeypatch.setattr(encryption_keys, "dropped", lambda *_: set())
    with pytest.raises(BrokenPromise, match="cannot read the Secrets"):
        explore(SecretsOnly, settings(SETTINGS, max_examples=200, phases=[Phase.generate]))
