"""Replace the first control-plane node, and what is refused on the way."""

import re

import pytest

from saltern_lab.layout import MASTER
from saltern_lab.writer import Writer
from tests.faults import checks
from tests.faults.replacement import Replacement
from tests.support.lab_state import fingerprint, refusal

REPLACEMENT = Replacement("m1", "s1", ["m2", "m3"])
RECORD = "/var/lib/saltern/lab"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"target": "m11"}, "the target 'm11' is not a node of this cluster"),
        ({"target": "admin"}, "admin is the admin node, which is never a target"),
        ({"target": "m1", "replacment": "s1"}, "Did you mean 'replacement'?"),
    ],
)
def test_a_wrong_request_is_refused(cluster, arguments, cause):
    assert cause in refusal(cluster, "removal", arguments)


def test_a_silent_replacement_is_refused(cluster):
    cluster.power_off("s1")
    try:
        output = refusal(cluster, "removal", REPLACEMENT.arguments)
    finally:
        cluster.heal()
    assert "the replacement s1 does not answer" in output


def test_without_its_record_no_flow_touches_the_cluster(cluster):
    cluster.output(MASTER, "mv", RECORD, "/root/record")
    try:
        lost = refusal(cluster, "bootstrap")
        cluster.output(MASTER, "cp", "-a", "/root/record", RECORD)
        cluster.output(MASTER, "truncate", "--size=100", f"{RECORD}/cluster.json")
        damaged = refusal(cluster, "removal", REPLACEMENT.arguments)
    finally:
        cluster.output(MASTER, "sh", "-c", f"rm -rf {RECORD} && mv /root/record {RECORD}")
    assert "this master has no record of it" in lost
    assert "the record is damaged" in damaged
    assert '"record_only": true' in lost
    assert '"record_only": true' in damaged


def test_a_preview_shows_the_plan_and_changes_nothing(cluster):
    before = fingerprint(cluster)
    result = cluster.attempt("removal", {"target": "m1"}, test=True)
    assert result.returncode == 0, result.output
    assert "replace it with s1, the spare in zone a." in result.output
    assert re.search(r"promote s1 +4 +1", result.output)
    assert fingerprint(cluster) == before
    assert cluster.operator.voters("m2") == ["m1", "m2", "m3"]


@pytest.fixture(scope="module")
def replaced(cluster):
    checks.make_leader(cluster, "m1")
    with (
        Writer.in_lab(cluster.lab) as writer,
        cluster.start("removal", REPLACEMENT.arguments) as run,
    ):
        run.reach(1)
        rival = cluster.attempt("update")
        result = run.flow.wait()
        assert result.returncode == 0, result.output
        return {
            "output": result.output,
            "rival": rival,
            "saw": writer.stop(),
            "lost": writer.lost(),
        }


def test_the_replacement_takes_the_targets_place(cluster, replaced):
    assert cluster.operator.voters("s1") == ["m2", "m3", "s1"]
    assert cluster.operator.nodes() == dict.fromkeys(["m2", "m3", "s1", "w1", "w2"], True)
    assert "delete m1; give s1 roles: [control-plane, etcd]" in replaced["output"]


def test_every_acknowledged_write_is_there(replaced):
    assert replaced["saw"].acknowledged > 100
    assert replaced["lost"] == []


def test_a_second_flow_was_told_who_holds_the_lock(replaced):
    assert replaced["rival"].returncode == 1
    assert (
        "another flow is running on cluster lab: removal, run by root" in replaced["rival"].output
    )


def test_a_member_that_stays_keeps_verified_snapshots(cluster, replaced):
    snapshots = cluster.output(
        "m2", "find", "/var/lib/saltern-node/snapshots", "-type", "f"
    ).split()
    assert len(snapshots) == 2
    assert "totalKey" in cluster.operator.etcdctl(
        "m2", "snapshot", "status", snapshots[0], "-wjson"
    )


def test_the_target_keeps_nothing_and_no_file_names_it(cluster, replaced):
    checks.require_clean(cluster, "m1")
    assert cluster.output("m1", "find", "/var/lib/etcd", "/var/lib/kubelet", "-mindepth", "1") == ""
    places = ("/etc/saltern", "/etc/haproxy", "/etc/systemd/system", "/usr/local/bin")

    def naming(host):
        grep = ["grep", "-rlwF", "--exclude=*.key", cluster.lab.hosts[host], *places]
        return [other for other in cluster.lab.hosts if cluster.lab.run(other, grep).stdout]

    assert naming("m2")
    assert naming("m1") == []


def test_bootstrap_does_not_bring_the_target_back(cluster, replaced):
    assert cluster.pillar()["nodes"]["m1"]["roles"] == ["control-plane", "etcd"]
    before = fingerprint(cluster, record=False)
    output = cluster.finish("bootstrap")
    assert "m1 was removed, and stays out" in output
    assert fingerprint(cluster, record=False) == before


def test_named_as_the_target_of_a_bootstrap_it_is_a_spare_again(cluster, replaced):
    REPLACEMENT.edit_pillar(cluster)
    assert "stays out" not in cluster.finish("bootstrap", {"target": "m1"})
