"""Debian's Prometheus and node-exporter, with the configuration and rules that Saltern ships."""

import json
import shutil
from collections import Counter
from contextlib import ExitStack, contextmanager

import yaml

from saltern.common import tree
from saltern_lab.artifacts import debian_packages, loader
from saltern_lab.layout import GATEWAY, MASTER
from tests.faults import checks, disasters
from tests.faults.rig import expect
from tests.faults.trial import Scenario
from tests.faults.workloads import MANIFESTS

SHIPPED = tree.root() / "salt/saltern/monitoring"
PROMETHEUS, EXPORTER = f"{GATEWAY}:9090", f"{GATEWAY}:9100"


def scraped(trial):
    rig = trial.rig
    with ExitStack() as running:
        with trial.case("scraped") as row:
            rig.configure(metrics={"enabled": True})
            rig.finish("update")
            running.enter_context(_prometheus(rig))
            expected = _expected(rig)
            checks.eventually("every target", lambda: _require_up(rig, expected))
            expect(_values(rig, "saltern_etcd_can_lose") == ["1"], "Status was not scraped.")
            expect(len(_values(rig, "etcd_server_has_leader")) == 3, "These are not etcd's.")
            member = rig.holders("etcd")[0]
            health = f"https://{rig.lab.hosts[member]}:2381/health"
            answer = rig.output(
                MASTER, "curl", "-s", "--cacert", "/etc/saltern/admin/ca.crt", health
            )
            expect("403" in answer, f"etcd's port serves more than its metrics: {answer}")
            row.happened = f"all {sum(expected.values())} targets are up, with verified TLS"
        with trial.case("alert") as row:
            expect(not _firing(rig), f"Firing: {_firing(rig)}.")
            rig.power_off(member)
            alert = "SalternEtcdUnreachable"
            checks.eventually(
                alert, lambda: expect(alert in _firing(rig), "It does not fire."), 150
            )
            row.happened = f"powered off {member}; `{alert}` fired"
            rig.heal()
            checks.require_health(rig)
    with trial.case("closed") as row:
        rig.configure(metrics={"enabled": False})
        rig.finish("update")
        left = checks.objects(rig, "services,endpointslices", "-A", "--selector=saltern/manifest")
        expect(all("dns" in str(it) or "dex" in str(it) for it in left), f"Left: {left}.")
        ports = rig.output(member, "ss", "-Hltn", "src", rig.lab.hosts[member])
        expect(not any(f":{it} " in ports for it in (2381, 8405, 10249, 10257, 10259)), ports)
        row.happened = "turned off again, the ports are closed and the Services gone"


def _expected(rig):
    servers, hosts = rig.holders("control-plane"), rig.holders("control-plane", "worker")
    return {
        "etcd": len(rig.holders("etcd")),
        "kube-controller-manager": len(servers),
        "kube-scheduler": len(servers),
        "kube-proxy": len(hosts),
        "haproxy": len({*hosts, *rig.holders("admin", "etcd")}),
        "status": 1,
    }


def _ask(rig, path):
    return json.loads(rig.output(MASTER, "curl", "-sf", f"http://{PROMETHEUS}/api/v1/{path}"))[
        "data"
    ]


def _require_up(rig, expected):
    targets = _ask(rig, "targets")["activeTargets"]
    found = Counter(it["labels"].get("daemon", "status") for it in targets if it["health"] == "up")
    errors = [it["lastError"] for it in targets if it["lastError"]]
    expect(found == expected and not errors, f"Up: {dict(found)}. {errors}")


def _values(rig, metric):
    return [it["value"][1] for it in _ask(rig, f"query?query={metric}")["result"]]


def _firing(rig):
    return [
        it["labels"]["alertname"] for it in _ask(rig, "alerts")["alerts"] if it["state"] == "firing"
    ]


@contextmanager
def _prometheus(rig):
    """It runs beside the hosts and not in a Pod, so it is told where the API is."""
    folder, root = rig.logs / "prometheus", debian_packages("trixie", *_PROGRAMS)
    folder.mkdir()
    rig.operator.kubectl("apply", "-f-", input=(MANIFESTS / "prometheus.yaml").read_text())
    (folder / "token").write_text(rig.operator.kubectl("create", "token", "prometheus"))
    shutil.copy(rig.lab.path(MASTER, "/etc/saltern/admin/ca.crt"), folder)
    (folder / "status.prom").write_text(disasters.runner(rig, "status", "--out=prometheus").stdout)
    shipped = (SHIPPED / "scrape.yaml").read_text()
    jobs = yaml.safe_load(
        shipped.replace("/var/run/secrets/kubernetes.io/serviceaccount", str(folder))
    )
    access = {key: jobs["scrape_configs"][0][key] for key in ("tls_config", "authorization")}
    for job in jobs["scrape_configs"]:
        job["kubernetes_sd_configs"][0] |= {
            "api_server": f"https://{rig.lab.hosts[MASTER]}:6443",
            **access,
        }
    jobs["scrape_configs"].append(
        {"job_name": "status", "static_configs": [{"targets": [EXPORTER]}]}
    )
    often = {"scrape_interval": "10s", "evaluation_interval": "5s"}
    (config := folder / "prometheus.yaml").write_text(
        yaml.safe_dump({**jobs, "global": often, "rule_files": [str(SHIPPED / "alerts.yaml")]})
    )
    flags = (
        [
            f"--config.file={config}",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address={PROMETHEUS}",
        ],
        [
            *("--collector.disable-defaults", "--collector.textfile"),
            *(f"--collector.textfile.directory={folder}", f"--web.listen-address={EXPORTER}"),
        ],
    )
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for program, own in zip(_PROGRAMS, flags, strict=True):
            command = [*loader(root), root / "usr/bin" / program, *own]
            process = stack.enter_context(rig.lab.popen_in_network(command, stderr=log))
            stack.callback(process.terminate)
        yield


_PROGRAMS = ("prometheus", "prometheus-node-exporter")

SCENARIOS = [Scenario("metrics", ["scraped", "alert", "closed"], scraped)]
