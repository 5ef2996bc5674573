"""Status in Prometheus' format and the alert rules, through the real promtool."""

import re
import subprocess
from datetime import datetime

import pytest
import yaml

from saltern.common import tree
from saltern.common.errors import SalternError
from saltern.reports.status import metrics, report
from saltern_lab.artifacts import debian_packages, loader
from tests.support.outcomes import Killed, kill
from tests.support.world import bootstrapped

RULES = tree.root() / "salt/saltern/monitoring/alerts.yaml"
ALERTS = {rule["alert"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]}
MINUTES = 70  # longer than any rule waits


@pytest.fixture
def lab(tmp_path):
    world = bootstrapped(tmp_path)
    world.snapshot()
    return world


def promtool(*words, text=None):
    root = debian_packages("trixie", "promtool")
    command = [*loader(root), root / "usr/bin/promtool", *words]
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr


def samples(status):
    text = metrics.render(status)
    promtool("check", "metrics", text=f"{text}\n")
    pairs = (line.rpartition(" ") for line in text.splitlines() if not line.startswith("#"))
    return {series: int(value) for series, _, value in pairs}


def assert_firing(directory, found, expected, is_renewed=True):
    """Scrape these samples for a while. Prometheus' test clock begins at 0, when status ran."""
    began = found.get('saltern_status_timestamp_seconds{cluster="lab"}', 0)
    series = []
    for name, value in found.items():
        step = 60 if is_renewed and "status_timestamp" in name else 0
        start = value - began if "timestamp" in name else value
        series.append({"series": name, "values": f"{start}+{step}x{MINUTES}"})
    firing = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in expected]
    query = 'group by (alertname) (ALERTS{alertstate="firing"})'
    question = {"expr": query, "eval_time": f"{MINUTES}m", "exp_samples": firing}
    tests = [{"interval": "1m", "input_series": series, "promql_expr_test": [question]}]
    (file := directory / "test.yaml").write_text(
        yaml.safe_dump({"rule_files": [str(RULES)], "tests": tests})
    )
    promtool("test", "rules", file)


def test_a_healthy_cluster_fires_nothing(lab, tmp_path):
    found = samples(status := lab.status())
    expires = datetime.fromisoformat(status["certificate"]["expires"]).timestamp()
    assert found['saltern_certificate_expiry_timestamp_seconds{cluster="lab"}'] == expires
    assert found['saltern_etcd_can_lose{cluster="lab"}'] == 1
    assert_firing(tmp_path, found, [])


def test_a_dead_member_fires_and_what_is_unknown_has_no_sample(lab, tmp_path):
    lab.fleet.power_off("m2")
    found = samples(lab.status())
    assert found['saltern_etcd_can_lose{cluster="lab"}'] == 0
    assert found['saltern_node_answers{cluster="lab",node="m2"}'] == 0
    assert 'saltern_drifted_components{cluster="lab",node="m2"}' not in found
    assert 'saltern_etcd_member_size_bytes{cluster="lab",member="m2"}' not in found
    assert_firing(tmp_path, found, ["SalternEtcdMemberDown", "SalternUnhealthy"])


def test_a_member_that_is_off_for_maintenance_fires_nothing(lab, tmp_path):
    lab.run("maintenance", target="m2")
    lab.fleet.power_off("m2")
    assert_firing(tmp_path, samples(lab.status()), [])


def test_a_member_that_cannot_be_scraped_fires(lab, tmp_path):
    down = {'up{job="saltern",daemon="etcd",instance="192.0.2.11:2381"}': 0}
    assert_firing(tmp_path, samples(lab.status()) | down, ["SalternEtcdUnreachable"])


def test_a_lost_quorum_fires(lab, tmp_path):
    for name in ("m1", "m2"):
        lab.fleet.power_off(name)
    expected = ["SalternEtcdMemberDown", "SalternEtcdNoLeader", "SalternUnhealthy"]
    assert_firing(tmp_path, samples(lab.status()), expected)
    lab.fleet.power_off("m3")
    assert_firing(tmp_path, samples(lab.status()), expected[1:])


def test_a_killed_flow_fires(lab, tmp_path):
    lab.fleet.after["admin", "drain"] = kill
    with pytest.raises(Killed):
        lab.attempt("removal", target="w1")
    assert_firing(tmp_path, samples(lab.status()), ["SalternFlowUnfinished", "SalternUnhealthy"])


def test_drift_fires(lab, tmp_path):
    lab.fleet.hosts["w1"].stamps["haproxy"] = "another revision"
    status = lab.status()
    assert status["drift"]["nodes"]["w1"] == ["haproxy"]
    assert_firing(tmp_path, samples(status), ["SalternDrift"])


@pytest.mark.parametrize(
    ("change", "alert"),
    [
        (lambda it: it.update(snapshot=None), "SalternSnapshotOld"),
        (lambda it: it["certificate"].update(expires=it["time"]), "SalternCertificateExpiring"),
        (lambda it: it["etcd"]["members"]["m1"].update(size=2**31), "SalternEtcdNearlyFull"),
    ],
)
def test_each_threshold_fires(lab, tmp_path, change, alert):
    change(status := lab.status())
    assert_firing(tmp_path, samples(status), [alert])


def test_a_status_that_fails_or_stops_being_written_fires(lab, tmp_path):
    assert_firing(
        tmp_path, samples(report.failure(SalternError("no record"))), ["SalternUnhealthy"]
    )
    assert_firing(tmp_path, samples(lab.status()), ["SalternStatusStale"], is_renewed=False)
    assert_firing(tmp_path, {}, ["SalternStatusStale"])


def test_a_minions_id_stays_text(lab):
    status = lab.status()
    status["nodes"]['a"b\\c\n'] = status["nodes"]["w1"]
    assert samples(status)[r'saltern_node_answers{cluster="lab",node="a\"b\\c\n"}'] == 1


def test_the_manual_names_every_metric_and_alert(lab):
    page = (tree.root() / "docs/monitoring.md").read_text()
    names = re.findall(r"# TYPE (\w+)", metrics.render(lab.status()))
    assert {*re.findall(r"`(saltern_\w+|Saltern\w+)`", page)} == {*names, *ALERTS}
