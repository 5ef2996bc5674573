"""Adoption, on stand-in hosts that have the real kubeadm's files."""

import json

import pytest
from cryptography import x509

from saltern.common import paths
from saltern.common.pki import host_names
from tests.support.kubeadm import KubeadmWorld
from tests.support.outcomes import assert_settled, holding, played
from tests.support.world import bootstrapped


@pytest.fixture
def world(tmp_path):
    return KubeadmWorld.new(tmp_path)


def providers(world, node="m2"):
    host = world.fleet.hosts[node]
    text = host.text("apiserver", host.flag("apiserver", "encryption-provider-config"))
    return [kind for it in json.loads(text)["resources"][0]["providers"] for kind in it]


def test_an_adopted_cluster_keeps_its_keys_and_is_like_any_other(world):
    world.described(hooks={"before_join": ["site.disks"]})
    fleet, pki = world.fleet, world.directory / "hosts/m1/pki"
    ca_key = (pki / "ca.key").read_text()
    world.run("adopt")
    assert fleet.without_ca_keys == {"m1", "m2", "m3"}
    assert [key.split(":")[2] for key in fleet.secrets] == ["secretbox"]
    assert not any("site.disks" in action for _, action in fleet.log)
    assert not fleet.has_tokens
    assert not played(world, "drain", "containerd")
    assert_settled(world)

    m2 = fleet.hosts["m2"]
    issued = m2.text("apiserver", paths.certificate("apiserver", "server")).encode()
    ca = x509.load_pem_x509_certificate((pki / "ca.crt").read_bytes())
    x509.load_pem_x509_certificate(issued).verify_directly_issued_by(ca)
    assert (pki / "sa.key").read_text() in m2.everything()
    assert (m2.flag("apiserver", "event-ttl"), m2.flag("etcd", "peer-cert-allowed-cn")) == (
        "2h",
        "etcd-peer",
    )
    assert m2.flag("apiserver", "kubelet-certificate-authority")
    assert holding(world, ca_key.split()[4]) == []
    assert providers(world) == ["secretbox", "identity"]
    assert world.flow("adopt").preview().steps == []

    world.run("removal", target="m1", replacement="s1")
    assert providers(world, "s1") == ["secretbox", "identity"]


def test_with_nothing_to_adopt_no_pause_is_foretold(tmp_path):
    plan = bootstrapped(tmp_path, nodes={"m2": None, "m3": None}).flow("adopt").preview()
    assert plan.headline == "Nothing to adopt."
    assert plan.warnings == ["nodes: m1 is the only etcd member. Three would tolerate a failure."]


def test_clients_verify_a_name_that_both_kinds_of_api_server_have(world):
    world.run("adopt")
    theirs = (world.directory / "hosts/m1/pki/apiserver.crt").read_text()
    ours = world.fleet.hosts["m1"].text("apiserver", paths.certificate("apiserver", "server"))
    names = {*host_names(theirs)} & {*host_names(ours)}
    for component in ("admin", "controller_manager", "scheduler", "kubelet", "kube_proxy"):
        kubeconfig = world.fleet.hosts["m1"].text(component, paths.kubeconfig(component))
        assert json.loads(kubeconfig)["clusters"][0]["cluster"]["tls-server-name"] in names


def test_the_plan_names_no_addon_that_it_leaves_alone(world):
    titles = [step.title for step in world.flow("adopt").preview().steps]
    assert [title for title in titles if title.startswith("apply")] == ["apply CoreDNS"]


def test_plain_secrets_are_read_until_a_rotation_and_again_after_a_restore(world):
    world.run("adopt")
    first = min(world.store.snapshots.iterdir())
    world.run("rotate", what="encryption-key")
    assert providers(world) == ["secretbox"]
    world.fleet.log.clear()
    world.run("restore", snapshot=str(first), confirm="lab")
    assert providers(world) == ["secretbox", "identity"]
    assert played(world, "verify-pods")  # over the site's own network


def test_the_preview_shows_each_flag_that_will_differ_and_changes_nothing(world):
    world.described(api={"extra_args": {"event-ttl": "3h"}}, kubelet={"config": {"maxPods": 9}})
    shown = world.flow("adopt").preview().render()
    for line in (
        "kube-apiserver: --event-ttl 2h -> 3h",
        "kube-apiserver: --enable-bootstrap-token-auth true -> (unset)",
        "etcd: --peer-cert-allowed-cn (unset) -> etcd-peer",
        "kubelet: maxPods (unset) -> 9",
    ):
        assert line in shown
    assert "--snapshot-count" not in shown
    assert (world.fleet.log, world.on_disk()) == ([], {})


def test_the_snapshot_comes_first_and_the_leader_last(world):
    world.run("adopt")
    steps = "".join(world.said).partition("[ 1/")[2]
    assert steps.index("take a snapshot") < steps.index("take over")
    assert list(dict.fromkeys(played(world, "apiserver"))) == ["m2", "m3", "m1"]


def test_a_control_plane_node_can_be_the_admin(world):
    world.fleet.objects["endpoint_addresses"] = ["192.0.2.99"]
    world.described().run("adopt")
    assert "bind 192.0.2.11" not in (text := world.fleet.hosts["m1"].everything())
    assert "bind 127.0.0.1:6443" in text
    assert_settled(world)


@pytest.mark.parametrize("failing", ["apiserver", "etcd", "scheduler", "kube_proxy"])
def test_a_node_that_fails_goes_back_whole_and_the_same_command_finishes(world, failing):
    fleet, before = world.fleet, set(world.fleet.static["m3"])
    fleet.failing.add(("m3", failing))
    outcome = world.attempt("adopt")
    assert "Rolled back: m3" in outcome.text
    assert '"cancel": true' in outcome.text
    assert fleet.static["m3"] == before
    assert fleet.without_proxy_pod == {"m2"}
    assert providers(world) == ["identity", "secretbox"]
    for flow, given in {
        "update": {},
        "removal": {"target": "w1"},
        "reset": {"confirm": "lab"},
    }.items():
        assert "kubeadm still runs part" in world.refusal(flow, **given)
    fleet.failing.clear()
    world.run("adopt")
    assert "m2" not in played(world, "kubelet")
    assert_settled(world)


def test_a_cancel_gives_every_node_back_and_leaves_no_record(world):
    fleet = world.fleet
    before = {name: set(static) for name, static in fleet.static.items()}
    fleet.useless = "hostname-override=w2"
    assert "Rolled back: w2" in world.attempt("adopt").text
    world.run("adopt", cancel=True)
    assert (fleet.static, fleet.without_proxy_pod, fleet.has_tokens) == (before, set(), True)
    assert world.store.load() is None
    assert "nothing to cancel" in world.refusal("adopt", cancel=True)


def test_past_the_point_of_no_return_a_dead_node_can_be_replaced(world):
    world.fleet.after["m1", "kubeadm-retire"] = lambda: world.fleet.power_off("m3")
    assert "cancel" not in world.attempt("adopt").text
    assert "cannot be cancelled" in world.refusal("adopt", cancel=True)
    assert "saltern.orch.removal" in world.refusal("adopt")
    world.run("removal", target="m3", replacement="s1")
    world.run("adopt")
    assert providers(world, "s1") == ["secretbox", "identity"]
    assert world.state.unfinished == {}


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"kubernetes": {"version": "1.34.3"}}, "the cluster runs 1.33.4"),
        ({"kubernetes": {"service_cidr": "10.97.0.0/16"}}, "service_cidr: must be '10.96.0.0/12'"),
        ({"cni": {"plugin": "flannel"}}, "cni.plugin: must be 'none'"),
        ({"containerd": {"managed": True}}, "containerd.managed: must be"),
        ({"api": {"extra_sans": []}}, "extra_sans: lacks m1"),
        (
            {"api": {"extra_args": {"service-account-issuer": "https://a.test"}}},
            "every Pod's token",
        ),
        ({"nodes": {"m3": {"roles": ["control-plane"]}}}, "the etcd role to m1, m2 and m3"),
        ({"nodes": {"w2": {"roles": []}}}, "Node w2 at 192.0.2.22 is not matched"),
        ({"nodes": {"s1": {"roles": ["worker"]}}}, "no Node has the node_name and address of s1"),
    ],
)
def test_a_pillar_that_describes_another_cluster_is_refused(world, edit, said):
    assert said in world.described(**edit).refusal("adopt")


def test_control_plane_nodes_must_agree_on_the_keys(world):
    pki = world.directory / "hosts/m2/pki"
    (pki / "sa.key").write_text((pki / "ca.key").read_text())
    assert "the keys on m2 are not those on m1" in world.refusal("adopt")


def test_a_bootstrap_does_not_overwrite_it(world):
    assert "kubelet.service that Saltern did not install" in world.refusal("bootstrap")
