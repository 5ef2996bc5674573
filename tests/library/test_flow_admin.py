"""No node is special: admin nodes die and are replaced, and flows go on without them."""

import pytest

from saltern.common import paths
from saltern.node.host import facts
from tests.support import advice, format1
from tests.support.clusters import ldap
from tests.support.world import bootstrapped

DEX = {"connectors": [ldap()]}
WITH_ETCD = {"admin": {"roles": ["admin", "etcd"]}, "m3": {"roles": ["control-plane"]}}
SECOND = {"a2": {"address": "192.0.2.9", "roles": ["admin"]}}
SERVERS = ("m1", "m2", "m3")


def api_starts(world, names=SERVERS):
    return {name: world.fleet.hosts[name].starts["kube-apiserver"] for name in names}


def served_names(world, node="m1"):
    return world.store.assignments(node).current["apiserver"].spec.identities["server"].hosts


def manifest(world, node):
    return world.fleet.hosts[node].text("addon_coredns", paths.manifest("addon_coredns"))


def assert_settled(world):
    assert not world.run("update").has_changes
    assert world.status()["healthy"]


@pytest.mark.parametrize("is_dead", [False, True])
@pytest.mark.parametrize("nodes", [{}, WITH_ETCD], ids=["alone", "with etcd"])
def test_one_command_replaces_the_admin_node_and_restarts_no_api_server(tmp_path, nodes, is_dead):
    world = bootstrapped(tmp_path, nodes=nodes)
    roles, starts = world.state.nodes["admin"].node.roles, api_starts(world)
    if is_dead:
        world.fleet.power_off("admin")
    result = world.run("removal", target="admin")
    assert world.state.nodes["s1"].node.roles == roles
    assert "192.0.2.31" in served_names(world)
    assert "192.0.2.10" not in served_names(world)
    assert api_starts(world) == starts
    assert manifest(world, "s1")
    assert is_dead or not world.fleet.hosts["admin"].files
    assert "at 192.0.2.31 from now on" in result.text
    assert not world.fleet.kubectl_works(world.fleet.hosts["admin"])
    assert ("saltern.orch.rotate" in result.text) == (is_dead and "etcd" in roles)
    assert_settled(world)


def test_dexs_issuer_follows_the_admin_node_and_nothing_pending_does(tmp_path):
    world = bootstrapped(tmp_path, dex=DEX)
    world.edit(dex=DEX, coredns={"replicas": 5}, api={"extra_args": {"v": 5}})
    before = manifest(world, "admin")
    world.run("removal", target="admin")
    m1 = world.fleet.hosts["m1"]
    assert m1.flag("apiserver", "oidc-issuer-url") == "https://192.0.2.31:32000"
    assert '"issuer": "https://192.0.2.31:32000"' in m1.everything()
    assert "192.0.2.10" not in m1.everything()
    assert "--v=5" not in m1.everything()
    assert manifest(world, "s1") == before


@pytest.mark.parametrize("nodes", [{}, WITH_ETCD], ids=["alone", "with etcd"])
def test_with_no_spare_a_control_plane_node_takes_the_role(tmp_path, nodes):
    world = bootstrapped(tmp_path, nodes={**nodes, "s1": None})
    world.fleet.power_off("admin")
    world.run("removal", target="admin")
    [node] = world.state.holders("admin")
    assert f"bind {world.pillar.nodes[node].address}:6443" in world.fleet.hosts[node].everything()
    assert len(world.fleet.voters) == 3
    assert_settled(world)


@pytest.mark.parametrize(
    ("edit", "new"),
    [
        ({"admin": {"address": "192.0.2.19"}}, "s1"),
        ({"admin": None, "s1": {"roles": ["admin"]}}, "s1"),
        ({"admin": {"roles": []}, "w2": {"roles": ["admin", "worker"]}}, "w2"),
    ],
)
def test_the_removal_that_an_edit_calls_for_is_accepted(tmp_path, edit, new):
    world = bootstrapped(tmp_path).edit(nodes=edit)
    [given] = [it for flow, it in advice.commands(world.refusal("update")) if flow == "removal"]
    world.run("removal", **given)
    assert world.state.holders("admin") == [new]
    assert_settled(world)


def test_a_reinstalled_admin_node_with_etcd_replaces_itself(tmp_path):
    world = bootstrapped(tmp_path, nodes=WITH_ETCD)
    world.fleet.wipe("admin")
    [(flow, given)] = advice.commands(world.refusal("bootstrap"))
    world.run(flow, **given)
    assert world.fleet.voters == ["admin", "m1", "m2"]
    assert_settled(world)


@pytest.mark.parametrize(
    ("flow", "given"),
    [
        ("removal", {"target": "m1"}),
        ("removal", {"target": ["w1"]}),
        ("removal", {"target": "m1", "cancel": True}),
        ("bootstrap", {"skip": "admin"}),
        ("update", {"skip": "admin", "restart": "kubelet"}),
        ("update", {"cancel": True}),
        ("defrag", {}),
        ("renew", {}),
        ("restore", {"snapshot": "latest", "confirm": "lab"}),
        ("restore", {"snapshot": "latest", "record_only": True}),
        ("reset", {"confirm": "lab", "powered_off": "admin"}),
    ],
)
def test_flows_run_while_the_admin_node_is_down(tmp_path, flow, given):
    world = bootstrapped(tmp_path, dex=DEX)
    world.fleet.power_off("admin")
    world.snapshot()
    assert world.status()["nodes"]["w1"]["ready"] is True
    world.run(flow, **given)


@pytest.mark.parametrize("target", ["m1", "admin"])
def test_a_released_cluster_needs_no_update_before_it_can_do_without_its_admin(tmp_path, target):
    world = format1.load("idle", tmp_path)
    world.fleet.power_off("admin")
    assert " kubectl" in world.run("removal", target=target).steps[0].title


def test_a_restore_that_leaves_out_the_last_admin_node_hands_its_role_on(tmp_path):
    world = bootstrapped(tmp_path, nodes=WITH_ETCD)
    world.snapshot()
    world.fleet.power_off("admin", "m2")
    world.run("restore", snapshot="latest", powered_off=["admin", "m2"])
    assert world.state.holders("admin") == ["m1"]
    assert manifest(world, "m1")


def test_a_second_admin_node_does_not_move_the_issuer(tmp_path):
    world = bootstrapped(tmp_path, dex=DEX).edit(dex=DEX, nodes=SECOND)
    starts = api_starts(world)
    world.run("bootstrap")
    assert {"192.0.2.9", "192.0.2.10"} <= {*served_names(world)}
    assert api_starts(world) == starts
    assert_settled(world)
    world.run("removal", target="admin", shrink=True)
    assert "192.0.2.9:" in world.fleet.hosts["m1"].flag("apiserver", "oidc-issuer-url")


def test_an_admin_node_that_missed_updates_brings_back_no_old_add_on(tmp_path):
    world = bootstrapped(tmp_path, nodes=SECOND)
    world.fleet.power_off("a2")
    for replicas in (3, 4, 5):
        world.edit(nodes=SECOND, coredns={"replicas": replicas}).run("update", skip="a2")
    world.fleet.power_on("a2")
    world.run("bootstrap")
    assert "replicas: 5" in manifest(world, "a2")
    assert manifest(world, "a2") == manifest(world, "admin")


@pytest.mark.parametrize("replacement", ["s1", "m2"])
def test_a_cancel_takes_the_role_back(tmp_path, replacement):
    world = bootstrapped(tmp_path, dex=DEX)
    before = world.fleet.hosts[replacement].files.keys() - set()
    world.fleet.failing = {(replacement, "addon_dex")}
    assert not world.attempt("removal", target="admin", replacement=replacement).ok
    world.fleet.failing = set()
    world.run("removal", target="admin", cancel=True)
    assert world.fleet.hosts[replacement].files.keys() == before
    assert_settled(world)


def test_the_last_admin_node_and_the_masters_host_are_protected(tmp_path):
    world = bootstrapped(tmp_path)
    assert "last admin node" in world.refusal("removal", target="admin", shrink=True)
    world.fleet.hosts["admin"].facts = {"boot_id": facts.boot_id()}
    assert "master's own host" in world.refusal("removal", target="admin", decommission=True)


@pytest.mark.parametrize("is_dead", [False, True])
def test_a_control_plane_replacement_restarts_no_other_api_server(tmp_path, is_dead):
    world = bootstrapped(tmp_path)
    starts = api_starts(world, ["m2", "m3"])
    if is_dead:
        world.fleet.power_off("m1")
    world.run("removal", target="m1")
    assert api_starts(world, ["m2", "m3"]) == starts
    assert (
        "server m2 192.0.2.12:2379\n    server m3 192.0.2.13:2379\n    server s1 "
        in world.fleet.hosts["m2"].everything()
    )
    assert "192.0.2.11" not in world.fleet.hosts["m2"].everything()
    assert (("m1", "etcd-release-clients") in world.fleet.log) != is_dead


def test_a_released_cluster_gets_the_etcd_proxy_from_its_first_whole_update(tmp_path):
    world = format1.load("idle", tmp_path)

    def proxied():
        hosts = world.fleet.hosts
        return [
            name for name in SERVERS if ":23790" in hosts[name].flag("apiserver", "etcd-servers")
        ]

    world.run("bootstrap")
    world.run("update", only="m1")
    assert proxied() == []
    world.run("update")
    assert proxied() == list(SERVERS)
    assert not world.fleet.outages


def test_the_proxy_that_a_cancelled_update_leaves_in_use_stays(tmp_path):
    world = bootstrapped(tmp_path, etcd={"proxy": False}).edit()
    world.fleet.failing = {("m2", "apiserver")}
    assert not world.attempt("update").ok
    world.fleet.failing = set()
    world.run("update", cancel=True)
    world.run("bootstrap")
    assert world.fleet.hosts["m1"].runs("saltern-etcd-proxy")
