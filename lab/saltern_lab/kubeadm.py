"""Build and change the lab's cluster with the real kubeadm, by its documented procedure."""

import json
import re
import secrets
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from string import Template

import yaml

from saltern import config
from saltern.common.errors import SalternError
from saltern.common.model import CONTROL_PLANE, WORKER
from saltern.components import addon_values, render
from saltern_lab import layout
from saltern_lab.lab import Lab
from saltern_lab.layout import MASTER
from saltern_lab.operator import Operator
from saltern_lab.options import Options
from saltern_lab.programs import tail
from saltern_lab.software import KUBEADM_PREFIX

ADMIN_CONF = "/etc/kubernetes/admin.conf"
_DATA = layout.DATA / "kubeadm"
_CONFIG = "/root/kubeadm.yaml"
_ENDPOINT = f"{layout.API_NAME}:6443"
_LAB_KERNEL = "--ignore-preflight-errors=SystemVerification"
_MTU = 1500
_PATIENCE = "--timeout=240s"


class Kubeadm:
    """For a lab that was booted with `kubeadm=True`."""

    def __init__(
        self, lab: Lab, api_flags: Mapping[str, str] | None = None, names: Sequence[str] = ()
    ) -> None:
        """`names` are more for the API's certificate."""
        self._names = [lab.hosts[MASTER], *names]
        self._api_flags = {"event-ttl": "2h", **(api_flags or {})}
        self._lab, self._kubectl = lab, Operator(lab).kubectl
        self._cluster = config.load(layout.cluster(*Options.load().subnets))
        self._token = f"{secrets.token_hex(3)}.{secrets.token_hex(8)}"
        self._certificate_key = secrets.token_hex(32)
        self.control_planes, self.workers = (
            [node.name for node in self._cluster.with_role(role)]
            for role in (CONTROL_PLANE, WORKER)
        )

    def build(self) -> None:
        self.prepare()
        self.bootstrap()

    def prepare(self) -> None:
        """Install the packages, and put a load balancer on the admin node."""
        for host in (*self.control_planes, *self.workers):
            self.install(host)
        self._run(MASTER, "ln", "--symbolic", KUBEADM_PREFIX / "kubectl", "/usr/bin")
        self._balance()

    def install(self, host: str) -> None:
        units = "/usr/lib/systemd/system"
        for name in ("kubelet.service", "kubelet.service.d/10-kubeadm.conf"):
            self._write(host, f"{units}/{name}", (_DATA / Path(name).name).read_text())
        programs = (KUBEADM_PREFIX / name for name in ("kubeadm", "kubectl", "kubelet"))
        self._run(host, "ln", "--symbolic", *programs, "/usr/bin")
        if (node := self._cluster.nodes[host]).second_address:
            flag = f"--node-ip={','.join(node.addresses)}"
            self._write(host, "/etc/default/kubelet", f"KUBELET_EXTRA_ARGS={flag}\n")
            self._run(host, "sysctl", "net.ipv6.conf.all.forwarding=1")
            self._run(host, "sysctl", "net.bridge.bridge-nf-call-ip6tables=1")
        self._run(host, "systemctl", "enable", "kubelet")

    def bootstrap(self) -> None:
        """Return once every Node is Ready and CoreDNS is rolled out."""
        first, *others = self.control_planes
        self._write(first, _CONFIG, self._configuration())
        self._run(first, "kubeadm", "init", f"--config={_CONFIG}", "--upload-certs", _LAB_KERNEL)
        self._write(MASTER, "/root/.kube/config", self._lab.path(first, ADMIN_CONF).read_text())
        self._kubectl("apply", "--filename=-", input=f"{self._kube_proxy(first)}{self._flannel()}")
        self._suit_old_coredns()
        with ThreadPoolExecutor() as pool:
            workers = pool.map(self._join, self.workers)
            # etcd takes one learner at a time.
            for host in others:
                self._join_control_plane(host)
            list(workers)
        for node in self._cluster.with_role(CONTROL_PLANE):
            self._kubectl("label", "node", node.name, f"topology.kubernetes.io/zone={node.zone}")
        self._kubectl("wait", "nodes", "--all", "--for=condition=Ready", _PATIENCE)
        self._kubectl("rollout", "status", "deployment/coredns", "-n", "kube-system", _PATIENCE)

    def replace(self, old: str, new: str) -> None:
        """Join `new`, on which `install` has run, and then drain and reset `old`."""
        self.control_planes.append(new)
        self._balance()
        self._join_control_plane(new)
        self._kubectl("wait", f"node/{new}", "--for=condition=Ready", _PATIENCE)
        self._kubectl("drain", old, "--ignore-daemonsets", "--delete-emptydir-data", _PATIENCE)
        self.control_planes.remove(old)
        self._balance()
        self._run(old, "kubeadm", "reset", "--force")
        self._kubectl("delete", "node", old)

    def _configuration(self) -> str:
        settings = self._cluster.settings
        flags = [{"name": name, "value": value} for name, value in self._api_flags.items()]
        return Template((_DATA / "kubeadm.yaml").read_text()).substitute(
            settings["kubernetes"],
            token=self._token,
            certificate_key=self._certificate_key,
            api_flags=json.dumps(flags),
            endpoint=_ENDPOINT,
            names=json.dumps(self._names),
            kubernetes=settings["kubernetes"]["version"],
            etcd=settings["etcd"]["version"],
            coredns=settings["coredns"]["image"].rpartition(":")[2],
        )

    def _balance(self) -> None:
        servers = (
            f"    server {host} {self._lab.hosts[host]}:6443" for host in self.control_planes
        )
        text = Template((_DATA / "haproxy.cfg").read_text()).substitute(servers="\n".join(servers))
        self._write(MASTER, "/etc/haproxy/haproxy.cfg", text)
        self._run(MASTER, "systemctl", "enable", "haproxy")
        self._run(MASTER, "systemctl", "reload-or-restart", "haproxy")

    def _kube_proxy(self, host: str) -> str:
        phase = ("init", "phase", "addon", "kube-proxy", "--print-manifest", f"--config={_CONFIG}")
        objects = list(filter(None, yaml.safe_load_all(self._run(host, "kubeadm", *phase))))
        [daemon_set] = (item for item in objects if item["kind"] == "DaemonSet")
        [container] = daemon_set["spec"]["template"]["spec"]["containers"]
        container["securityContext"] = {"capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}}
        return str(yaml.safe_dump_all(objects))

    def _flannel(self) -> str:
        """The site's own CNI, as far as Saltern can tell."""
        values = addon_values.values(self._cluster, etcd_endpoints=[], mtu=_MTU)["flannel"]
        return render.template("addons/files/flannel.yaml.j2", values=values)

    def _suit_old_coredns(self) -> None:
        """The lab's CoreDNS does not know the `disable` lines in kubeadm's Corefile."""
        text = self._kubectl("get", "configmap/coredns", "-n", "kube-system", "--output=yaml")
        self._kubectl("replace", "--filename=-", input=re.sub(r"(?m)^ +disable .*\n", "", text))

    def _join_control_plane(self, host: str) -> None:
        self._join(host, "--control-plane", f"--certificate-key={self._certificate_key}")

    def _join(self, host: str, *options: str) -> None:
        discovery = (f"--token={self._token}", "--discovery-token-unsafe-skip-ca-verification")
        self._run(host, "kubeadm", "join", _ENDPOINT, *discovery, *options, _LAB_KERNEL)

    def _write(self, host: str, path: str, text: str) -> None:
        file = self._lab.path(host, path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def _run(self, host: str, *argv: str | Path) -> str:
        done = self._lab.run(host, argv)
        if done.returncode:
            command = " ".join(map(str, argv[:2]))
            raise SalternError(f"`{command}` on {host} failed:\n{tail(done.stdout + done.stderr)}")
        return done.stdout
