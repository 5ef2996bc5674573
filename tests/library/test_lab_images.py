"""The image archives' format, and the flannel stand-in's decisions. The lab runs the images."""

import hashlib
import io
import json
import tarfile
from ipaddress import IPv4Network

import pytest

from saltern.components import addon_values, flannel
from saltern.config import load
from saltern_lab import layout
from saltern_lab.images import oci
from saltern_lab.images.standins.client import Client
from saltern_lab.images.standins.flannel.leases import Host, KubernetesLeases, choose_subnet
from saltern_lab.images.standins.flannel.settings import parse_config, parse_flags
from saltern_lab.images.standins.process import Fatal
from tests.support.clusters import cluster


def test_an_archive_leads_from_its_name_to_its_files(tmp_path):
    layer = oci.tar({"bin/tool": oci.File(b"code", 0o755), "tmp": oci.Directory(0o1777)})
    oci.write_archive(tmp_path / "image.tar", "tool:1", [layer], {"User": "7"})

    with tarfile.open(tmp_path / "image.tar") as archive:

        def blob(descriptor):
            digest = descriptor["digest"].removeprefix("sha256:")
            content = archive.extractfile(f"blobs/sha256/{digest}").read()
            assert hashlib.sha256(content).hexdigest() == digest
            assert len(content) == descriptor["size"]
            return content

        (image,) = json.load(archive.extractfile("index.json"))["manifests"]
        manifest = json.loads(blob(image))
        assert image["annotations"]["io.containerd.image.name"] == "docker.io/library/tool:1"
        assert json.loads(blob(manifest["config"]))["config"]["User"] == "7"
        with tarfile.open(fileobj=io.BytesIO(blob(manifest["layers"][0]))) as files:
            found = [(file.name, file.mode, file.mtime) for file in files]
    assert found == [("bin", 0o755, 0), ("bin/tool", 0o755, 0), ("tmp", 0o1777, 0)]


@pytest.mark.parametrize(
    ("name", "full"),
    [
        ("team/tool", "docker.io/team/tool:latest"),
        ("mirror:5000/tool", "mirror:5000/tool:latest"),
        ("registry.example.com/pause:3", "registry.example.com/pause:3"),
    ],
)
def test_names_are_completed_as_containerd_does(name, full):
    assert oci.full_name(name) == full


def test_flannel_reads_the_flags_and_config_that_saltern_writes():
    lab = cluster(flannel={"port": 4789})
    values = addon_values.values(lab, etcd_endpoints=[], mtu=1400)["flannel"]
    flags, config = parse_flags(values["arguments"], {}), parse_config(values["network"])
    assert (flags.ip_masq, flags.kube_subnet_mgr, flags.healthz_port) == (True, True, 8471)
    assert (config.backend, config.vni, config.port, config.mtu) == ("vxlan", 1, 4789, 1400)


def test_flannel_reads_the_ipv6_config_that_saltern_writes():
    network = flannel.network(load(layout.cluster(layout.IPV6)), 1500)
    assert list(map(str, parse_config(json.dumps(network)).networks.values())) == [
        "fd00:10:244::/56"
    ]


def test_flannel_flags_beat_variables():
    flags = parse_flags(["-ip-masq=false"], {"FLANNELD_IP_MASQ": "true", "FLANNELD_V": "3"})
    assert (flags.ip_masq, flags.v) == (False, 3)


@pytest.mark.parametrize("flag", ["--healthz", "--ip-masq=maybe", "--healthz-port=http"])
def test_flannel_rejects_a_wrong_flag(flag, capsys):
    with pytest.raises(SystemExit):
        parse_flags([flag], {})
    assert flag.partition("=")[0] in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("extra", "complaint"),
    [
        ({}, "not udp"),
        ({"Backend": {"Type": "wireguard"}}, "no WireGuard"),
        ({"Backend": {"Type": "vxlan", "Port": "8472"}}, "must be numbers"),
        ({"EnableIPv6": True}, "IPv6Network"),
    ],
)
def test_flannel_refuses_a_config_it_cannot_run(extra, complaint):
    with pytest.raises(Fatal, match=complaint):
        parse_config(json.dumps({"Network": "10.244.0.0/16", **extra}))


def test_subnets_skip_the_first_are_kept_and_run_out():
    config = parse_config('{"Network": "10.0.0.0/22", "Backend": {"Type": "host-gw"}}')
    leases = {}
    for address in ("192.0.2.1", "192.0.2.2", "192.0.2.1", "192.0.2.3"):
        leases[choose_subnet(config, leases, address, None)] = Host(address, "host-gw", None)
    assert set(leases) == {IPv4Network(f"10.0.{n}.0/24") for n in (1, 2, 3)}
    assert {host.address for host in leases.values()} == {f"192.0.2.{n}" for n in (1, 2, 3)}
    with pytest.raises(Fatal, match="out of subnets"):
        choose_subnet(config, leases, "192.0.2.4", None)


def test_flannel_misses_a_family_that_a_peer_adds_until_it_restarts(monkeypatch, tmp_path):
    network = flannel.network(load(layout.cluster(layout.IPV4, layout.IPV6)), 1500)
    (path := tmp_path / "net-conf.json").write_text(json.dumps(network))
    flags = parse_flags([f"--net-config-path={path}", "--kube-api-url=http://127.0.0.1:1"], {})
    monkeypatch.setenv("NODE_NAME", "own")
    monkeypatch.setattr(Client, "request", lambda *_: {})

    def peer(**annotations):
        own = {f"flannel.alpha.coreos.com/{k.replace('_', '-')}": v for k, v in annotations.items()}
        subnets = ["10.244.1.0/24", "fd00:10:244:1::/64"]
        return {"metadata": {"annotations": own}, "spec": {"podCIDRs": subnets}}

    first = {"backend_type": "vxlan", "public_ip": "192.0.2.2", "backend_data": "{}"}
    both = {**first, "public_ipv6": "2001:db8::2", "backend_v6_data": "{}"}
    running, restarted = KubernetesLeases(flags), KubernetesLeases(flags)
    running.see("peer", peer(**first))
    for leases in (running, restarted):
        leases.see("peer", peer(**both))
    assert (len(running.leases), len(restarted.leases)) == (0, 2)
