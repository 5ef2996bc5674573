"""Stand-in hosts with the manifests, keys and configurations that the real kubeadm writes.

Underneath, each runs a cluster that Saltern has bootstrapped. `static` hides those of its
components that are still kubeadm's.
"""

import base64
import copy
import functools
import json
import os
import shutil
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

import yaml

from saltern import components, config
from saltern.common import encryption, paths
from saltern.common.model import ROLE_LABEL
from saltern.flows.adopt import discover
from saltern.node.host import kubeadm
from saltern_lab import artifacts
from tests.support.clusters import cluster, merged
from tests.support.fleet import StandInFleet, _require
from tests.support.world import World, bootstrapped

VERSION = "1.33.4"
COREFILE = """.:53 {
    errors
    health {
       lameduck 5s
    }
    kubernetes cluster.local in-addr.arpa ip6.arpa {
       pods insecure
       ttl 30
    }
    forward . /etc/resolv.conf {
       max_concurrent 1000
    }
    cache 30
    reload
}
"""
_CONTROL_PLANE = f"{ROLE_LABEL}control-plane"
_FILES = tempfile.TemporaryDirectory()


def _kubeadm(*arguments, output=""):
    command = [artifacts.kubernetes_program(VERSION, "kubeadm"), *arguments]
    environment = {**os.environ, "KUBEADM_INIT_DRYRUN_DIR": str(output)}
    return subprocess.run(command, env=environment, capture_output=True, check=True).stdout


@functools.cache
def _generated():
    """The directory with m1's keys and manifests, and the default configurations by kind."""
    directory = Path(_FILES.name)
    version = {"apiVersion": "kubeadm.k8s.io/v1beta4"}
    node = {"name": "m1", "criSocket": "unix:///run/containerd/containerd.sock"}
    documents = [
        {
            "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": "192.0.2.11"},
            "nodeRegistration": node,
        },
        {
            "kind": "ClusterConfiguration",
            "kubernetesVersion": f"v{VERSION}",
            "certificatesDir": str(directory / "pki"),
            "controlPlaneEndpoint": "api.lab.test:6443",
            "networking": {"podSubnet": "10.244.0.0/16"},
            "apiServer": {"extraArgs": [{"name": "event-ttl", "value": "2h"}]},
        },
    ]
    (directory / "kubeadm.yaml").write_text(yaml.safe_dump_all(version | it for it in documents))
    (manifests := directory / "manifests").mkdir()
    given = f"--config={directory / 'kubeadm.yaml'}"
    _kubeadm("init", "phase", "certs", "all", given)
    for phase in (("control-plane", "all"), ("etcd", "local")):
        _kubeadm("init", "phase", *phase, given, "--dry-run", output=manifests)
    kinds = "--component-configs=KubeletConfiguration,KubeProxyConfiguration"
    printed = yaml.safe_load_all(_kubeadm("config", "print", "init-defaults", kinds))
    return directory, {it["kind"]: it for it in printed}


class KubeadmFleet(StandInFleet):
    def start(self, directory):
        source, defaults = _generated()
        self.directory, self.static, self.aside, self.kubelets = directory, defaultdict(set), {}, {}
        self.proxies = {
            "admin": {"ports": ["6443"], "servers": [f"192.0.2.1{n}:6443" for n in "123"]}
        }
        self.without_proxy_pod, self.has_tokens = set(), True
        self.etcd_clients, self.without_ca_keys = set(), set()
        self.marks = {}  # by Node, the site's own labels
        self.secrets = {"identity"}
        self.objects = {
            "name": "lab",
            "endpoint": "api.lab.test:6443",
            "endpoint_addresses": ["192.0.2.10"],
            "registry": "registry.k8s.io",
            "dns_domain": "cluster.local",
            "kube_proxy": copy.deepcopy(defaults["KubeProxyConfiguration"])
            | {"clusterCIDR": "10.244.0.0/16"},
            "coredns": {
                "image": "registry.k8s.io/coredns/coredns:v1.12.0",
                "replicas": 2,
                "selector": {"matchLabels": {"k8s-app": "kube-dns"}},
                "corefile": COREFILE,
            },
        }
        for name, host in self.hosts.items():
            if "etcd" in host.files:
                shutil.copytree(source, directory / name)
                for path in (directory / name).glob("manifests/*"):
                    text = path.read_text().replace(str(source), str(directory / name))
                    path.write_text(text.replace("192.0.2.11", host.address))
            if "kubelet" in host.files:
                flags = {"config": ["/var/lib/kubelet/config.yaml"]}
                own = copy.deepcopy(defaults["KubeletConfiguration"])
                self.kubelets[name] = {"flags": flags, "config": own}
            for own in ("host", *components.in_stages(components.Stage.ADDONS)):
                host.files.pop(own, None)
            host.keys, host.stamps, host.binaries, host.record = {}, {}, set(), b""
            host.running.add("containerd")
            host.enabled.add("containerd")
            self.static[name] = set(host.files)
        for node in self.nodes.values():
            node |= {"labels": {}, "taints": []}

    def wipe(self, name):
        self.static[name] = set()
        super().wipe(name)

    def _hook(self, host, sls, hook):
        if sls == "site.runtime":
            host.running.add("containerd")
            host.enabled.add("containerd")
        return super()._hook(host, sls, hook)

    def edit_pod(self, component, edit, on=("m1", "m2", "m3")):
        """`edit` is given the Pod's spec and its container."""
        for name in on:
            path = self.directory / name / "manifests" / kubeadm.MANIFESTS[component]
            pod = yaml.safe_load(path.read_text())
            edit(pod["spec"], pod["spec"]["containers"][0])
            path.write_text(yaml.safe_dump(pod))

    def add_flag(self, component, flag, **options):
        self.edit_pod(component, lambda _, container: container["command"].append(flag), **options)

    def _observe(self, host, **question):
        seen, static = super()._observe(host, **question), self.static[host.name]
        hidden = {components.ALL[name].unit for name in static} - {"kubelet"}
        seen |= {key: sorted({*seen[key]} - hidden) for key in ("installed", "running", "enabled")}
        seen["components"] = sorted({*seen["components"]} - static | self._own(host))
        seen["listening"] = [6443, 2379, 2380] * ("apiserver" in static)
        seen["foreign_haproxy"] = "haproxy" in static and host.name in self.proxies
        seen["etcd"] = seen["etcd"] if "etcd" in self._own(host) else None
        return seen | {"api": None if "admin" in static else seen["api"]}

    def _own(self, host):
        """The components whose directory has more than keys in it."""
        taken = host.files.keys() - self.static[host.name]
        return taken | ({"etcd"} if host.name in self.etcd_clients else set())

    def secret_readers(self):
        return {
            name: ("identity",) if self._has_kubeadms_api_server(self.hosts[name]) else keys
            for name, keys in super().secret_readers().items()
        }

    def _has_kubeadms_api_server(self, host):
        """One that is set aside serves until Saltern's starts."""
        aside = self.aside.get((host.name, "apiserver"), {})
        return "apiserver" in self.static[host.name] or host.files.get("apiserver") == aside

    def _require_no_key_lost(self, host, files):
        if not self._has_kubeadms_api_server(host):
            super()._require_no_key_lost(host, files)

    def _ip_addrs(self, host):
        return [host.address]

    def _host(self, host):
        static = self.static[host.name]
        with (
            self._on(host),
            mock.patch.multiple(
                kubeadm,
                _kubelet=lambda: self.kubelets[host.name] if "kubelet" in static else None,
                _haproxy=lambda: self.proxies.get(host.name) if "haproxy" in static else None,
                _etcd=lambda api: self.survey().to_dict(),
            ),
        ):
            seen = kubeadm.describe()
        seen["pods"] = {name: pod for name, pod in seen["pods"].items() if name in static}
        return json.loads(json.dumps(seen))

    def _keys(self, host, reader):
        _require(host.name not in self.without_ca_keys, "it has no keys")
        with self._on(host):
            secret = json.dumps(kubeadm.keys()).encode()
        return base64.b64encode(encryption.encrypt(reader, secret)).decode()

    def _on(self, host):
        return mock.patch.object(
            paths, "STATIC_PODS", str(self.directory / host.name / "manifests")
        )

    def _cluster(self, host):
        kept_free = {name: [_CONTROL_PLANE] * name.startswith("m") for name in self.nodes}
        return copy.deepcopy(self.objects) | {
            "nodes": {name: self.kube_node(name) for name in self.nodes},
            "addresses": {name: [node["address"]] for name, node in self.nodes.items()},
            "labels": {name: dict.fromkeys(keys, "") for name, keys in kept_free.items()}
            | self.marks,
            "taints": kept_free,
        }

    def _component(self, host, it, step):
        name = it["name"]
        assert name not in self.static[host.name], f"kubeadm's {name} is in the way on {host.name}"
        assert name != "kube_proxy" or host.name in self.without_proxy_pod or not self.has_tokens
        if name == "etcd":
            assert "apiserver" not in self.static[host.name], "its API server would lose etcd"
        super()._component(host, it, step)
        text = "".join(host.files[name].values())
        left = {it for node, names in self.static.items() if self.hosts[node].on for it in names}
        assert not ("etcd" in left and "peer-cert-allowed-cn" in text)
        assert not ("kubelet" in left and "kubelet-certificate-authority" in text)

    def _do_etcd_client(self, host, step):
        assert "client" in host.keys["etcd"]
        self.etcd_clients.add(host.name)

    def _do_kubeadm_set_aside(self, host, step):
        due = {name for name, *_ in step["displacing"] if step["ahead"] or name in step["actions"]}
        for name in self.static[host.name] & due:
            self.static[host.name].remove(name)
            if step["ahead"] and name in kubeadm.MANIFESTS:
                host.running.discard(components.ALL[name].unit)
            self.aside[host.name, name] = host.files[name]

    def _do_restore_halt(self, host, step):
        assert not self.static[host.name] & kubeadm.MANIFESTS.keys(), "its static Pods run on"
        super()._do_restore_halt(host, step)

    def _do_kubeadm_put_back(self, host, step):
        for name, *_ in step["displacing"]:
            host.keys.pop(name, None)
            host.stamps.pop(name, None)
            self.etcd_clients -= {host.name} if name == "etcd" else set()
            if (host.name, name) in self.aside:
                host.files[name] = self.aside.pop((host.name, name))
                self.static[host.name].add(name)
                host.running |= {components.ALL[name].unit} - {None}

    def _do_kubeadm_proxy_pods(self, host, step):
        change = set.difference_update if step["wanted"] else set.update
        change(self.without_proxy_pod, step["node_names"])

    def _do_kubeadm_bind_admins(self, host, step):
        self.rights = {**self.rights, "admins": step["admins"]}

    def _do_kubeadm_retire(self, host, step):
        self.has_tokens = False

    def _do_kubeadm_delete_ca_keys(self, host, step):
        assert not any(
            "apiserver" in names and self.hosts[it].on for it, names in self.static.items()
        )
        self.without_ca_keys.add(host.name)  # the files serve each copy of this fleet

    def _do_verify_kubeadm(self, host, step):
        _require("apiserver" in self.static[host.name] and self._serves_api(host), "it is down")

    def _do_clean(self, host, step):
        static = {name: host.files[name] for name in self.static[host.name]}
        super()._do_clean(host, step)
        self.etcd_clients -= (
            {host.name} if {"etcd", "host"} & {it[0] for it in step["components"]} else set()
        )
        host.files |= static


class KubeadmWorld(World):
    fleet_class = KubeadmFleet

    @classmethod
    def new(cls, directory):
        """With no record, and the pillar that `discover` prints."""
        same = {"api": {"backend_port": 6443}, "containerd": {"managed": False}}
        _, _, fleet = bootstrapped(directory / "before", **same | _OWN_RUNTIME).capture()
        world = cls.restored(directory, (cluster(), {}, fleet))
        world.fleet.start(directory / "hosts")
        return world.described()

    def discover(self, minion="m1"):
        return discover.report(self.master(), minion, list(self.fleet.hosts))

    def described(self, **overrides):
        spare = {"nodes": {"s1": {"address": "192.0.2.31", "roles": []}}}
        return self.use(
            config.load(merged(merged(self.discover()[0]["saltern"], spare), overrides))
        )


# The stand-in hosts have no containerd until a hook has brought it.
_OWN_RUNTIME = {"hooks": {"before_join": ["site.runtime"]}}
