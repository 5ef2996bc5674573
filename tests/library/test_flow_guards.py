"""What no flow does: leak a key, or trust plain http, a wrong clock or somebody's containerd."""

import time
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest
import yaml

from saltern.checks import downloads
from saltern.common import pki
from saltern.common.errors import Refused
from saltern.plan.actions import Configure, Receive
from saltern.record import lock
from saltern.record.pillar import for_minion
from saltern.reports import kubeconfig
from saltern_cli.main import main
from tests.support.clusters import cluster, lab_pillar, merged
from tests.support.fleet import StandInFleet
from tests.support.kubeadm import KubeadmWorld
from tests.support.outcomes import assert_settled
from tests.support.world import World, bootstrapped

HTTP = {"mirror": "http://mirror.test"}
KUBELET = "dl.k8s.io/release/v1.33.4/bin/linux/amd64/kubelet"
DUE = {"days": 400, "renew_days": 370}
AHEAD = timedelta(days=340)


@pytest.fixture
def lab(tmp_path):
    return bootstrapped(tmp_path)


def test_a_secret_is_served_only_to_the_step_that_writes_it(tmp_path, monkeypatch):
    world, served, play = World(tmp_path), [], StandInFleet._play

    def recording(fleet, host, action, node):
        served.append(([it["key"] for it in node["step"]["actions"]], repr(node)))
        play(fleet, host, action, node)

    monkeypatch.setattr(StandInFleet, "_play", recording)
    world.run("bootstrap")
    key = world.store.keyring().encryption_key
    assert {(key in text, "apiserver" in actions) for actions, text in served} == {
        (True, True),
        (False, False),
    }
    assert not any(key in repr(for_minion(world.records, name)) for name in world.fleet.hosts)


def test_the_step_of_a_killed_flow_has_no_secret(lab):
    asked = [Configure("apiserver"), Receive(piece="chunk")]
    lab.store.save_step({"m1": [it.for_pillar() for it in asked]}, "token", 60)
    secrets, path = [lab.store.keyring().encryption_key, "chunk"], lock.path_of(lab.records, "lab")
    with lock.held(path, "a flow"):
        assert all(it in repr(for_minion(lab.records, "m1")) for it in secrets)
    path.touch()  # as SIGKILL leaves it
    assert not any(it in repr(for_minion(lab.records, "m1")) for it in secrets)


def pins(**overrides):
    return dict.fromkeys(downloads.of_pillar(cluster(downloads=HTTP, **overrides)), "a" * 64)


@pytest.mark.parametrize("proxy", [{}, {"http": "http://proxy.test:3128"}])
def test_a_bootstrap_over_plain_http_needs_every_checksum(tmp_path, proxy):
    world, pinned = World(tmp_path), pins()
    assert KUBELET in world.edit(downloads=HTTP, proxy=proxy).refusal("bootstrap")
    for missing in pinned:
        rest = {name: it for name, it in pinned.items() if name != missing}
        text = world.edit(downloads={**HTTP, "checksums": rest}, proxy=proxy).refusal("bootstrap")
        assert [name for name in pinned if f"  {name}\n" in text] == [missing]
    world.edit(downloads={**HTTP, "checksums": pinned}, proxy=proxy).run("bootstrap")
    fetched = world.store.assignments("m1").current["host"].spec.downloads
    assert {it.checksum for it in fetched} == {f"sha256={'a' * 64}"}


@pytest.mark.parametrize("flow", ["bootstrap", "update"])
def test_a_running_cluster_needs_the_checksums_or_consent(lab, flow):
    assert "downloads.allow_unverified: true" in lab.edit(downloads=HTTP).refusal(flow)
    lab.edit(downloads={**HTTP, "allow_unverified": True}).run(flow)


def test_an_adoption_needs_them_too(tmp_path):
    world = KubeadmWorld.new(tmp_path)
    options = merged(world.pillar.options, {"downloads": HTTP})
    assert "plain http" in world.use(replace(world.pillar, options=options)).refusal("adopt")


@pytest.mark.parametrize(
    ("edit", "given", "missing"),
    [
        (
            {"kubernetes": {"version": "1.33.5"}},
            {"only": ["m1"]},
            "1.33.5/bin/linux/amd64/kubectl",
        ),
        ({"containerd": {"version": "2.1.4"}}, {}, "containerd-2.1.4-linux-amd64.tar.gz"),
        ({"containerd": {"version": "2.1.4"}}, {}, "runc.amd64"),
    ],
)
def test_a_new_download_needs_a_new_checksum(lab, edit, given, missing):
    lab.edit(downloads={**HTTP, "checksums": pins()}, **edit)
    assert missing in lab.refusal("update", **given)
    lab.edit(downloads={**HTTP, "checksums": pins() | pins(**edit)}, **edit).run("update", **given)


def test_checksums_are_needed_for_each_hosts_own_processor(tmp_path):
    world = World(tmp_path).edit(downloads={**HTTP, "checksums": pins()})
    world.fleet.hosts["w2"].facts["cpu"] = "aarch64"
    assert KUBELET.replace("amd64", "arm64") in world.refusal("bootstrap")


def test_no_recovery_waits_for_checksums(lab):
    lab.snapshot()
    lab.edit(downloads=HTTP, certificates=DUE).run("renew")
    lab.run("restore", snapshot="latest", confirm="lab")
    lab.run("update", cancel=True)
    lab.fleet.power_off("m1")
    assert any("unverified" in warning for warning in lab.run("removal", target="m1").warnings)


@pytest.mark.parametrize(
    ("given", "status"),
    [
        (HTTP, 1),
        ({**HTTP, "checksums": {KUBELET: "a" * 64}}, 1),
        ({**HTTP, "checksums": pins()}, 0),
        ({**HTTP, "checksums": {k.replace("amd64", "arm64"): v for k, v in pins().items()}}, 0),
        ({**HTTP, "allow_unverified": True}, 0),
        ({"mirror": "https://mirror.test"}, 0),
        ({"mirror": "salt://mirror"}, 0),
    ],
)
def test_check_says_so(tmp_path, capsys, given, status):
    path = tmp_path / "a.sls"
    path.write_text(yaml.safe_dump({"saltern": {**lab_pillar(), "downloads": given}}))
    assert main(["check", str(path)]) == status
    assert ("allow_unverified" in "".join(capsys.readouterr())) == bool(status)


FOREIGN = {
    "/etc/containerd/config.toml of its own": {"foreign_containerd_config": True},
    "package containerd.io": {"foreign_containerd_package": "containerd.io"},
}


@pytest.mark.parametrize("expected", FOREIGN)
def test_a_containerd_that_is_somebody_elses_is_not_overwritten(tmp_path, expected):
    world = World(tmp_path)
    for name in ("w1", "admin"):
        world.fleet.hosts[name].facts |= FOREIGN[expected]
    text = world.refusal("bootstrap")
    assert (expected in text, "w1 has" in text, "admin has" in text) == (True, True, False)
    for host in world.fleet.hosts.values():
        host.running.add("containerd")
    world.edit(containerd={"managed": False}).run("bootstrap")


@pytest.mark.parametrize("expected", FOREIGN)
def test_that_keeps_out_a_replacement_and_no_node_that_saltern_runs(lab, expected):
    for host in lab.fleet.hosts.values():
        host.facts |= FOREIGN[expected]
    lab.run("update")
    assert expected in lab.refusal("removal", target="m1", replacement="s1")


def set_clocks_back(world, *names, by=AHEAD):
    for name in names or world.fleet.hosts:
        world.fleet.hosts[name].facts["time"] = time.time() - by.total_seconds()


@pytest.mark.parametrize(
    ("flow", "given"),
    [
        ("renew", {}),
        ("update", {}),
        ("bootstrap", {}),
        ("rotate", {"what": ["cas"], "confirm": "lab"}),
        ("removal", {"target": "m1"}),
        ("restore", {"snapshot": "latest", "confirm": "lab"}),
    ],
)
def test_a_master_whose_clock_is_ahead_issues_nothing(lab, flow, given):
    lab.snapshot()
    set_clocks_back(lab.edit(certificates=DUE))
    assert "clock" in lab.refusal(flow, **given)


def test_nor_does_an_update_that_can_only_renew(lab):
    lab.fleet.power_off("w2")
    set_clocks_back(lab)
    assert "days off the master" in lab.refusal("update", renew_certificates=True)


def test_nor_does_it_issue_a_kubeconfig(lab, tmp_path):
    given = {"user": "alice", "groups": None, "days": None, "output": str(tmp_path / "alice")}

    def write():
        return kubeconfig.write(lab.master(), lab.pillar, lab.store.load(), given, ())[1]

    set_clocks_back(lab, "m1", "m2")
    with pytest.raises(Refused, match="clock"):
        write()
    assert not (tmp_path / "alice").exists()
    lab.fleet.power_off("m1", "m2", "m3")
    assert "the clocks were not compared" in write()


def test_one_wrong_clock_stops_only_what_issues_to_its_node(lab):
    lab.snapshot()
    set_clocks_back(lab, "w1", "m2")
    lab.run("restore", snapshot="latest", confirm="lab")
    lab.fleet.power_off("m1")
    lab.run("removal", target="m1")
    assert "that of m2 and w1" in lab.edit(certificates=DUE).refusal("renew")


def test_a_difference_that_backdating_covers_stops_no_renewal(lab):
    set_clocks_back(lab, by=timedelta(minutes=2))
    assert lab.edit(certificates=DUE).run("renew").changed


def issue_ahead(world, node, component):
    record, now = world.store.load(), datetime.now(timezone.utc)
    held, keys = record.assignments[node], world.fleet.hosts[node].keys[component]
    assignment = held.current[component]
    certificates = {
        name: record.keyring.authorities[it.authority].issue(it, keys[name], now + AHEAD, 365)
        for name, it in assignment.spec.identities.items()
    }
    current = {**held.current, component: replace(assignment, certificates=certificates)}
    world.store.save_assignments(node, replace(held, current=current))


@pytest.mark.parametrize("flow", ["renew", "update"])
def test_a_certificate_that_is_not_yet_valid_is_due(lab, flow):
    issue_ahead(lab, "w1", "kubelet")
    problem = lab.status()["problems"][0]
    assert "kubelet on w1 is not yet valid" in problem["what"]
    assert (problem["severity"], "renew" in problem["command"]) == ("error", True)
    assert lab.run(flow).changed == ["w1"]
    renewed = lab.store.assignments("w1").current["kubelet"].certificates.values()
    assert all(pki.is_valid(it, datetime.now(timezone.utc)) for it in renewed)
    assert lab.status()["healthy"]
    assert_settled(lab)


def test_renewal_does_not_succeed_while_such_a_node_is_out_of_reach(lab):
    issue_ahead(lab, "w1", "kubelet")
    lab.fleet.power_off("w1")
    assert "w1 are due, but cannot be reached" in lab.attempt("renew").text
