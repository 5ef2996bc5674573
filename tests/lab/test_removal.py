"""Replace the first control-plane node, and what is refused on the way."""

import re

import pytest

from saltern_lab.layout import MASTER
from saltern_lab.writer import Writer
from tests.faults import checks
from tests.faults.replacement import Replacement
from tests.support.lab_state import fingerprint, refusal

RECORD = "/var/lib/saltern/lab"


@pytest.fixture(scope="module")
def replacement(cluster):
    return Replacement.of(cluster, cluster.holders("control-plane")[0])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"target": "m11"}, "the target 'm11' is not a node of this cluster"),
        ({"target": "admin", "shrink": True}, "admin is the last admin node"),
    ],
)
def test_a_wrong_request_is_refused(cluster, arguments, cause):
    assert cause in refusal(cluster, "removal", arguments)


def test_a_misspelt_argument_is_refused(cluster, replacement):
    arguments = {"target": replacement.target, "replacment": replacement.spare}
    assert "Did you mean 'replacement'?" in refusal(cluster, "removal", arguments)


def test_a_silent_replacement_is_refused(cluster, replacement):
    cluster.power_off(replacement.spare)
    try:
        output = refusal(cluster, "removal", replacement.arguments)
    finally:
        cluster.heal()
    assert f"the replacement {replacement.spare} does not answer" in output


def test_without_its_record_a_flow_takes_a_nodes_copy_or_asks_for_the_key(cluster, replacement):
    keys = "/var/lib/saltern/.keys"
    cluster.output(MASTER, "mv", RECORD, "/root/record")
    try:
        preview = cluster.attempt("removal", replacement.arguments, test=True)
        cluster.output(MASTER, "mv", keys, "/root/keys")
        refused = refusal(cluster, "bootstrap")
    finally:
        cluster.output(MASTER, "sh", "-c", f"mv /root/record {RECORD} && mv /root/keys {keys}")
    assert (preview.returncode, "The newest record is the copy on" in preview.output) == (0, True)
    assert "no recovery key that opens it" in refused
    assert '"record_only": true' in refused


def test_a_preview_shows_the_plan_and_changes_nothing(cluster, replacement):
    before, spare = fingerprint(cluster), replacement.spare
    zone = cluster.pillar()["nodes"][spare]["zone"]
    result = cluster.attempt("removal", {"target": replacement.target}, test=True)
    assert result.returncode == 0, result.output
    assert f"replace it with {spare}, the spare in zone {zone}." in result.output
    assert re.search(rf"promote {spare} +4 +1", result.output)
    assert fingerprint(cluster) == before
    assert cluster.operator.voters(replacement.staying[0]) == cluster.holders("etcd")


def saved_snapshots(rig):
    return set(rig.output(MASTER, "ls", f"{RECORD}/snapshots").split())


@pytest.fixture(scope="module")
def replaced(cluster, replacement):
    earlier = saved_snapshots(cluster)
    checks.make_leader(cluster, replacement.target)
    with (
        Writer.in_lab(cluster.lab) as writer,
        cluster.start("removal", replacement.arguments) as run,
    ):
        run.reach(1)
        rival = cluster.attempt("update")
        result = run.flow.wait()
        assert result.returncode == 0, result.output
        seen = {
            "output": result.output,
            "rival": rival,
            "saw": writer.stop(),
            "lost": writer.lost(),
            "earlier snapshots": earlier,
        }
    yield seen
    if replacement.target in cluster.holders("etcd"):  # the last test was left out
        replacement.edit_pillar(cluster)
        replacement.take_back(cluster)


def test_the_replacement_takes_the_targets_place(cluster, replacement, replaced):
    target, spare = replacement.target, replacement.spare
    members = sorted([*replacement.staying, spare])
    assert cluster.operator.voters(spare) == members
    assert cluster.operator.nodes() == dict.fromkeys([*members, *cluster.holders("worker")], True)
    assert f"delete {target}; give {spare} roles: [control-plane, etcd]" in replaced["output"]


def test_every_acknowledged_write_is_there(replaced):
    assert replaced["saw"].acknowledged > 100
    assert replaced["lost"] == []


def test_a_second_flow_was_told_who_holds_the_lock(replaced):
    assert replaced["rival"].returncode == 1
    assert (
        "another flow is running on cluster lab: removal, run by root" in replaced["rival"].output
    )


def test_restore_takes_the_snapshots_from_before_each_change_of_membership(cluster, replaced):
    first, _ = sorted(saved_snapshots(cluster) - replaced["earlier snapshots"])
    preview = cluster.attempt("restore", {"snapshot": first, "confirm": "lab"}, test=True)
    assert (preview.returncode, f"Restore {first}" in preview.output) == (0, True)


def test_the_target_keeps_nothing_and_no_file_names_it(cluster, replacement, replaced):
    checks.require_clean(cluster, replacement.target)
    find = ("find", "/var/lib/etcd", "/var/lib/kubelet", "-mindepth", "1")
    assert cluster.output(replacement.target, *find) == ""
    places = ("/etc/saltern", "/etc/haproxy", "/etc/systemd/system", "/usr/local/bin")

    def naming(host):
        grep = ["grep", "-rlwF", "--exclude=*.key", cluster.lab.hosts[host], *places]
        return [other for other in cluster.lab.hosts if cluster.lab.run(other, grep).stdout]

    assert naming(replacement.staying[0])
    assert naming(replacement.target) == []


def test_bootstrap_does_not_bring_the_target_back(cluster, replacement, replaced):
    assert cluster.pillar()["nodes"][replacement.target]["roles"] == ["control-plane", "etcd"]
    before = fingerprint(cluster, record=False)
    output = cluster.finish("bootstrap")
    assert f"{replacement.target} was removed, and stays out" in output
    assert fingerprint(cluster, record=False) == before


def test_named_as_the_target_of_a_bootstrap_it_is_a_spare_again(cluster, replacement, replaced):
    replacement.edit_pillar(cluster)
    assert "stays out" not in cluster.finish("bootstrap", {"target": replacement.target})
