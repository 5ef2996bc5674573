"""A later release of Saltern meets a running cluster: new defaults, templates and formats."""

import json
import re
from dataclasses import replace

import pytest

from saltern import components, config
from saltern.common import atomic
from saltern.components import render
from saltern.config import schema, values
from saltern.record import migrations, store
from saltern.record.invariants import Inconsistent
from saltern.record.pillar import for_minion
from tests.support import format1
from tests.support.speed import skip_repeated_work
from tests.support.world import bootstrapped

MARK = "# A later release wrote this."
W3 = {"w3": {"address": "192.0.2.23", "roles": ["worker"]}}
IN_ETCD = {"flannel": {"subnet_manager": "etcd", "give_every_node_full_etcd_access": True}}


@pytest.fixture(autouse=True)
def _fast(monkeypatch):
    skip_repeated_work(monkeypatch)


@pytest.fixture
def lab(tmp_path):
    world = bootstrapped(tmp_path, **IN_ETCD)
    world.snapshot()
    return world


@pytest.fixture
def new_templates(lab, monkeypatch):
    """Every template gains a line."""
    template = render.template
    monkeypatch.setattr(
        render, "template", lambda path, /, **context: f"{MARK}\n{template(path, **context)}"
    )
    return lab


@pytest.fixture
def new_default(lab, monkeypatch):
    """A new key, which the scheduler's spec reads."""
    defaults = schema.defaults()
    defaults["scheduler"]["verbosity"] = 4
    monkeypatch.setattr(schema, "_read_defaults", lambda: defaults)
    monkeypatch.setitem(schema.READERS, "scheduler.verbosity", values.integer(0, 9))
    scheduler = components.ALL["scheduler"]

    def with_verbosity(context):
        spec = scheduler.render(context)
        return replace(
            spec, shown={**spec.shown, "--v": str(context.settings["scheduler"]["verbosity"])}
        )

    monkeypatch.setitem(components.ALL, "scheduler", replace(scheduler, render=with_verbosity))
    return lab.edit(**IN_ETCD)


def marked(world):
    return [name for name, host in world.fleet.hosts.items() if MARK in host.everything()]


def test_every_flow_works_at_once_with_a_new_default(new_default):
    lab, starts = new_default, new_default.starts()
    assert (lab.status()["pending"], lab.status()["pending_templates"]) == ([], ["scheduler"])
    assert lab.run("bootstrap").changed == []
    lab.fleet.power_off("m1")
    lab.run("removal", target="m1")
    assert lab.starts()["m2"]["kube-scheduler"] == starts["m2"]["kube-scheduler"]
    assert lab.store.assignments("s1").current["scheduler"].spec.shown["--v"] == "4"
    lab.run("restore", snapshot="latest", confirm="lab")
    lab.run("update")
    [problem] = lab.status()["problems"]
    assert problem["what"].startswith("m1 was removed without being cleaned")


def test_recorded_values_win_over_defaults_and_are_not_merged_into(lab):
    recorded = {
        "kubernetes": {"version": "1.30.1"},
        "etcd": {"version": "3.5.9", "extra_args": {"a": "b"}},
        "registry": "r.test",
    }
    settings = config.over_defaults(recorded)
    assert settings.keys() == lab.pillar.settings.keys()
    assert (
        settings["registry"],
        settings["etcd"]["extra_args"],
        settings["etcd"]["peer_port"],
    ) == ("r.test", {"a": "b"}, 2380)


def test_adding_a_worker_leaves_new_templates_pending_until_an_update(new_templates):
    lab, starts = new_templates, new_templates.starts()
    assert "new templates" in lab.edit(nodes=W3, **IN_ETCD).run("bootstrap").text
    assert {name: lab.starts()[name] for name in starts} == starts
    assert marked(lab) == ["w3"]
    report = lab.status()
    assert report["healthy"]
    assert {"etcd", "haproxy", "kubelet", "addon_coredns"} <= set(report["pending_templates"])
    lab.run("update")
    assert marked(lab) == ["admin", "m1", "m2", "m3", "w1", "w2", "w3"]
    assert lab.status()["problems"] == []


def test_a_removal_rewires_the_old_templates(new_templates):
    lab = new_templates
    lab.run("removal", target="m1")
    assert marked(lab) == ["s1"]
    assert [
        name for name, host in lab.fleet.hosts.items() if "192.0.2.11" in host.everything()
    ] == []
    assert all("192.0.2.31" in lab.fleet.hosts[name].everything() for name in ("admin", "m2", "w1"))
    assert (
        "--etcd-endpoints=https://192.0.2.12:2379,https://192.0.2.13:2379,https://192.0.2.31:2379"
        in lab.fleet.hosts["admin"].everything()
    )


def test_a_restore_keeps_the_old_templates(new_templates):
    new_templates.run("restore", snapshot="latest", confirm="lab")
    assert marked(new_templates) == []


@pytest.mark.parametrize(
    "nodes",
    [
        W3,
        {"m1": {"roles": ["control-plane", "etcd", "worker"]}},
        {"s1": {"roles": ["control-plane", "etcd"]}},
    ],
    ids=str,
)
def test_with_the_same_templates_repointing_leaves_nothing_for_an_update(lab, nodes):
    lab.edit(nodes=nodes, **IN_ETCD)
    if "w3" in nodes:
        lab.fleet.hosts["w3"].facts = {"addresses": {"192.0.2.23": 1380}}
    lab.run("bootstrap")
    assert lab.flow("update").preview().steps == []


def test_options_that_only_steer_a_flow_are_not_recorded_or_pending(lab):
    assert not lab.state.settings.keys() & set(schema.OPTIONS)
    assert lab.edit(timeouts={"drain": 5}, **IN_ETCD).status()["pending"] == []


def formats(world):
    record = re.compile(r"lab/(cluster|keyring|nodes/\w+)\.json")
    return {
        json.loads(text)["format"]
        for name, text in world.on_disk().items()
        if record.fullmatch(name)
    }


def kept(world):
    prefix = "lab/migrated/format-1/"
    return {
        name.replace(prefix, "lab/"): text
        for name, text in world.on_disk().items()
        if name.startswith(prefix)
    }


def test_the_first_flow_migrates_the_record_and_keeps_the_old_one(tmp_path):
    world = format1.load("idle", tmp_path)
    old, served = world.on_disk(), for_minion(world.records, "m1")
    assert "timeouts" in old["lab/cluster.json"].decode()
    assert world.run("bootstrap").changed == []
    assert formats(world) == {migrations.FORMAT}
    assert "timeouts" not in world.on_disk()["lab/cluster.json"].decode()
    assert kept(world) == {
        name: text for name, text in old.items() if not re.search("history|snapshots", name)
    }
    assert for_minion(world.records, "m1") == served
    assert world.status()["pending_templates"] == [
        "host",
        "etcd",
        "apiserver",
        "haproxy",
        "admin",
        "controller_manager",
        "scheduler",
        "kubelet",
        "addon_flannel",
        "addon_coredns",
        "addon_dex",
    ]


@pytest.mark.parametrize("writes", range(14))
def test_a_killed_migration_loses_nothing(tmp_path, monkeypatch, writes):
    world = format1.load("idle", tmp_path)
    old, record, write, left = (
        world.on_disk(),
        world.store.load(),
        atomic.write,
        iter(range(writes)),
    )

    def until_killed(path, data):
        if next(left, None) is None:
            raise KeyboardInterrupt
        write(path, data)

    monkeypatch.setattr(atomic, "write", until_killed)
    with pytest.raises(KeyboardInterrupt):
        world.store.migrate()
    monkeypatch.setattr(atomic, "write", write)
    assert world.store.load() == record
    world.store.migrate()
    assert (world.store.load(), formats(world)) == (record, {migrations.FORMAT})
    assert len(kept(world)) == 7
    assert kept(world).items() <= old.items()


def test_migrations_run_in_turn_on_the_record_and_on_a_snapshot(tmp_path, monkeypatch):
    world = format1.load("idle", tmp_path)
    third = {
        "cluster": lambda data: {**data, "first_admin": "timeouts" not in str(data) and "migrated"}
    }
    monkeypatch.setattr(migrations, "_MIGRATIONS", [*migrations._MIGRATIONS, third])
    assert world.state.first_admin == "migrated"
    (world.store.directory / "cluster.json").unlink()
    assert (
        world.flow("restore", snapshot="latest", record_only=True).preview().begin.first_admin
        == "migrated"
    )


@pytest.mark.parametrize("name", ["cluster.json", "keyring.json", "nodes/m2.json"])
def test_a_newer_file_is_refused_by_every_flow_and_never_replaced(lab, name):
    (lab.store.directory / name).write_text(json.dumps({"format": store.FORMAT + 1}))
    for flow, given in [
        ("update", {}),
        ("reset", {"confirm": "lab"}),
        ("restore", {"snapshot": "latest", "record_only": True}),
    ]:
        assert f"{name} has format {store.FORMAT + 1}" in lab.refusal(flow, **given)


def test_a_newer_stamp_on_a_node_is_refused(lab):
    lab.fleet.hosts["w1"].facts = {"too_new": "kubelet has format 2."}
    assert "on w1, kubelet has format 2." in lab.refusal("removal", target="w1")


BROKEN = {
    "both as a node and as removed": lambda state: replace(
        state, removed={"m1": state.nodes["m1"].node}
    ),
    "no admin node": lambda state: replace(
        state, nodes={k: v for k, v in state.nodes.items() if k != "admin"}
    ),
    "m1 under the name m2": lambda state: replace(
        state, nodes={**state.nodes, "m2": state.nodes["m1"]}
    ),
    "was assigned worker": lambda state: replace(
        state,
        nodes={**state.nodes, "m1": replace(state.nodes["m1"], assigned=frozenset({"worker"}))},
    ),
    "never founded": lambda state: replace(state, etcd_founded=False),
    "its settings are missing": lambda state: replace(state, settings_id="other"),
    "settings that the record lacks": lambda state: replace(
        state, settings_id="other", all_settings={"other": state.settings}
    ),
}


@pytest.mark.parametrize("words", BROKEN)
def test_an_inconsistent_record_is_neither_written_nor_read(lab, words):
    own, before = lab.store, lab.on_disk()
    broken = BROKEN[words](own.load().state)
    with pytest.raises(Inconsistent, match=words):
        own.save_state(broken)
    assert lab.on_disk() == before
    (own.directory / "cluster.json").write_text(
        json.dumps({"format": store.FORMAT, "data": broken.to_dict()})
    )
    assert words in lab.drop_copies().refusal("update")


def test_an_assignment_with_unknown_settings_is_not_written(lab):
    with pytest.raises(Inconsistent, match="m1's host has settings that the record lacks"):
        lab.store.save_assignments("m1", lab.store.assignments("m1").with_settings_id("other"))
