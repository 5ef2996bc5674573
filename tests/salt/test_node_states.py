"""The SLS files of the flows' actions, through real Salt, with the pillars that flows serve.

They are compiled and not applied, except those that only talk to etcd.
"""

import copy
import inspect
import itertools
import re
import shutil

import pytest
import salt.loader
import salt.state
from saltfactories.utils.functional import Loaders

from saltern import components
from saltern.common import tree
from saltern.observe.fleet import Call
from saltern.plan.actions import Action, SingleState
from saltern_lab import layout
from tests.support.clusters import ldap
from tests.support.etcd import NEW, Cluster, eventually
from tests.support.fleet import StandInFleet
from tests.support.kubeadm import KubeadmWorld
from tests.support.world import World, bootstrapped

SLS = {name: component.sls for name, component in components.ALL.items()}
KINDS = (*Action.__subclasses__(), *SingleState.__subclasses__())
SLS |= {it.key: it.sls for it in KINDS if isinstance(it.key, str) and isinstance(it.sls, str)}
HARMLESS = {*components.ALL, "verify-api", "verify-dex"}  # they only restate the record
REQUISITES = ("require", "watch", "onchanges", "require_in", "watch_in")
OURS = ("etcd_member", "saltern_", "wait_for")
CONNECTOR = ldap(bindPW="connector-secret")
EVERYTHING_ON = {
    "dex": {"connectors": [CONNECTOR]},
    "profile": "cis",
    "metrics": {"enabled": True},
    "api": {"virtual_ip": "192.0.2.100"},
    "containerd": {"version": "2.1.4"},
    "registries": {
        "[2001:db8::5]:5000": {"mirrors": "m.test", "username": "u", "password": "login-secret"}
    },
    "proxy": {"https": "http://u:proxy-secret@proxy.test:3128"},
    "kubelet": {"files": {"provider.yaml": "file-secret"}},
    "addons": {
        "one": {
            "manifest": {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": "s"},
                "stringData": {"a": "addon-secret"},
            }
        }
    },
    "flannel": {"subnet_manager": "etcd", "give_every_node_full_etcd_access": True},
    "nodes": {"m1": {"node_name": "no"}, "w1": {"labels": {"a": "off", "b": "0123"}}},
}


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """For each action the first pillar that it was served with, and the cluster's secrets."""
    served, play = {}, StandInFleet._play

    def recording(fleet, host, action, node):
        if host.name != "admin" or action != "host":  # the others have more to install
            served.setdefault(action, node)
        if {"authorize", "kubelet"} <= {it["key"] for it in node["step"]["actions"]}:
            served["replacement"] = node
        play(fleet, host, action, node)

    world = World(tmp_path_factory.mktemp("world")).edit(**EVERYTHING_ON)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StandInFleet, "_play", recording)
        world.run("bootstrap")
        del world.fleet.hosts["m2"].stamps["etcd"]
        del world.fleet.nodes["w2"]
        world.run("update", apply=["os.patches"], reboot=True)
        world.fleet.hosts["w1"].binaries.add("/opt/saltern/cni/0.1")
        daemons = ["etcd", "api", "controller_manager", "scheduler", "kubelet", "kube_proxy"]
        world.run("update", restart=daemons)
        world.fleet.power_off("w2")
        world.run("heal", target="w2", powered_off=["w2"])
        world.fleet.power_on("w2")
        world.run("heal", target="w2")
        world.fleet.alarms = ["NOSPACE"]
        world.run("defrag")
        world.run("rotate", confirm="lab")
        seats = world.fleet.seats
        world.run(
            "removal",
            target=next(it.name for it in seats if it.id == world.fleet.leader),
            decommission=True,
        )
        keyring = world.store.load().keyring
        world.snapshot()
        world.run("restore", snapshot="latest", confirm="lab")
        world.fleet.hosts["s1"].minion_up = False
        world.run("removal", target="s1", shrink=True)
        world.run("reset", confirm="lab")
        widened = World(tmp_path_factory.mktemp("dual-stack"))
        widened.run("bootstrap")
        widened.edit(**layout.cluster(layout.IPV4, layout.IPV6)).run("update")
        adopted = KubeadmWorld.new(tmp_path_factory.mktemp("kubeadm"))
        adopted.fleet.failing.add(("w1", "kubelet"))
        adopted.attempt("adopt")
        adopted.run("adopt", cancel=True)
        adopted.fleet.failing.clear()
        adopted.run("adopt")
    return served, [
        keyring.encryption_key,
        keyring.service_account_key.split()[4],
        *(f"{kind}-secret" for kind in ("connector", "login", "proxy", "file", "addon")),
    ]


@pytest.fixture(scope="module")
def state_functions(loaders):
    return salt.loader.states(loaders.opts, loaders.modules, loaders.utils, loaders.serializers)


def in_step(node):
    return {"saltern_node": copy.deepcopy(node), "saltern_step": node["step"]["token"]}


def arguments(node, action):
    return next(it["arguments"] for it in node["step"]["actions"] if it["key"] == action)


def job(node):
    return [sls for sls, _ in itertools.groupby(SLS[it["key"]] for it in node["step"]["actions"])]


def compiled(modules, action, pillar):
    """With the others of its job, which it may require."""
    chunks = modules.state.show_low_sls(job(pillar["saltern_node"]), pillar=pillar)
    assert chunks
    assert all(isinstance(chunk, dict) for chunk in chunks), chunks
    assert SLS[action] in {chunk["__sls__"] for chunk in chunks}
    return chunks


@pytest.mark.parametrize("action", SLS)
def test_an_action_compiles_into_states_that_can_run(modules, state_functions, played, action):
    served, secrets = played
    pillar = in_step(served[action])
    chunks = compiled(modules, action, pillar)
    assert not any(secret in repr(chunks) for secret in secrets)

    known = {(chunk["state"], chunk[key]) for chunk in chunks for key in ("__id__", "name")}
    known |= {("sls", chunk["__sls__"]) for chunk in chunks}
    for chunk in chunks:
        needed = {pair for kind in REQUISITES for it in chunk.get(kind, ()) for pair in it.items()}
        assert needed <= known
        if path := chunk.get("contents_pillar"):
            value = pillar
            for key in path.split(chunk.get("contents_delimiter", ":")):
                value = value[key]
            assert chunk.get("show_changes") is False or not any(it in value for it in secrets)
        if chunk["state"].startswith(OURS):
            function = state_functions._dict.get(name := f"{chunk['state']}.{chunk['fun']}")
            function = function or state_functions[name].func
            own = chunk.keys() - salt.state.STATE_INTERNAL_KEYWORDS
            inspect.signature(function).bind(**dict.fromkeys(own))


@pytest.fixture(scope="module")
def other_site(masterless):
    options = {"trim_blocks": True, "lstrip_blocks": True}
    site = {"jinja_sls_env": options, "jinja_env": options, "state_auto_order": False}
    return Loaders({**masterless.config, **site}, loaded_base_name="tests.other_site")


@pytest.mark.parametrize("action", SLS)
def test_a_sites_jinja_and_order_settings_change_nothing(modules, other_site, played, action):
    pillar = in_step(played[0][action])
    assert compiled(other_site.modules, action, pillar) == compiled(modules, action, pillar)


def test_a_replacement_starts_its_daemons_in_order_and_stamps_none_without_its_rights(
    modules, played
):
    node = played[0]["replacement"]
    chunks = sorted(compiled(modules, "kubelet", in_step(node)), key=lambda it: it["order"])
    started = [
        it["name"] for it in chunks if (it["state"], it["fun"]) == ("saltern_unit", "running")
    ]
    units = (node["components"].get(it["key"], {}).get("unit") for it in node["step"]["actions"])
    assert started == list(filter(None, units))
    assert {"kube-apiserver", "kubelet"} <= {*started}
    stamps = [it for it in chunks if it["fun"] == "stamped"]
    assert len(stamps) == len(node["step"]["actions"]) - 1
    assert all({"sls": SLS["authorize"]} in it["require"] for it in stamps)
    for gate in (it for it in chunks if it.get("parallel")):
        assert any({"wait_for": gate["__id__"]} in it["require"] for it in stamps)
    assert sum("daemon-reload" in it["name"] for it in chunks) == 1


def test_a_stamp_is_held_back_for_a_gate(modules, played):
    node = copy.deepcopy(played[0]["kubelet"])

    def stamped():
        chunks = compiled(modules, "kubelet", in_step(node))
        return {it["name"] for it in chunks if it["fun"] == "stamped"}

    assert "kubelet" in (before := stamped())
    arguments(node, "kubelet")["hold_stamp"] = True
    assert stamped() == before - {"kubelet"}


def test_a_rehearsal_learns_only_what_is_wrong_with_an_sls(modules, played):
    [missing] = modules.saltern_host.sls_errors(["os.pathces"])
    assert "No matching sls found for 'os.pathces'" in missing
    [unrendered] = modules.saltern_host.sls_errors(["saltern.kubelet"])
    assert "no saltern_node pillar" in unrendered
    assert modules.saltern_host.sls_errors(["saltern.orch.reset"]) == []


def test_names_that_look_like_yaml_stay_text(modules, played):
    node = played[0]["register"]
    [chunk] = compiled(modules, "register", in_step(node))
    assert "no" in chunk["nodes"]
    assert chunk["nodes"] == arguments(node, "register")["nodes"]


def test_a_node_is_cleaned_from_the_top_down_and_is_the_clusters_to_the_last(modules, played):
    node = played[0]["clean"]
    guard, *chunks, reload = sorted(
        compiled(modules, "clean", in_step(node)), key=lambda chunk: chunk["order"]
    )
    assert (guard["fun"], guard["failhard"]) == ("unused", True)
    assert guard["etcd_endpoints"]
    assert guard["node"]["servers"]
    deleted = (re.fullmatch(r"/etc/saltern/(\w+)", chunk["name"]) for chunk in chunks)
    order = [match[1] for match in deleted if match]
    assert order == [name for name, *_ in arguments(node, "clean")["components"]]
    assert order[-1] == "host"
    names = [chunk["name"] for chunk in chunks]
    assert names.index("etcd") < names.index("/var/lib/etcd") < names.index("/etc/saltern/etcd")
    assert [it for it in (*chunks, reload) if "daemon-reload" in it["name"]] == [reload]


def test_a_host_is_rebooted_only_once(modules, played):
    node = copy.deepcopy(played[0]["reboot"])
    assert compiled(modules, "reboot", in_step(node))[-1]["fun"] == "nop"
    arguments(node, "reboot")["boot_ids"] = [modules.saltern_host.boot_id()]
    *_, chunk = compiled(modules, "reboot", in_step(node))
    assert chunk["name"].endswith("systemctl reboot")


def test_a_directory_is_emptied_and_stays(states, tmp_path):
    data = tmp_path / "data"
    assert states.saltern_host.emptied(str(data)).changes == {}
    (data / "member").mkdir(parents=True)
    (data / ".hidden").touch()
    (data / "link").symlink_to(tmp_path)
    assert states.saltern_host.emptied(str(data), test=True).result is None
    done = states.saltern_host.emptied(str(data))
    assert done.changes == {"deleted": [".hidden", "link", "member"]}
    assert list(data.iterdir()) == []


def test_no_sls_has_a_condition():
    """Salt looks for a `mod_run_check` that is not there, and the miss loads every module: 2 s."""
    files = [it for it in (tree.root() / "salt").rglob("*") if it.suffix in (".sls", ".jinja")]
    assert files
    condition = re.compile(r"\b(onlyif|unless|creates|check_cmd)\b[\"']?:")
    assert [it for it in files if condition.search(it.read_text())] == []


@pytest.mark.parametrize("action", sorted(SLS.keys() - HARMLESS))
def test_an_action_refuses_outside_a_flows_step(modules, played, action):
    [error] = modules.state.show_low_sls(SLS[action], pillar={"saltern_node": played[0][action]})
    assert (
        f"Only a flow may ask for {'a step' if SLS[action] == SingleState.sls else action}" in error
    )


def test_a_job_that_arrives_after_its_step_does_nothing(modules, played):
    late = in_step(played[0]["etcd"]) | {"saltern_step": "an earlier step's"}
    [error] = modules.state.show_low_sls(SLS["etcd"], pillar=late)
    assert "step is over" in error


def test_a_minion_is_served_its_own_part_of_the_record(salt_fleet, minion, records, tmp_path):
    nodes = {"w2": None, minion.id: {"address": "192.0.2.22", "roles": ["worker"]}}
    world = bootstrapped(tmp_path, nodes=nodes)
    fleet = salt_fleet(silence=120)

    def show(sls):
        call = Call("state.show_low_sls", {"mods": sls, "pillar": {"fresh": True}})
        return fleet.call({minion.id: call}, 120)[minion.id].value

    assert "no saltern_node pillar" in show("saltern.kubelet")[0]
    shutil.copytree(world.store.directory, records / "lab")
    try:
        revisions = {it.get("revision") for it in show("saltern.kubelet")} - {None}
        assert revisions == {world.store.assignments(minion.id).current["kubelet"].revision}
        assert "apiserver" in show("saltern.apiserver")[0]
    finally:
        shutil.rmtree(records / "lab")


def test_the_membership_steps_replace_a_member_of_a_real_etcd(modules, played, tmp_path):
    with Cluster(tmp_path / "etcd", NEW, ["m1", "m2", "m3"], tls=True) as etcd:
        operator, new = etcd["m2"], etcd["s1"]
        shutil.copy(etcd.tls["cert"], tmp_path / "client.crt")
        shutil.copy(etcd.tls["key"], tmp_path / "client.key")

        def apply(action, **step):
            pillar = in_step(played[0][action])
            node = pillar["saltern_node"]
            here = {"url": operator.url, "authority": etcd.tls["ca_bundle"], "folder": tmp_path}
            node["components"]["etcd"] |= {key: str(value) for key, value in here.items()}
            arguments(node, action).update(step)
            [result] = modules.state.apply(SLS[action], pillar=pillar)
            return result

        def succeeds(action, **step):
            result = apply(action, **step)
            assert result.result is True, result.comment
            return result.changes

        operator.ctl("put", "precious", "kept")
        new.start(succeeds("etcd-add-learner", peer_url=new.peer_url)["initial_cluster"])
        eventually(lambda: operator.members().get("s1") == "learner")
        succeeds("etcd-promote", peer_url=new.peer_url)
        succeeds("etcd-move-leader", member="m2")
        eventually(operator.leads)

        old = f"{etcd['m1'].status()['header']['member_id']:x}"
        assert "healthy now" in apply("etcd-remove", member=old, only_if_dead=True).comment
        succeeds("etcd-remove", member=old)
        succeeds("verify-etcd", members=["m2", "m3", "s1"])
        assert operator.members() == dict.fromkeys(["m2", "m3", "s1"], "voter")
        assert new.ctl("get", "precious", "--print-value-only").strip() == "kept"
