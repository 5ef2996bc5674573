"""The files and downloads that nodes are given, read by the programs that will read them."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from saltern import components
from saltern.common import tree
from saltern.common.paths import HAPROXY_CONFIG
from saltern.components import etcd, render
from saltern_lab import artifacts
from tests.support.clusters import lab_pillar
from tests.support.world import World, bootstrapped

DEX = {"connectors": [{"type": "mockCallback", "id": "mock", "name": "Mock"}]}
IPV6 = {
    "nodes": {
        name: {"address": "2001:db8::" + node["address"].rpartition(".")[2]}
        for name, node in lab_pillar()["nodes"].items()
    },
    "kubernetes": {"pod_cidr": "fd00:1::/56", "node_prefix": 64, "service_cidr": "fd00:2::/112"},
    "dex": DEX,
}
HOSTILE = r"""a "b" 'c' $HOME ${X} $(id) `id` %h %% {{ 1 }} \n ; # é \ """.rstrip()
KUBELET = "dl.k8s.io/release/v1.33.4/bin/linux/amd64/kubelet"


def downloads(directory, cpu="x86_64", **overrides):
    world = World(directory).edit(**overrides)
    world.fleet.hosts["m1"].facts = {"cpu": cpu}
    [host] = [it for it in world.flow("bootstrap").preview().steps[0].changes if it.node == "m1"]
    return {it.url: it.checksum for it in host.spec.downloads}


@pytest.mark.parametrize(
    ("mirror", "base"),
    [
        (None, "https://"),
        ("http://mirror.test/k8s/", "http://mirror.test/k8s/"),
        ("salt://binaries", "salt://binaries/"),
        ("file:///srv/mirror", "file:///srv/mirror/"),
    ],
)
def test_every_download_and_its_checksum_come_from_the_mirror(tmp_path, mirror, base):
    found = downloads(tmp_path, downloads={"mirror": mirror, "allow_unverified": True})
    assert found[base + KUBELET] == f"{base}{KUBELET}.sha256"
    release = f"{base}github.com/etcd-io/etcd/releases/download/v3.5.16"
    assert found[f"{release}/etcd-v3.5.16-linux-amd64.tar.gz"] == f"{release}/SHA256SUMS"
    assert all(url.startswith(base) for pair in found.items() for url in pair)


def test_a_pinned_checksum_replaces_the_projects_own(tmp_path):
    found = downloads(tmp_path, downloads={"checksums": {KUBELET: "ab" * 32}})
    pinned = {url: it for url, it in found.items() if it.startswith("sha256=")}
    assert pinned == {f"https://{KUBELET}": "sha256=" + "ab" * 32}


def test_an_arm_host_gets_only_arm_binaries(tmp_path):
    found = downloads(tmp_path, cpu="aarch64")
    assert len(found) == 8
    assert all("arm64" in url and "amd64" not in url for url in found)


def test_another_mirror_restarts_nothing(tmp_path):
    world = bootstrapped(tmp_path)
    starts = world.starts()
    world.edit(downloads={"mirror": "salt://binaries"}).run("bootstrap")
    assert world.starts() == starts


def test_the_overlay_fits_the_smallest_mtu(tmp_path):
    world = World(tmp_path)
    world.fleet.hosts["w2"].facts = {"addresses": {"192.0.2.22": 1380}}
    world.run("bootstrap")
    assert "1380" in "".join(world.fleet.hosts["admin"].files["addon_flannel"].values())


def test_every_consumer_follows_the_ports(tmp_path):
    ports = {"etcd": {"client_port": 12001}, "api": {"port": 12002, "backend_port": 12003}}
    for host in bootstrapped(tmp_path, **ports).fleet.hosts.values():
        assert not re.search(r"[:=](2379|4001|6443|6444)\b", host.everything())


def test_ipv6_addresses_are_bracketed_before_a_port_and_no_ipv4_is_left(tmp_path):
    world = bootstrapped(tmp_path, **IPV6)
    for host in world.fleet.hosts.values():
        text = host.everything()
        assert not re.findall(r".*(?:://2001|::\d+:\d+|\b127\.0\.0\.1|\b0\.0\.0\.0\b).*", text)
    assert world.fleet.hosts["m1"].flag("etcd", "listen-peer-urls") == "https://[2001:db8::11]:2380"
    kubeconfig = json.loads(
        world.fleet.hosts["w1"].text("kubelet", "/etc/saltern/kubelet/kubeconfig")
    )
    assert kubeconfig["clusters"][0]["cluster"]["server"] == "https://[::1]:6443"
    world.run("removal", target="m1")


def test_every_file_that_a_unit_names_is_one_that_the_node_is_given(tmp_path):
    world = bootstrapped(tmp_path, dex=DEX)
    assigned = world.store.assignments("m1").current
    pillars = [it.as_pillar(name) for name, it in assigned.items()]
    given = {path for it in pillars for path in it["stamped"]} | {
        "/etc/saltern/etcd/first-start.env"
    }
    text = "".join(f["text"] for it in pillars if it["unit"] for f in it["files"].values())
    named = set(re.findall(r"/(?:etc|opt)/saltern/[\w./-]+", text))
    assert len(named) > 30
    assert named <= given


def test_hostile_text_stays_text_in_documents(tmp_path):
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy"}
    policy["rules"] = [{"level": "None", "users": [HOSTILE]}]
    host = bootstrapped(tmp_path, api={"audit_policy": policy}).fleet.hosts["m1"]
    written = yaml.safe_load(host.text("apiserver", "/etc/saltern/apiserver/audit-policy.yaml"))
    del written["rules"][0]  # Saltern's own, for haproxy's probes
    assert written == policy


@pytest.mark.parametrize("text", ["🧂", "a\x85b", "a\u2028 b", "\x7f\x9f", "\ufeff\uffff", HOSTILE])
def test_any_text_arrives_whole_in_yaml(text):
    assert yaml.safe_load(render.document({text: [text]})) == {text: [text]}
    values = {"kubelet_client": "c", "bindings": [{"name": "n", "role": "r", "groups": [text]}]}
    manifest = render.template("addons/files/access.yaml.j2", values=values)
    assert [*yaml.safe_load_all(manifest)][-1]["subjects"][0]["name"] == text


def test_hostile_text_is_quoted_for_systemd():
    assert render.unit_word('a "b" $X %h \\ ;\n') == r'"a \"b\" $$X %%h \\ ;\n"'


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd's own parser")
def test_systemd_reads_hostile_text_as_one_argument(tmp_path):
    [file] = render.unit("probe", sys.executable, {"a": HOSTILE, "b": "last"}).values()
    (tmp_path / "probe.service").write_text(file.text)
    command = ["systemd-analyze", "verify", "--man=no", tmp_path / "probe.service"]
    checked = subprocess.run(
        command, env={"SYSTEMD_LOG_LEVEL": "debug"}, capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stderr
    [line] = re.findall(r"Command Line: (.*)", checked.stdout)
    # systemd prints it quoted for a shell, and turns `$$` into `$` only as it starts the program.
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\n' {line}"], text=True)
    assert words.replace("$$", "$").splitlines()[1:] == [f"--a={HOSTILE}", "--b=last"]


def test_a_first_start_names_every_peer_and_says_whether_it_founds():
    peers = {"https://[2001:db8::2]:2380": "b", "https://[2001:db8::1]:2380": "a$x"}
    assert etcd.first_start(peers, "t", founding=False).splitlines() == [
        r'ETCD_INITIAL_CLUSTER="a\$x=https://[2001:db8::1]:2380,b=https://[2001:db8::2]:2380"',
        'ETCD_INITIAL_CLUSTER_STATE="existing"',
        'ETCD_INITIAL_CLUSTER_TOKEN="t"',
    ]


@pytest.mark.parametrize("overrides", [{"dex": DEX}, IPV6], ids=["IPv4", "IPv6"])
def test_haproxy_accepts_its_configuration(tmp_path, overrides):
    root = artifacts.debian_packages("bookworm", "haproxy")
    [loader] = root.glob("lib/*-linux-gnu/ld-linux-*.so.?")
    libraries = ":".join(map(str, [loader.parent, *root.glob("usr/lib/*-linux-gnu")]))
    host = bootstrapped(tmp_path, **overrides).fleet.hosts["admin"]
    (tmp_path / "ca.crt").write_text(host.text("haproxy", "/etc/saltern/haproxy/ca.crt"))
    text = host.text("haproxy", HAPROXY_CONFIG).replace("/etc/saltern/haproxy", str(tmp_path))
    # The account comes with the package, which is only unpacked here.
    (tmp_path / "haproxy.cfg").write_text(re.sub(r"(user|group) haproxy", r"\1 daemon", text))
    command = [loader, "--library-path", libraries, root / "usr/sbin/haproxy", "-c", "-dW", "-f"]
    checked = subprocess.run([*command, tmp_path / "haproxy.cfg"], capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")
    assert len(re.findall(r"(?m)^ +server ", text)) == 6


@pytest.mark.parametrize("component", components.ALL.values(), ids=list(components.ALL))
def test_a_component_has_its_states_and_needrestart_leaves_its_unit_alone(component):
    states = tree.root() / "salt"
    own = states / component.sls.replace(".", "/")
    assert (own / "init.sls").is_file() or own.with_suffix(".sls").is_file()
    [pattern] = re.findall(r"qr\((.*)\)", render.template("host/files/needrestart.conf"))
    assert component.unit is None or re.match(pattern, f"{component.unit}.service")
