"""The scored checks of the CIS Kubernetes Benchmark 1.12, read from running processes and files.

Where the benchmark names a static Pod's manifest, the daemon's unit stands in for it.
"""

import json
from functools import partial

from saltern.common import paths
from saltern_lab.layout import MASTER

CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")


def results(rig):
    """(check, host) -> whether it passes."""
    checked = [(MASTER, _admin)]
    checked += [(host, _control_plane) for host in rig.holders("control-plane")]
    checked += [(host, _etcd) for host in rig.holders("etcd")]
    checked += [(host, _node) for host in rig.holders("control-plane", "worker")]
    return {
        (check, host): bool(passes)
        for host, checks in checked
        for check, passes in checks(rig, host).items()
    }


def process(rig, host, unit):
    """Its user, and its flags."""
    pid = rig.output(host, "systemctl", "show", "--value", "--property=MainPID", unit)
    words = rig.output(host, "cat", f"/proc/{pid}/cmdline").split("\0")[1:]
    flags = dict(word.removeprefix("--").partition("=")[::2] for word in words if word)
    return rig.output(host, "ps", "-o", "user=", pid), flags


def _file(rig, host, path, mode_check, owner_check, most=0o600, owner="root:root"):
    mode, found = rig.output(host, "stat", "--format=%a %U:%G", path).split()
    return {mode_check: not int(mode, 8) & ~most, owner_check: found == owner}


def _admin(rig, host):
    return _file(rig, host, paths.kubeconfig("admin"), "1.1.13", "1.1.14")


def _control_plane(rig, host):
    api, manager, scheduler = (process(rig, host, unit)[1] for unit in CONTROL_PLANE)
    file = partial(_file, rig, host)
    modes, enabled, disabled = (
        api.get(flag, "").split(",")
        for flag in ("authorization-mode", "enable-admission-plugins", "disable-admission-plugins")
    )
    pki = map(paths.directory, ("apiserver", "controller_manager", "scheduler", "kubelet"))
    owners = rig.output(host, "find", *pki, "-printf", "%u:%g\n").split()
    return {
        **file(paths.unit("kube-apiserver"), "1.1.1", "1.1.2"),
        **file(paths.unit("kube-controller-manager"), "1.1.3", "1.1.4"),
        **file(paths.unit("kube-scheduler"), "1.1.5", "1.1.6"),
        **file(scheduler["kubeconfig"], "1.1.15", "1.1.16"),
        **file(manager["kubeconfig"], "1.1.17", "1.1.18"),
        "1.1.19": set(owners) == {"root:root"},
        "1.2.2": "token-auth-file" not in api,
        "1.2.4": api.keys() >= {"kubelet-client-certificate", "kubelet-client-key"},
        "1.2.5": "kubelet-certificate-authority" in api,
        "1.2.6": "authorization-mode" in api and "AlwaysAllow" not in modes,
        "1.2.7": "Node" in modes,
        "1.2.8": "RBAC" in modes,
        "1.2.10": "AlwaysAdmit" not in enabled,
        "1.2.12": "ServiceAccount" not in disabled,
        "1.2.13": "NamespaceLifecycle" not in disabled,
        "1.2.14": "NodeRestriction" in enabled,
        "1.2.15": api.get("profiling") == "false",
        "1.2.16": rig.succeeds(host, "test", "-s", api.get("audit-log-path", "")),
        "1.2.17": int(api.get("audit-log-maxage", 0)) >= 30,
        "1.2.18": int(api.get("audit-log-maxbackup", 0)) >= 10,
        "1.2.19": int(api.get("audit-log-maxsize", 0)) >= 100,
        "1.2.21": api.get("service-account-lookup", "true") == "true",
        "1.2.22": "service-account-key-file" in api,
        "1.2.23": api.keys() >= {"etcd-certfile", "etcd-keyfile"},
        "1.2.24": api.keys() >= {"tls-cert-file", "tls-private-key-file"},
        "1.2.25": "client-ca-file" in api,
        "1.2.26": "etcd-cafile" in api,
        "1.2.30": api.get("service-account-extend-token-expiration") == "false",
        "1.3.2": manager.get("profiling") == "false",
        "1.3.3": manager.get("use-service-account-credentials") == "true",
        "1.3.4": "service-account-private-key-file" in manager,
        "1.3.5": "root-ca-file" in manager,
        "1.3.6": "RotateKubeletServerCertificate=false" not in manager.get("feature-gates", ""),
        "1.3.7": manager.get("bind-address") == "127.0.0.1",
        "1.4.1": scheduler.get("profiling") == "false",
        "1.4.2": scheduler.get("bind-address") == "127.0.0.1",
    }


def _etcd(rig, host):
    etcd = process(rig, host, "etcd")[1]
    return {
        **_file(rig, host, paths.unit("etcd"), "1.1.7", "1.1.8"),
        **_file(rig, host, etcd["data-dir"], "1.1.11", "1.1.12", 0o700, "etcd:etcd"),
        "2.1": etcd.keys() >= {"cert-file", "key-file"},
        "2.2": etcd.get("client-cert-auth") == "true",
        "2.3": etcd.get("auto-tls", "false") == "false",
        "2.4": etcd.keys() >= {"peer-cert-file", "peer-key-file"},
        "2.5": etcd.get("peer-client-cert-auth") == "true",
        "2.6": etcd.get("peer-auto-tls", "false") == "false",
    }


def _node(rig, host):
    kubelet, proxy = (process(rig, host, unit)[1] for unit in ("kubelet", "kube-proxy"))
    answer = rig.operator.kubectl("get", "--raw", f"/api/v1/nodes/{host}/proxy/configz")
    running = json.loads(answer)["kubeletconfig"]
    written = json.loads(rig.output(host, "cat", kubelet["config"]))
    return {
        **_file(rig, host, paths.unit("kubelet"), "4.1.1", "4.1.2"),
        **_file(rig, host, kubelet["kubeconfig"], "4.1.5", "4.1.6"),
        **_file(rig, host, kubelet["config"], "4.1.9", "4.1.10"),
        "4.2.1": running["authentication"]["anonymous"]["enabled"] is False,
        "4.2.2": running["authorization"]["mode"] != "AlwaysAllow",
        "4.2.3": running["authentication"]["x509"].get("clientCAFile"),
        "4.2.6": running["makeIPTablesUtilChains"],
        "4.2.10": written.get("rotateCertificates", True) and "rotate-certificates" not in kubelet,
        "4.3.1": proxy["metrics-bind-address"].startswith("127.0.0.1"),
    }
