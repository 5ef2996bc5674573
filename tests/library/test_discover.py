"""`saltern.discover`, on the files that the real kubeadm writes."""

import re
import shutil
from pathlib import Path

import pytest
import yaml

from saltern import config
from saltern.common import pki
from saltern.common.errors import Refused
from saltern.flows.adopt import corefile
from saltern.node.host import kubeadm
from saltern_cli import pillar_file
from tests.support.kubeadm import COREFILE, KubeadmWorld

MEMBER = {"roles": ["control-plane", "etcd"]}


@pytest.fixture
def world(tmp_path):
    return KubeadmWorld.new(tmp_path)


def mounted(world, component, flag, text):
    """A file that the flag names by another path than the host's."""
    (directory := world.directory / flag).mkdir()
    (directory / "file.yaml").write_text(text)

    def edit(spec, container):
        spec["volumes"].append({"name": flag, "hostPath": {"path": str(directory)}})
        container["volumeMounts"].append({"name": flag, "mountPath": f"/site/{flag}"})
        container["command"].append(f"--{flag}=/site/{flag}/file.yaml")

    world.fleet.edit_pod(component, edit)
    return str(directory / "file.yaml")


def test_a_plain_cluster_has_a_short_pillar(world):
    found, _ = world.discover()
    assert found["obstacles"] == []
    assert found["saltern"] == {
        "name": "lab",
        "nodes": {
            "admin": {"address": "192.0.2.10", "roles": ["admin"]},
            **{f"m{n}": {"address": f"192.0.2.1{n}", **MEMBER} for n in "123"},
            **{f"w{n}": {"address": f"192.0.2.2{n}", "roles": ["worker"]} for n in "12"},
        },
        "kubernetes": {"version": "1.33.4", "service_cidr": "10.96.0.0/12"},
        "etcd": {
            "version": "3.5.16",
            "extra_args": {
                "experimental-initial-corrupt-check": "true",
                "experimental-watch-progress-notify-interval": "5s",
                "listen-metrics-urls": "http://127.0.0.1:2381",
                "snapshot-count": "10000",
            },
        },
        "api": {
            "external_fqdn": "api.lab.test",
            "backend_port": 6443,
            "extra_sans": ["m1"],
            "extra_args": {"event-ttl": "2h"},
        },
        "coredns": {"image": "registry.k8s.io/coredns/coredns:v1.12.0"},
        "containerd": {"managed": False},
        "cni": {"plugin": "none"},
    }
    assert (world.fleet.log, world.on_disk()) == ([], {})


def test_the_text_is_that_pillar_and_the_sites_text_stays_text(world, tmp_path):
    text = "kind: AdmissionConfiguration\n# {{ not jinja }} {% nor this %}\n"
    mounted(world, "apiserver", "admission-control-config-file", text)
    mounted(
        world,
        "apiserver",
        "audit-policy-file",
        "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}",
    )
    mounted(world, "scheduler", "config", "{kind: K, clientConnection: {kubeconfig: /a, qps: 9}}")
    world.fleet.add_flag("apiserver", "--audit-log-maxage=010")
    found, printed = world.discover()
    (tmp_path / "cluster.sls").write_text(printed)
    settings = pillar_file.read(tmp_path / "cluster.sls").settings
    assert (settings, found["obstacles"]) == (config.load(found["saltern"]).settings, [])
    assert list(settings["api"]["files"].values()) == [text]
    assert settings["api"]["extra_args"]["audit-log-maxage"] == "010"
    assert settings["api"]["audit_policy"]["rules"] == [{"level": "None"}]
    assert yaml.safe_load(settings["scheduler"]["files"]["config.yaml"])["clientConnection"] == {
        "qps": 9
    }


def test_no_secret_is_printed_and_nothing_is_dropped_in_silence(world):
    fleet = world.fleet
    tokens = mounted(world, "apiserver", "token-auth-file", "hunter2,bob,1")
    provider = {"aescbc": {"keys": [{"name": "a", "secret": "hunter2"}]}}
    resources = [{"resources": ["secrets"], "providers": [provider]}]
    mounted(world, "apiserver", kubeadm.ENCRYPTION, yaml.safe_dump({"resources": resources}))
    variable = {"name": "HTTPS_PROXY", "value": "http://u:hunter2@proxy.test"}
    fleet.edit_pod("apiserver", lambda _, container: container.update(env=[variable]))
    fleet.add_flag("scheduler", "--v=4", on=["m2"])
    fleet.objects["kube_proxy"]["portRange"] = "1-2"
    (world.directory / "hosts/m3/manifests/agent.yaml").write_text("password: hunter2")
    found, printed = world.discover()
    assert "hunter2" not in f"{found}{printed}"
    assert kubeadm.ENCRYPTION not in found["saltern"]["api"]["extra_args"]
    for said in (
        tokens,
        "variable HTTPS_PROXY",
        "--v differs",
        "portRange",
        "agent.yaml stay on m3",
    ):
        assert said in "".join(found["left_out"])
    assert found["saltern"]["pools"]["like-m3"]["kubelet"]["config"] == {
        "staticPodPath": "/etc/kubernetes/manifests"
    }


def test_a_nodes_own_marks_a_corefiles_extras_and_host_aliases_are_listed(world):
    fleet = world.fleet
    assert len(world.discover()[0]["left_out"]) == 5
    fleet.marks = {"w1": {"gpu": "1", "kubernetes.io/os": "linux"}}
    text = COREFILE.replace("cluster.local", "cluster.local second.test")
    fleet.objects["coredns"]["corefile"] = text.replace("max_concurrent 1000", "force_tcp")
    fleet.edit_pod("apiserver", lambda spec, _: spec.update(hostAliases=[{"ip": "192.0.2.9"}]))
    said = "\n".join(world.discover()[0]["left_out"])
    for words in ("taints gpu stay on w1", "`force_tcp` and zone second.test", "has hostAliases"):
        assert words in said
    assert "Set metrics.enabled" in said


def test_the_files_that_an_admission_configuration_names_are_carried_beside_it(world):
    flag = "admission-control-config-file"
    plugins = [
        {"name": "EventRateLimit", "path": "limits.yaml"},
        {"name": "PodSecurity", "path": f"/site/{flag}/pods.yaml"},
    ]
    outer = Path(mounted(world, "apiserver", flag, yaml.safe_dump({"plugins": plugins})))
    for name in ("limits", "pods"):
        outer.with_name(f"{name}.yaml").write_text(f"kind: {name}")
    world.described().run("adopt")
    host = world.fleet.hosts["m1"]
    written = Path(host.flag("apiserver", flag))
    named = (it["path"] for it in yaml.safe_load(host.text("apiserver", str(written)))["plugins"])
    texts = [host.text("apiserver", str(written.parent / path)) for path in named]
    assert texts == ["kind: limits", "kind: pods"]


def test_a_kubelet_may_name_its_socket_and_its_driver_in_either_way(world):
    kubelet = world.fleet.kubelets["w1"]
    kubelet["config"] |= {"containerRuntimeEndpoint": "/run/containerd/containerd.sock"}
    kubelet["config"]["cgroupDriver"], kubelet["flags"]["cgroup-driver"] = None, ["systemd"]
    found, _ = world.discover()
    assert (found["obstacles"], "pools" in found["saltern"]) == ([], False)


def test_a_kubelets_certificate_names_its_node_too(world):
    world.run("adopt")
    certificate = world.fleet.hosts["w1"].text("kubelet", "/etc/saltern/kubelet/server.crt")
    assert sorted(pki.host_names(certificate)) == ["192.0.2.21", "w1"]


def test_kubelets_that_differ_get_pools(world):
    for name, kubelet in world.fleet.kubelets.items():
        kubelet["config"] |= {"maxPods": 50 if name.startswith("w") else 20, "oomScoreAdj": 0}
    world.fleet.kubelets["w2"]["config"]["evictionHard"] = {"memory.available": "1Gi"}
    pillar = world.discover()[0]["saltern"]
    assert pillar["kubelet"] == {"config": {"oomScoreAdj": 0}}
    assert [pillar["nodes"][it]["pool"] for it in ("m3", "w1", "w2")] == [
        "like-m1",
        "like-w1",
        "like-w2",
    ]
    thresholds = pillar["pools"]["like-w2"]["kubelet"]["config"]["evictionHard"]
    assert {key: value for key, value in thresholds.items() if value} == {"memory.available": "1Gi"}
    assert "nodefs.available" in thresholds


def test_with_an_outside_load_balancer_a_control_plane_node_is_the_admin(world):
    world.fleet.objects["endpoint_addresses"] = ["192.0.2.99"]
    found, _ = world.discover()
    assert "admin" not in found["saltern"]["nodes"]
    assert found["saltern"]["nodes"]["m1"]["roles"] == ["admin", "control-plane", "etcd"]
    assert "Whatever serves api.lab.test is yours to update" in "".join(found["left_out"])


def remove(world, pattern):
    for path in (world.directory / "hosts").glob(pattern):
        path.unlink()


def set_image(world, image):
    world.fleet.edit_pod("apiserver", lambda _, container: container.update(image=image))


def dual_stack(world):
    world.fleet.add_flag("apiserver", "--service-cluster-ip-range=10.96.0.0/12,fd00:2::/112")
    world.fleet.add_flag("controller_manager", "--cluster-cidr=10.244.0.0/16,fd00:1::/56")
    world.fleet.add_flag("controller_manager", "--node-cidr-mask-size-ipv6=68")
    world.fleet.objects["kube_proxy"]["clusterCIDR"] = "10.244.0.0/16,fd00:1::/56"


def test_a_dual_stack_cluster_is_described_with_its_hosts_second_addresses(world):
    dual_stack(world)
    for host in world.fleet.hosts.values():
        host.second_address = host.address.replace("192.0.2.", "2001:db8::")
    found, _ = world.discover()
    assert (found["obstacles"], "kube_proxy" in found["saltern"]) == ([], False)
    assert found["saltern"]["kubernetes"]["node_prefix"] == [24, 68]

    world.described().run("adopt")

    assert world.fleet.hosts["w1"].flag("kubelet", "node-ip") == "192.0.2.21,2001:db8::21"
    assert "bind [2001:db8::11]:6443 transparent" in world.fleet.hosts["m1"].everything()


@pytest.mark.parametrize("local", ["", "192.168.0.0/16"])
@pytest.mark.parametrize("pod_subnet", ["", "10.244.0.0/16"])
def test_kube_proxy_keeps_what_it_took_for_the_pods_range(world, pod_subnet, local):
    world.fleet.add_flag("controller_manager", f"--cluster-cidr={pod_subnet}")
    world.fleet.objects["kube_proxy"]["clusterCIDR"] = local

    world.described().run("adopt")

    unit = "".join(world.fleet.hosts["w1"].files["kube_proxy"].values())
    assert re.findall(r'--cluster-cidr=([^"]*)', unit) == ([local] if local else [])


def kubespray_dns(world):
    for kubelet in world.fleet.kubelets.values():
        kubelet["config"]["clusterDNS"] = ["169.254.25.10"]


OWN_DNS = {
    "have it at 169.254.25.10": kubespray_dns,
    "not kubeadm's Deployment": lambda it: it.fleet.objects.update(coredns=None),
    "Corefile uses rewrite": lambda it: it.fleet.objects["coredns"].update(
        corefile=COREFILE.replace("reload", "rewrite name a b")
    ),
}


@pytest.mark.parametrize("said", OWN_DNS)
def test_dns_that_saltern_cannot_replace_stays_the_sites(world, said):
    OWN_DNS[said](world)
    had = world.fleet.kubelets["w1"]["config"]["clusterDNS"]
    assert said in "".join(world.discover()[0]["left_out"])
    world.described(kubelet={"config": {"clusterDNS": ["10.96.0.53"]}})
    assert f"clusterDNS: must be {had} on w1" in world.refusal("adopt")

    world.described().run("adopt")

    written = world.fleet.hosts["w1"].text("kubelet", "/etc/saltern/kubelet/config.yaml")
    assert yaml.safe_load(written)["clusterDNS"] == had
    assert "kind:" not in "".join(world.fleet.hosts["admin"].files["addon_coredns"].values())


def test_the_api_and_etcd_keep_their_other_addresses_or_the_loss_is_named(world):
    addresses = dict.fromkeys(["192.0.2.11", "198.51.100.1", "127.0.0.1", "10.244.0.1"], 1500)
    world.fleet.hosts["m1"].facts = {"addresses": addresses}
    assert "m1 stops answering at 198.51.100.1. " in "".join(world.discover()[0]["left_out"])

    world.described(api={"extra_sans": ["m1", "198.51.100.1"]}).run("adopt")

    m1 = world.fleet.hosts["m1"]
    assert "bind 198.51.100.1:6443 transparent" in m1.everything()
    assert "https://127.0.0.1:2379" in m1.etcd_urls
    assert "localhost" in pki.host_names(m1.text("etcd", "/etc/saltern/etcd/server.crt"))


def test_the_api_keeps_its_port_on_loopback_where_the_endpoint_has_another(world):
    world.fleet.objects |= {"endpoint": "api.lab.test:8443", "endpoint_addresses": []}
    world.described().run("adopt")
    binds = re.findall(r"bind (127.0.0.1:\d+443)", world.fleet.hosts["m2"].everything())
    assert binds == ["127.0.0.1:8443", "127.0.0.1:6443"]


def test_no_flag_is_carried_that_names_a_key_which_is_deleted(world):
    flag = "--cluster-signing-kubelet-serving-key-file=/etc/kubernetes/pki/ca.key"
    world.fleet.add_flag("controller_manager", flag)
    assert "controller_manager" not in world.discover()[0]["saltern"]


def test_kubesprays_settings_of_kube_proxy_become_flags(world):
    given = world.fleet.objects["kube_proxy"]
    given["clientConnection"] |= {"burst": 10, "qps": 5}
    given |= {"configSyncPeriod": "15m0s", "nodePortAddresses": []}
    flags = {"kube-api-burst": "10", "kube-api-qps": "5", "config-sync-period": "15m0s"}
    assert world.discover()[0]["saltern"]["kube_proxy"] == {"extra_args": flags}


OBSTACLES = {
    "External etcd": lambda it: remove(it, "*/manifests/etcd.yaml"),
    "External CA: m2 lacks the key of the kubernetes CA": lambda it: remove(it, "m2/pki/ca.key"),
    "1.28.9 is not supported": lambda it: set_image(it, "registry.k8s.io/kube-apiserver:v1.28.9"),
    "etcd-prefix": lambda it: it.fleet.add_flag("apiserver", "--etcd-prefix=/other"),
    "keeps its data in /data": lambda it: it.fleet.add_flag("etcd", "--data-dir=/data"),
    "anonymous-auth": lambda it: it.fleet.add_flag("apiserver", "--anonymous-auth=false"),
    "m2 is a copy of a Pod": lambda it: shutil.copy(
        path := it.directory / "hosts/m2/manifests/etcd.yaml", f"{path}.bak"
    ),
    "give m1, m2, m3, w1 and w2 an address in each": dual_stack,
    "w2 uses cgroupfs": lambda it: it.fleet.kubelets["w2"]["flags"].update(
        {"cgroup-driver": ["cgroupfs"]}
    ),
    "w1 uses cgroupfs": lambda it: it.fleet.kubelets["w1"]["config"].update(
        cgroupDriver="cgroupfs"
    ),
    "unix:///crio.sock": lambda it: it.fleet.kubelets["w1"]["config"].update(
        containerRuntimeEndpoint="unix:///crio.sock"
    ),
    "m1 has a haproxy": lambda it: it.fleet.proxies.update(m1={"ports": ["80"], "servers": []}),
    "the alarm NOSPACE": lambda it: it.fleet.alarms.append("NOSPACE"),
}


@pytest.mark.parametrize("said", OBSTACLES)
def test_what_cannot_be_adopted_is_named_and_refused_before_any_change(world, said):
    OBSTACLES[said](world)
    found, printed = world.discover()
    assert said in "".join(found["obstacles"])
    assert "cannot be adopted" in printed
    assert said in world.refusal("adopt")


def test_a_node_with_no_minion_or_with_two_is_not_guessed(world):
    world.fleet.hosts["w1"].minion_up = False
    world.fleet.hosts["s1"].address = "192.0.2.22"
    found, _ = world.discover()
    assert not found["saltern"]["nodes"].keys() & {"w1", "w2", "s1"}
    assert [it.split()[1] for it in found["obstacles"]] == ["w1", "w2"]


def test_only_a_control_plane_node_can_be_asked(world):
    with pytest.raises(Refused, match="w1 has no static Pod of kube-apiserver"):
        world.discover("w1")


def test_a_corefile_gives_upstreams_and_stub_zones():
    stubs = "a.test:53 b.test. {\n  forward . 192.0.2.54 # {\n}\n"
    found = corefile.read(COREFILE.replace("/etc/resolv.conf", "192.0.2.53") + stubs)
    zones = {name: ["192.0.2.54"] for name in ("a.test", "b.test")}
    assert found == corefile.Corefile(["192.0.2.53"], zones, [], found.domains)
    assert found.dropped("cluster.local") == set()


def test_flags_are_read_in_every_form():
    words = ["kubelet", "--a=b=c", "--d", "e", "--f", "-v", "2", "--a=", "--g"]
    assert kubeadm.parsed(words) == {
        "a": ["b=c", ""],
        "d": ["e"],
        "f": ["true"],
        "v": ["2"],
        "g": ["true"],
    }
