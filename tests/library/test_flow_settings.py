"""Each setting reaches the daemons that read it, and no other, on stand-in hosts."""

import json
from datetime import datetime, timezone

import pytest
import tomli
import yaml

from saltern import components, config
from saltern.common import paths, versions
from saltern.common.pki import Keyring
from saltern.components import flannel, toml
from saltern.node.host import network, placed
from tests.library.test_components import HOSTILE, IPV6
from tests.support.clusters import cluster, lab_pillar, merged
from tests.support.world import World, bootstrapped

CRI = "io.containerd.grpc.v1.cri"
CA = Keyring.create("registry", datetime.now(timezone.utc), 1).authorities["etcd"].certificate
DEX = {"connectors": [{"type": "github", "id": "github", "name": "GitHub"}]}
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "data": {"a": "hunter2"}}
SERVERS, POD_HOSTS = ["m1", "m2", "m3"], ["m1", "m2", "m3", "w1", "w2"]
DEFAULT_ISSUER = "https://kubernetes.default.svc.cluster.local"
GPU = {"pools": {"gpu": {"kubelet": {"config": {"maxPods": 9}}}}, "nodes": {"w2": {"pool": "gpu"}}}


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path)


def specs(tmp_path, node, facts=None, **overrides):
    world = World(tmp_path, cluster(**overrides))
    world.fleet.hosts[node].facts = facts or {}
    changes = (
        it
        for step in world.flow("bootstrap").preview().steps
        for it in getattr(step, "changes", ())
    )
    return {it.component: it.spec for it in changes if it.node == node}


def text(spec, ending):
    [found] = [it.text for path, it in spec.files.items() if path.endswith(ending)]
    return found


def files(world):
    return {
        name: {k: v for k, v in it.files.items() if v} for name, it in world.fleet.hosts.items()
    }


@pytest.mark.parametrize(
    ("given", "restarts", "shown"),
    [
        ({"api": {"files": {"a": "hunter2"}}}, {"kube-apiserver": SERVERS}, "a is new"),
        (GPU, {"kubelet": ["w2"]}, "maxPods (unset) -> 9"),
        ({"containerd": {"version": "2.1.4"}}, {"containerd": POD_HOSTS}, "drain w1"),
        (
            {"registries": {"r.test": {"username": "u", "password": "hunter2"}}},
            {"containerd": POD_HOSTS},
            "registry r.test (unset) -> a login",
        ),
        (
            {"proxy": {"https": "http://u:hunter2@p.test"}},
            {"containerd": POD_HOSTS},
            "http://p.test",
        ),
        (
            {"coredns": {"zones": {"corp.test": "192.0.2.53"}}},
            {},
            "corp.test (unset) -> 192.0.2.53",
        ),
        ({"addons": {"a": {"manifest": SECRET}}}, {}, "a (unset) -> Secret a"),
    ],
    ids=lambda it: next(iter(it), "") if isinstance(it, dict) else "",
)
def test_a_setting_is_shown_restarts_its_readers_and_is_undone(lab, given, restarts, shown):
    before, starts = files(lab), lab.starts()
    result = lab.edit(**given).run("update")
    restarted = {(unit, name) for name, it in lab.starts().items() for unit in it - starts[name]}
    assert restarted == {(unit, name) for unit, names in restarts.items() for name in names}
    assert shown in result.plan
    assert "hunter2" not in str([lab.said, lab.events, lab.fleet.calls, lab.store.history()])
    assert lab.flow("update").preview().steps == []
    lab.edit().run("update")
    assert files(lab) == before


def test_a_replacement_gets_the_recorded_text_even_if_the_file_is_gone(lab):
    raw = merged(lab_pillar(), {"api": {"files": {"a": "salt://a"}}, "profile": "cis"})
    lab.use(config.load(raw, {"a": b"first"}.get)).run("update")
    lab.use(config.load(raw, {}.get))
    assert "no such file" in lab.refusal("update")
    lab.run("removal", target="m1")
    assert lab.fleet.hosts["s1"].text("apiserver", paths.user_file("apiserver", "a")) == "first"
    assert "User=etcd" in lab.fleet.hosts["s1"].text("etcd", paths.unit("etcd"))


def test_a_missing_file_does_not_stop_a_removal_under_an_old_record(lab):
    old = lab.on_disk()
    raw = merged(lab_pillar(), {"addons": {"a": "salt://a"}})
    lab.use(config.load(raw, {"a": json.dumps(SECRET).encode()}.get)).run("update")
    for name, content in old.items():
        (lab.records / name).write_bytes(content)
    lab.use(config.load(raw, {}.get)).fleet.power_off("m1")
    lab.run("removal", target="m1")
    assert "hunter2" in lab.fleet.hosts["admin"].everything()


def test_a_first_addon_that_fails_is_taken_out_again(lab):
    lab.fleet.poison = "hunter2"
    assert (
        "Rolled back: admin" in lab.edit(addons={"a": {"manifest": SECRET}}).attempt("update").text
    )
    assert lab.fleet.hosts["admin"].files[components.SITE_ADDONS] == {}
    lab.run("update", cancel=True)


def test_a_pool_reaches_new_nodes_only_once_it_is_recorded(lab):
    given = merged(
        GPU, {"nodes": {"w3": {"address": "192.0.2.23", "roles": "worker", "pool": "gpu"}}}
    )
    assert "the pool gpu" in lab.edit(**given).refusal("bootstrap")
    lab.run("update")
    lab.run("bootstrap")
    assert '"maxPods": 9' in lab.fleet.hosts["w3"].everything()
    assert (
        "w2 is in the pool gpu, and s1 is not"
        in lab.run("removal", target="w2", replacement="s1").text
    )


def test_flags_compose(tmp_path):
    api = {
        "enable-admission-plugins": "PodNodeSelector",
        "authorization-mode": "Webhook",
        "service-account-issuer": ["https://a.test", DEFAULT_ISSUER],
        "profiling": None,
        "admission-control-config-file": "a.yaml",
    }
    kubelet = {
        "feature-gates": {"A": True, "B": True},
        "register-with-taints": "a:NoExecute",
        "v": 1,
    }
    own = specs(
        tmp_path,
        "m1",
        api={"extra_args": api, "files": {"a.yaml": {"a": HOSTILE}}},
        etcd={"extra_args": {"cipher-suites": ["A", "B"]}},
        kubelet={"extra_args": kubelet},
        pools={"a": {"kubelet": {"extra_args": {"feature-gates": {"B": False}, "v": None}}}},
        nodes={"m1": {"pool": "a"}},
    )
    unit = text(own["apiserver"], ".service")
    assert "--enable-admission-plugins=NodeRestriction,PodNodeSelector" in unit
    assert "--authorization-mode=Node,RBAC,Webhook" in unit
    assert 0 < unit.index("issuer=https://a.test") < unit.index(f"issuer={DEFAULT_ISSUER}")
    assert "--profiling" not in unit
    assert "config-file=/etc/saltern/apiserver/files/a.yaml" in unit
    assert yaml.safe_load(text(own["apiserver"], "a.yaml")) == {"a": HOSTILE}
    assert "--cipher-suites=A,B" in text(own["etcd"], ".service")
    shown = own["kubelet"].shown
    assert (shown["--feature-gates"], shown.get("--v")) == ("A=true,B=false", None)
    assert shown["--register-with-taints"].endswith("control-plane:NoSchedule,a:NoExecute")


def test_a_configuration_file_turns_off_nothing_that_flags_gave(tmp_path):
    names = {"authentication-config": "n.yaml", "authorization-config": "z.yaml"}
    authorizers = [{"type": "Node"}, {"type": "RBAC"}]
    own = specs(
        tmp_path,
        "m1",
        dex=DEX,
        api={
            "extra_args": names,
            "files": {
                "n.yaml": "jwt: [{issuer: {url: other}}]",
                "z.yaml": {"authorizers": authorizers},
            },
        },
        scheduler={
            "extra_args": {"config": "s.yaml"},
            "files": {"s.yaml": {"clientConnection": {"qps": 9}}},
        },
        kubelet={"config": {"evictionHard": {"memory.available": "1Gi", "nodefs.available": None}}},
    )
    assert not [
        it for it in own["apiserver"].shown if it.startswith(("--oidc", "--authorization-mode"))
    ]
    other, dex = json.loads(text(own["apiserver"], "/n.yaml"))["jwt"]
    assert (other["issuer"]["url"], dex["issuer"]["url"]) == ("other", "https://192.0.2.10:32000")
    assert dex["claimMappings"]["groups"]["prefix"] == "oidc:"
    assert json.loads(text(own["scheduler"], "s.yaml")) == {
        "clientConnection": {"kubeconfig": paths.kubeconfig("scheduler"), "qps": 9},
        "enableProfiling": False,
    }
    hard = json.loads(text(own["kubelet"], "config.yaml"))["evictionHard"]
    assert [hard.get(f"{it}.available") for it in ("memory", "nodefs", "imagefs")] == [
        "1Gi",
        None,
        "15%",
    ]
    [connector] = json.loads(text(own["dex"], "config.yaml"))["connectors"]
    assert connector["config"] == {"redirectURI": "https://192.0.2.10:32000/callback"}


def test_tokens_and_secrets_that_exist_are_not_broken(lab):
    def flagged(flag, value, **files):
        return lab.edit(api={"extra_args": {flag: value}, "files": files})

    refusal = flagged("service-account-issuer", "https://a.test").refusal("update")
    assert f"[https://a.test, {DEFAULT_ISSUER}]" in refusal
    flagged("service-account-issuer", ["https://a.test", DEFAULT_ISSUER]).flow("update").preview()
    assert "no longer be read" in flagged("encryption-provider-config", "a", a="b").refusal(
        "update"
    )
    key = lab.store.load().keyring.encryption_key
    flagged("encryption-provider-config", "a", a=f"secret: {key}").flow("update").preview()


def test_containerd_reads_its_registries_runtimes_and_proxy(tmp_path):
    nvidia = {"runtime_type": "io.containerd.runc.v2", "options": {"BinaryName": HOSTILE}}
    own = specs(
        tmp_path,
        "w1",
        containerd={"config": {"plugins": {CRI: {"containerd": {"runtimes": {"nvidia": nvidia}}}}}},
        registries={
            "docker.io": {
                "mirrors": ["z.test:5000/v2/hub", "http://a.test"],
                "username": "u",
                "password": HOSTILE,
            },
            "z.test:5000": {"ca": CA},
        },
        proxy={"https": "http://p.test:3128", "no_proxy": "*.corp.test"},
    )
    spec = own["containerd"]
    cri = tomli.loads(text(spec, "config.toml"))["plugins"][CRI]
    assert cri["containerd"]["runtimes"]["nvidia"]["options"] == {
        "BinaryName": HOSTILE,
        "SystemdCgroup": True,
    }
    assert cri["registry"]["configs"]["registry-1.docker.io"]["auth"]["password"] == HOSTILE
    assert spec.files["/etc/containerd/config.toml"].mode == "0600"
    hosts = tomli.loads(text(spec, "docker.io/hosts.toml"))["host"]
    assert list(hosts) == ["https://z.test:5000/v2/hub", "http://a.test"]
    assert spec.files[hosts["https://z.test:5000/v2/hub"]["ca"]].text == CA
    assert ",10.244.0.0/16,10.96.0.0/16,.svc,.cluster.local,.corp.test" in text(spec, "proxy.env")
    assert all(it.url.startswith("file:") and len(it.proxied) == 2 for it in own["host"].downloads)


def test_any_data_is_read_back_from_toml():
    data = {
        "a": [1, 2.5, {"b.c": "\x7f\0\u2028\U0001f600"}],
        "": {"d": {}, HOSTILE: {"e": True}, "f": HOSTILE},
    }
    assert tomli.loads("\n".join(toml.document(data).splitlines())) == data


@pytest.mark.parametrize(
    ("facts", "given", "refusal", "way_on"),
    [
        (
            {"nameservers": ["192.0.2.1", "127.0.0.1"]},
            {},
            "forward to itself",
            {"coredns": {"upstreams": "192.0.2.53"}},
        ),
        ({"nameservers": []}, {}, "no nameserver", {"coredns": {"upstreams": "192.0.2.53"}}),
        ({"swap": True}, {}, "has swap on", {"kubelet": {"extra_args": {"fail-swap-on": False}}}),
        ({"swap": True}, {}, "has swap on", {"kubelet": {"config": {"failSwapOn": False}}}),
        (
            {},
            {"kubernetes": {"version": "1.36.0"}},
            "1.6.20 is too old",
            {"containerd": {"version": "2.2.0"}},
        ),
        (
            {"cgroup_v2": False},
            {"kubernetes": {"version": "1.35.0"}, "containerd": {"version": "2.2.0"}},
            "cgroup v1",
            {"kubernetes": {"version": "1.34.3"}},
        ),
        (
            {"cpu": "aarch64"},
            {"etcd": {"version": "3.4.30"}},
            "arm64",
            {"etcd": {"version": "3.5.16"}},
        ),
    ],
)
def test_a_host_that_cannot_run_the_settings_is_refused(tmp_path, facts, given, refusal, way_on):
    world = World(tmp_path).edit(**given)
    world.fleet.hosts["m1"].facts = facts
    assert refusal in world.refusal("bootstrap")
    assert world.edit(**merged(given, way_on)).flow("bootstrap").preview().steps


@pytest.mark.parametrize(
    ("system", "release"), [("Debian", "11"), ("Ubuntu", "20.04"), ("Rocky", "9.4")]
)
def test_a_distribution_is_refused_by_name(tmp_path, system, release):
    world = World(tmp_path)
    world.fleet.hosts["w1"].facts = {"os": system, "release": release}
    assert f"w1 runs {system} {release}. Saltern supports Debian 12 and" in world.refusal(
        "bootstrap"
    )


def test_etcd_3_7_needs_3_6_11_first():
    [problem] = versions.upgrade_problems("etcd", ["3.6.0"], "3.7.0")
    assert "3.6.11" in problem
    assert versions.upgrade_problems("etcd", ["3.6.11"], "3.7.0") == []


def test_ipv6_keeps_an_advertised_route_and_fits_its_longer_header(tmp_path):
    route = "{0} 00 {0} 00 {0} 00000400 00000001 00000000 {1} {2}\n".format
    (tmp_path / "routes").write_text(
        route("0" * 32, "00450003", "eth0.7") + route("0" * 32, "00000003", "eth1")
    )
    advertised = network.ra_interfaces(tmp_path / "routes")
    sysctls = specs(tmp_path, "w1", {"ra_interfaces": advertised}, **IPV6)["host"].inputs["sysctls"]
    assert next(iter(sysctls.items())) == ("net.ipv6.conf.eth0/7.accept_ra", 2)
    assert flannel.network(cluster(**IPV6), 1500)["Backend"]["MTU"] - 50 == 1430


def test_a_reinstalled_host_is_not_given_its_old_interfaces_sysctl(tmp_path):
    world = World(tmp_path, cluster(**IPV6))
    world.fleet.hosts["w1"].facts = {"ra_interfaces": ["eth0"]}
    world.run("bootstrap")
    world.fleet.wipe("w1")
    world.fleet.hosts["w1"].facts = {"ra_interfaces": ["ens3"]}
    world.run("bootstrap")
    advertised = [name for name in world.fleet.hosts["w1"].sysctls if "accept_ra" in name]
    assert advertised == ["net.ipv6.conf.ens3.accept_ra"]


def test_containers_get_a_usual_limit_of_open_files(tmp_path):
    spec = specs(tmp_path, "w1", {"sysctls": {"fs.nr_open": "1073741816"}})["containerd"]
    assert "LimitNOFILE=1048576" in text(spec, "saltern.conf")


@pytest.mark.parametrize(
    ("tag", "path"), [("v0.26.7", "/healthz"), ("latest", "/healthz"), ("v0.29.0", "/readyz")]
)
def test_flannel_is_asked_only_what_its_release_answers(tmp_path, tag, path):
    manifest = text(
        specs(tmp_path, "admin", flannel={"image": f"r.test:5000/flannel:{tag}"})["addon_flannel"],
        ".yaml",
    )
    *_, daemon_set = yaml.safe_load_all(manifest)
    assert (
        daemon_set["spec"]["template"]["spec"]["containers"][0]["readinessProbe"]["httpGet"]["path"]
        == path
    )


def test_dex_is_reached_through_an_admin_node_that_becomes_a_worker(tmp_path):
    world = bootstrapped(tmp_path, dex=DEX)
    world.edit(dex=DEX, nodes={"admin": {"roles": ["admin", "worker"]}}).run("bootstrap")
    assert "externalTrafficPolicy: Cluster" in world.fleet.hosts["admin"].everything()
    assert ("m1", "verify-issuer") in world.fleet.log


@pytest.mark.parametrize("addons", [{}, {"network": {"manifest": SECRET}}])
def test_only_a_network_that_is_to_come_is_waited_for(tmp_path, addons):
    world = World(tmp_path).edit(cni={"plugin": "none"}, kube_proxy={"mode": "none"}, addons=addons)
    planned = {
        it.key: it
        for step in world.flow("bootstrap").preview().all_steps
        for _, it in step.all_actions
    }
    assert "kube_proxy" not in planned
    assert not planned["addon_coredns"].wait
    assert ("verify-pods" in planned, "addon_site" in planned) == (bool(addons), bool(addons))


def test_a_node_deletes_only_the_files_that_it_was_given(tmp_path):
    kept, dropped, theirs = tmp_path / "kept", tmp_path / "own/dropped", tmp_path / "theirs"
    placed.keep_only(tmp_path, [str(kept), str(dropped)])
    dropped.parent.mkdir()
    for path in (kept, dropped, theirs):
        path.touch()
    placed.keep_only(tmp_path, [str(kept)])
    assert sorted(it.name for it in tmp_path.iterdir()) == ["files.json", "kept", "theirs"]


def test_a_new_mtu_says_which_pods_keep_the_old_one(tmp_path):
    [warning] = bootstrapped(tmp_path).edit(flannel={"mtu": 1400}).run("update").warnings
    assert "New Pods get an MTU of 1350" in warning
    assert "keep an MTU of 1450" in warning


def test_ipv6_nodes_cannot_keep_their_subnets_in_etcd(tmp_path):
    in_etcd = {"subnet_manager": "etcd", "give_every_node_full_etcd_access": True}
    assert "the same subnet" in World(tmp_path, cluster(**IPV6, flannel=in_etcd)).refusal(
        "bootstrap"
    )
